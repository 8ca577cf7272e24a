"""Reads the journals that the taps keep in the run directory."""

import fcntl
import logging
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from heartbeat.readings import MAX_NAME_LENGTH, Ack, Count, Name, OrNone, Seconds, Total
from sidecar.tap.headroom_tap.journal import MAX_COPY_BYTES, MAX_SLOTS, RUNNING, SLOT

log = logging.getLogger(__name__)

_IN_USE = re.compile(rb"[^\0]")
Clipped = Annotated[str, AfterValidator(lambda name: name[:MAX_NAME_LENGTH])]


class Run(NamedTuple):
    queue: Clipped
    name: Clipped
    outcome: Clipped
    seconds: Seconds
    ended_at: Seconds
    task_id: Annotated[Name | None, OrNone]
    payload_bytes: Total
    retries: Annotated[Count | None, OrNone]
    """This and the id are whatever the producer sent."""


class Status(BaseModel, defer_build=True):
    format: Literal[1]
    node: Clipped
    pid: int
    lineage_ticks: list[int] = Field(min_length=1)
    celery_version: Clipped
    transport: Clipped
    pool_type: Clipped
    ack: Ack
    term_is_warm: bool
    queues: tuple[Clipped, ...]
    concurrency: Count
    prefetch: Total
    phase: Literal["starting", "consuming", "disconnected", "draining"]
    kinds: list[tuple[Clipped, Clipped]]
    totals: list[tuple[Clipped, Clipped, Total]]
    runs: list[Run]
    longest_seconds: Seconds
    changed_at: Seconds


class Slot(NamedTuple):
    queue: str
    name: str
    state: bytes
    copy_place: int
    copy_size: int
    received_at: float
    due_at: float
    started_at: float
    tag: bytes

    @property
    def is_running(self) -> bool:
        return self.state == RUNNING


class Journal:
    """One run of one worker."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.id = path.stem
        self.look()

    def look(self) -> None:
        """Raises OSError once the tap has withdrawn it."""
        # In this order: what follows a death is final, and a slot's kind is in the status before it is used.
        with self._path.with_suffix(".slots").open("rb", buffering=0) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                self.alive = False
            except BlockingIOError:
                self.alive = True
            data = file.read(min(os.fstat(file.fileno()).st_size, MAX_SLOTS * SLOT.size))
        self.status = Status.model_validate_json(self._path.read_bytes())
        states, kinds = data[: len(data) - len(data) % SLOT.size : SLOT.size], self.status.kinds
        rows = (SLOT.unpack_from(data, found.start() * SLOT.size) for found in _IN_USE.finditer(states))
        self.slots = [
            Slot._make((*kinds[kind], state, *rest, tag.rstrip(b"\0")))
            for state, kind, *rest, tag in rows
            if kind < len(kinds)
        ]

    def copy_of(self, slot: Slot) -> bytes:
        with self._path.with_suffix(".copies").open("rb") as file:
            file.seek(slot.copy_place * MAX_COPY_BYTES)
            return file.read(min(slot.copy_size, MAX_COPY_BYTES))

    def remove(self) -> None:
        for suffix in (".status", ".draft", ".copies", ".slots"):
            with suppress(OSError):
                self._path.with_suffix(suffix).unlink()


class Journals:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unreadable: set[Path] = set()
        self._journals: dict[Path, Journal] = {}

    def look(self) -> list[Journal]:
        """Those of dead workers too, until they are removed."""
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
