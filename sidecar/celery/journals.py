"""Reads the journals that the taps keep in the run directory."""

import fcntl
import json
import logging
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from heartbeat.in_flight import InFlightTask
from heartbeat.readings import MAX_NAME_LENGTH, Ack, Count, Name, OrNone, Seconds, Total
from sidecar.tap.headroom_tap import OFF
from sidecar.tap.headroom_tap import journal as layout
from sidecar.tap.headroom_tap.journal import ENTRY, MAX_COPY_BYTES, MAX_ENTRIES, RUNNING
from sidecar.tap.headroom_tap.task import LABEL_END

log = logging.getLogger(__name__)

_IN_USE = re.compile(rb"[^\0]")
Clipped = Annotated[str, AfterValidator(lambda name: name[:MAX_NAME_LENGTH])]


class Run(NamedTuple):
    """A task that has ended."""

    queue: Clipped
    name: Clipped
    outcome: Clipped
    seconds: Seconds
    ended_at: Seconds
    task_id: Annotated[Name | None, OrNone]
    payload_bytes: Total
    retries: Annotated[Count | None, OrNone]
    """How often it had been retried.

    Like the id, it is the producer's word, and None if it makes no sense.
    """


class TapUsage(BaseModel, frozen=True, defer_build=True):
    """What a worker uses and may use, by its tap's last look."""

    memory_bytes: Total | None = None
    cpu_millicores: Annotated[Count | None, OrNone] = None
    peak_memory_bytes: Total = 0
    main_process_bytes: Total = 0
    starved_millicores: Total = 0
    throttled_percent: Total = 0
    memory_limit_bytes: Total | None = None
    cpu_limit_millicores: Total | None = None


class Status(BaseModel, defer_build=True):
    """A journal's status file: the worker's facts and totals."""

    format: Literal[3]
    node: Clipped
    pid: int
    lineage_ticks: list[int] = Field(min_length=1)
    container_id: Clipped = ""
    celery_version: Clipped
    transport: Clipped
    pool_type: Clipped
    ack: Ack
    term_is_warm: bool
    queues: tuple[Clipped, ...]
    concurrency: Count
    prefetch: Total
    runs_beat: bool = False
    recycles: bool = False
    broker: Clipped = ""
    broker_id: Clipped = ""
    poll_seconds: float = 0
    fits: bool = False
    hands_back: bool = False
    why_unfitted: Clipped = ""
    slots_starting: Count = 0
    by_priority: tuple[Clipped, ...] = ()
    overheld: tuple[Clipped, ...] = ()
    unpolled: tuple[Clipped, ...] = ()
    rate_limited: tuple[Clipped, ...] = ()
    phase: Literal["starting", "loading", "consuming", "disconnected", "draining"]
    kinds: list[tuple[Clipped, Clipped]]
    totals: list[tuple[Clipped, Clipped, Total]]
    runs: list[Run]
    batches: list[tuple[Seconds, str, str]] = []
    usage: TapUsage | None = None
    longest_seconds: Seconds
    changed_at: Seconds
    slots_lost: Total = 0
    taken_back: Total = 0
    cut_short: Total = 0
    revoked: list[tuple[str, Seconds]] = []
    cause: str = ""


class Entry(NamedTuple):
    """One task that the worker has."""

    queue: str
    name: str
    state: bytes
    marks: int
    copy_place: int
    copy_size: int
    received_at: float
    """A time of day, as the broker has it, or 0 once that has let go. The others are on the tap's clock."""
    delivered_at: float
    due_at: float
    started_at: float
    tag: str
    task_id: str
    place: int
    """Its index in the file of entries."""

    @property
    def is_early(self) -> bool:
        """Whether it runs, and only our copy could bring it back."""
        return bool(self.is_running and self.marks & layout.EARLY)

    @property
    def is_copied(self) -> bool:
        """Whether its whole message is in the journal."""
        return bool(self.marks & layout.COPIED)

    @property
    def is_taken_back(self) -> bool:
        """Whether the broker has requeued it unasked while it ran."""
        return bool(self.marks & layout.TAKEN_BACK)

    @property
    def is_running(self) -> bool:
        """Whether it has started, and not ended."""
        return self.state == RUNNING


class Journal:
    """The files that the tap keeps for one run of one worker."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.id = path.stem
        self.is_removed = False
        self._batches_taken: set[float] = set()
        self._recorded: dict[str, Entry] = {}
        self._revoked_taken: set[str] = set()
        self.look()
        self.node, self.pid, self.cause = self.status.node, self.status.pid, self.status.cause

    def look(self) -> None:
        """Read the files afresh. Raises OSError once the tap has withdrawn them."""
        # In this order: what follows a death is final, and an entry's kind is in the status before its use.
        with self._path.with_suffix(".slots").open("rb", buffering=0) as file:
            self.alive = _is_locked(file.fileno())
            data = file.read(min(os.fstat(file.fileno()).st_size, MAX_ENTRIES * ENTRY.size))
        self.status = Status.model_validate_json(self._path.read_bytes())
        states = data[: len(data) - len(data) % ENTRY.size : ENTRY.size]
        ends = self._path.with_suffix(".ends").read_bytes()
        entries = (self._entry(found.start(), data, ends) for found in _IN_USE.finditer(states))
        self.entries = [each for each in entries if each and (each.received_at or each.is_running)]

    @property
    def broker(self) -> tuple[str, str, float]:
        """Its worker's broker, that server's id and the length of a poll, as of its last connection."""
        return self.status.broker, self.status.broker_id, self.status.poll_seconds

    def tasks(self, *, older_than: float | None = None) -> dict[str, InFlightTask]:
        """Its tasks by tag and start time, since a tag can come twice to one worker."""
        self._recorded = {f"{each.tag}/{each.started_at}": each for each in self.entries}
        return {
            name: InFlightTask(
                tag=each.tag,
                queue=each.queue,
                name=each.name,
                received_at=each.received_at,
                is_running=each.is_running,
                has_message=each.is_running and bool(each.copy_size),
                task_id=each.task_id,
                is_early=each.is_early,
                is_finished=each.state == layout.FINISHED,
            )
            for name, each in self._recorded.items()
            if older_than is None or each.delivered_at <= older_than
        }

    def take_batches(self) -> list[tuple[float, str, str]]:
        """The batches of activity that no earlier call has returned, each with when it was sealed."""
        taken, self._batches_taken = self._batches_taken, {at for at, *_ in self.status.batches}
        return [each for each in self.status.batches if each[0] not in taken]

    def message_of(self, name: str) -> bytes | None:
        """The tap's copy of the message of one of the last `tasks()`, or None if it has ended since."""
        entry = self._recorded[name]
        with self._path.with_suffix(".copies").open("rb") as file:
            file.seek(entry.copy_place * MAX_COPY_BYTES)
            message = file.read(min(entry.copy_size, MAX_COPY_BYTES))
        # The tap rewrites a task's entry before it gives the copy's place to another.
        with self._path.with_suffix(".slots").open("rb") as file:
            state, *_, started_at, _ = ENTRY.unpack(
                os.pread(file.fileno(), ENTRY.size, entry.place * ENTRY.size)
            )
        if (state, started_at) == (RUNNING, entry.started_at):
            return message
        self.entries = [each for each in self.entries if each is not entry]
        return None

    def remove(self) -> None:
        """Delete the files."""
        self.is_removed = True
        for suffix in layout.SUFFIXES:
            with suppress(OSError):
                self._path.with_suffix(suffix).unlink()

    def take_revoked(self) -> list[tuple[str, float]]:
        """The revocations that no earlier call has returned, each as JSON with when its task is due."""
        taken, self._revoked_taken = self._revoked_taken, {task_id for task_id, _ in self.status.revoked}
        return [(json.dumps(task_id), at) for task_id, at in self.status.revoked if task_id not in taken]

    def _entry(self, place: int, data: bytes, ends: bytes) -> Entry | None:
        state, marks, kind, serial, *rest, label = ENTRY.unpack_from(data, place * ENTRY.size)
        if ends[place * layout.END.size : (place + 1) * layout.END.size] == layout.END.pack(serial):
            state = layout.FINISHED
        if LABEL_END not in label:
            with self._path.with_suffix(".labels").open("rb") as file:
                label = os.pread(file.fileno(), layout.MAX_LABEL_BYTES, place * layout.MAX_LABEL_BYTES)
        tag, task_id, *_ = (each.decode(errors="replace") for each in (*label.split(LABEL_END, 2), b""))
        kinds = self.status.kinds
        return (
            Entry._make((*kinds[kind], state, marks, *rest, tag, task_id, place))
            if kind < len(kinds)
            else None
        )


class Journals:
    """All the journals in a folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unreadable: set[Path] = set()
        self._journals: dict[Path, Journal] = {}

    def look(self) -> list[Journal]:
        """Read every journal, those of dead workers too."""
        known, self._journals = self._journals, {}
        for path in self._folder.glob("*.status"):
            try:
                journal = known.get(path)
                if journal and journal.alive:
                    journal.look()
                self._journals[path] = journal or Journal(path)
            except FileNotFoundError:
                continue
            except (OSError, ValidationError) as error:
                if path not in self._unreadable:
                    cause = error.strerror if isinstance(error, OSError) else "it is of another format"
                    log.warning("cannot read %s (%s), so its worker is seen from outside", path, cause)
                self._unreadable.add(path)
        return list(self._journals.values())

    def of_the_dead(self) -> list[Journal]:
        """The journals whose workers were dead at the last look, and that have not been removed since."""
        return [each for each in self._journals.values() if not (each.alive or each.is_removed)]

    def causes_of_taps_off(self) -> list[str]:
        """Why the tap in each live worker that has switched it off did so."""
        causes = []
        for path in self._folder.glob(f"*{OFF}"):
            with suppress(OSError), path.open("rb") as file:
                if _is_locked(file.fileno()):
                    causes.append(file.read(MAX_NAME_LENGTH).decode(errors="replace") or "its volume is full")
                else:
                    path.unlink()
        return sorted(causes)


def _is_locked(descriptor: int) -> bool:
    """Whether the worker that wrote a file still runs."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
