"""A worker's account of itself, in RUN_DIR/tapped. It is true at every moment, so that it survives a SIGKILL.

ID.slots   an ENTRY for each task that the worker has; locked for as long as the worker lives
ID.labels  the labels that are too long for their entries
ID.ends    an END for each entry, which a prefork child writes when it has finished that task
ID.copies  the message of each running early-ack task, which the broker no longer has
ID.status  JSON: the worker's facts and totals, and the queue and name for each kind of task

These are plain writes, since a full volume would end a process that used mmap.
"""

from __future__ import annotations

import errno
import fcntl
import json
import mmap
import os
import struct
from _thread import RLock  # Not gevent's: nothing yields while it is held.
from collections import Counter, deque
from contextlib import suppress
from typing import Any

from . import FOLDER, clock
from .activity import Activity
from .task import Task

FORMAT = 3
SUFFIXES = (".status", ".draft", ".copies", ".labels", ".ends", ".slots")
"""In the order of removal. With the status there, an unlocked journal means a death."""
DRAIN_TERMS = "tap-order"
"""The file in RUN_DIR by which the sidecar tells the taps to drain."""
FIT = "tap-fit"
"""The file in RUN_DIR that is there under `--prefetch fit`. A worker looks for it as it starts."""
REVOKED = "tap-revoked"
"""The file in RUN_DIR that has the revocations, one JSON text on each line."""
NOTICES = "tap-notices"
"""The file in RUN_DIR that has, as JSON, the ids of tasks to stop and the queues that a policy limits."""

LABEL_BYTES = 78
ENTRY = struct.Struct(f"<cBIIIIdddd{LABEL_BYTES}s")
"""State, marks, kind, serial, the copy's place and size, the task's four times, and its label.

It divides a page, so a kill cannot leave half of one.
"""
END = struct.Struct("<I")
"""The serial of the entry's task."""
FREE, WAITING, RUNNING, FINISHED, UNSETTLED = b"\0", b"W", b"R", b"F", b"U"
"""A FINISHED task only awaits its acknowledgement. An UNSETTLED one has ended, and may have to run again."""
EARLY, COPIED, TAKEN_BACK = 1, 2, 4
"""The marks: it is acknowledged as it starts; its whole message is kept; the broker requeued it unasked."""
MAX_LABEL_BYTES = 4096
MAX_ENTRIES = 250_000
"""Bounds the file at 32 MB, which is half of the volume that `inject` gives."""
MAX_COPY_BYTES = 4 * 2**20
"""The largest message that is copied. Each running task has this much of a sparse file."""
SPARE_BYTES = 2**20
"""Large copies leave this much of the volume for the rest of the journal."""
LARGE_COPY_BYTES = 2**14
RUNS_KEPT = 50
"""Ended tasks to list in the status, which is rewritten five times a second."""
ENTRY_PATIENCE_SECONDS, STATUS_PATIENCE_SECONDS = 3.0, 60.0
"""How long the volume may refuse each before the journal is given up. A stale status loses no task."""
_PASSING = (errno.ENOSPC, errno.EMFILE, errno.ENFILE)


def _create(path: str, flags: int = os.O_CREAT | os.O_RDWR) -> int:
    """Open a file that a sidecar of another user can read, whatever the worker's umask."""
    os.fchmod(file := os.open(path, flags, 0o644), 0o644)
    return file


class Journal:
    """Writes the journal's files. Any thread may call it."""

    def __init__(self, run_dir: str, facts: dict[str, object], *, is_shown: bool = True) -> None:
        """The sidecar sees a journal by its status. One that is not shown gets that from `leave`."""
        self._path = os.path.join(run_dir, FOLDER, f"{os.getpid()}-{os.urandom(6).hex()}")
        self.ends_path = f"{self._path}.ends"
        self._entries, self._copies, self._labels, ends = (
            _create(self._path + suffix) for suffix in (".slots", ".copies", ".labels", ".ends")
        )
        os.close(ends)
        if is_shown:
            fcntl.flock(self._entries, fcntl.LOCK_EX)
        self._is_shown = is_shown
        self._lock = RLock()
        self._free_entries: list[int] = []
        self._free_places: list[int] = []
        self._entries_made = self._places_made = 0
        self._unwritten: dict[tuple[int, int], bytes] = {}
        """By file and offset: what a full volume has refused."""
        self._refused_since: dict[float, float] = {}
        """By how long such a refusal is borne."""
        self._kinds: dict[tuple[str, str], int] = {}
        self._totals: Counter[tuple[str, str]] = Counter()
        self._runs: deque[tuple[object, ...]] = deque(maxlen=RUNS_KEPT)
        self._longest_seconds = 0.0
        self._activity = Activity()
        self._facts = facts
        self._published_at: float | None = None
        self.changed_at = 0.0
        self.slots_lost = self.taken_back = self.cut_short = 0
        """The running tasks that were parked, requeued unasked, and ended by a time limit or revocation."""
        self.running: dict[Task, Any] = {}
        """The running tasks, with Celery's request for each."""

    def receive(self, task: Task) -> None:
        """Note a task that has been delivered."""
        with self._lock:
            self._save(task)

    def start(self, task: Task, request: Any, copy: bytes | None, seconds_ago: float = 0) -> None:
        """Note that a task has started. An early-ack one has a copy, which is empty if none can be made."""
        with self._lock:
            if copy is not None:
                self._keep_copy(task, copy)
            self.changed_at = clock.now()
            task.started_at = self.changed_at - seconds_ago
            self.running[task] = request
            self._totals[task.queue, "started"] += 1
            self._note_start(task, request)
            self._save(task)

    def finish(
        self, task: Task, outcome: str, seconds: float | None = None, *, is_final: bool = False
    ) -> None:
        """Note how a running task has ended, and whether that is sure to be acknowledged."""
        with self._lock:
            request = self.running.pop(task, None)
            if request is not None:
                self.changed_at = clock.now()
                seconds = seconds or self.changed_at - task.started_at
                self._totals[task.queue, outcome] += 1
                self._activity.finish(task.queue, task.name, outcome, seconds, task.usage)
                retries = request.request_dict.get("retries")
                traits = task.id, task.payload_bytes, retries if isinstance(retries, int) else None
                self._runs.append((task.queue, task.name, outcome, seconds, self.changed_at, *traits))
                self._longest_seconds = max(seconds, self._longest_seconds)
                task.ended_at, task.is_finished, task.job = self.changed_at, is_final, None
                self._save(task)
                self._drop_copy(task)

    def let_go(self, task: Task, *, is_queued_again: bool, is_unasked: bool = False) -> None:
        """Note that the broker no longer holds a task for this worker."""
        with self._lock:
            task.received_at = 0.0
            if is_unasked and task.started_at:
                task.marks |= TAKEN_BACK
                self.taken_back += 1
                self._published_at = None
            if is_queued_again:
                self._drop_copy(task)
            self._save(task)

    def leave(self, task: Task, copy: bytes | None) -> None:
        """Make this the journal of a dead worker that ran just this task. With a copy, that is parked."""
        try:
            if copy is not None:
                self._keep_copy(task, copy)
            task.started_at, self.running[task] = clock.now(), None
            self._save(task)
            self._is_shown = True
            self._write_status()
        finally:
            self.close()

    def publish(self, facts: dict[str, object], *, is_last: bool = False) -> None:
        """Rewrite the status, if anything in it has changed. `is_last` comes before the worker exits."""
        with self._lock:
            for (file, offset), data in list(self._unwritten.items()):
                self._put(file, data, offset)
            if not self._unwritten:
                self._refused_since.pop(ENTRY_PATIENCE_SECONDS, None)
            has_batch = self._activity.seal(clock.now(), is_last=is_last)
            if has_batch or facts != self._facts or self.changed_at != self._published_at:
                self._facts = facts
                self._write_status()

    def withdraw(self) -> None:
        """Remove the files."""
        with self._lock:
            for suffix in SUFFIXES:
                with suppress(OSError):
                    os.unlink(self._path + suffix)
            self.close()

    def close(self) -> None:
        """Close the files, which gives up this process's share of the lock."""
        files = (self._entries, self._copies, self._labels)
        self._entries = self._copies = self._labels = -1
        for file in files:
            with suppress(OSError):
                os.close(file)

    def _keep_copy(self, task: Task, copy: bytes) -> None:
        """Keep a task's message. Where that cannot be, keep its id, so that it is at least listed."""
        task.marks |= EARLY | COPIED
        if not copy or (len(copy) > LARGE_COPY_BYTES and not self._has_room_for(len(copy))):
            task.marks &= ~COPIED
            copy = json.dumps({"headers": {"id": task.id}}).encode()
        if not self._free_places:
            self._free_places.append(self._places_made)
            self._places_made += 1
        try:
            _write(self._copies, copy, self._free_places[-1] * MAX_COPY_BYTES)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            task.marks &= ~COPIED
        else:
            task.copy_place, task.copy_size = self._free_places.pop(), len(copy)

    def _has_room_for(self, size: int) -> bool:
        volume = os.fstatvfs(self._copies)
        return size <= min(MAX_COPY_BYTES, volume.f_bavail * volume.f_frsize - SPARE_BYTES)

    def _drop_copy(self, task: Task) -> None:
        size, task.copy_size, task.marks = task.copy_size, 0, task.marks & TAKEN_BACK
        if size:
            self._free_places.append(task.copy_place)
        if size > LARGE_COPY_BYTES:
            _give_back(self._copies, task.copy_place * MAX_COPY_BYTES, size)
            if len(self._free_places) == self._places_made:
                os.ftruncate(self._copies, 0)

    def _save(self, task: Task) -> None:
        if task in self.running:
            state = RUNNING
        elif task.received_at:
            state = (FINISHED if task.is_finished else UNSETTLED) if task.started_at else WAITING
        else:
            if task.entry is not None:
                self._put(self._entries, FREE, task.entry * ENTRY.size)
                self._free_entries.append(task.entry)
                task.entry = None
            return
        if task.entry is None:
            task.entry = self._free_entries.pop() if self._free_entries else self._make_entry()
            if len(task.label) > LABEL_BYTES:
                self._put(self._labels, task.label, task.entry * MAX_LABEL_BYTES)
        kind = self._kinds.get((task.queue, task.name))
        if kind is None:
            kind = self._kinds[task.queue, task.name] = len(self._kinds)
            self._write_status()
        entry = ENTRY.pack(
            state,
            task.marks,
            kind,
            task.serial,
            task.copy_place,
            task.copy_size,
            task.received_at,
            task.delivered_at,
            task.due_at,
            task.started_at,
            task.label if len(task.label) <= LABEL_BYTES else b"",
        )
        self._put(self._entries, entry, task.entry * ENTRY.size)

    def _put(self, file: int, data: bytes, offset: int) -> None:
        """Write now, or on a full volume at a later `publish`."""
        try:
            _write(file, data, offset)
        except OSError as error:
            self._unwritten[file, offset] = data
            self._bear(error, ENTRY_PATIENCE_SECONDS)
        else:
            if self._unwritten:
                self._unwritten.pop((file, offset), None)

    def _bear(self, error: OSError, seconds: float) -> None:
        """Raise the error, unless it is a lack of room or of descriptors that has not lasted this long."""
        now = clock.now()
        if error.errno not in _PASSING or now - self._refused_since.setdefault(seconds, now) > seconds:
            raise error

    def _make_entry(self) -> int:
        if self._entries_made == MAX_ENTRIES:
            raise OverflowError(f"the worker holds more than {MAX_ENTRIES} tasks")
        self._entries_made += 1
        return self._entries_made - 1

    def _write_status(self) -> None:
        if self._entries < 0 or not self._is_shown:
            return  # Another thread may just have withdrawn it.
        status = {
            "format": FORMAT,
            **self._facts,
            "kinds": list(self._kinds),
            "totals": [(*key, total) for key, total in self._totals.items()],
            "runs": list(self._runs),
            "batches": list(self._activity.batches),
            "longest_seconds": self._longest_seconds,
            "changed_at": self.changed_at,
            "slots_lost": self.slots_lost,
            "taken_back": self.taken_back,
            "cut_short": self.cut_short,
        }
        try:
            with open(f"{self._path}.draft", "wb", opener=_create) as draft:
                draft.write(json.dumps(status).encode())
            os.replace(f"{self._path}.draft", f"{self._path}.status")
        except OSError as error:
            self._published_at = None
            self._bear(error, STATUS_PATIENCE_SECONDS)
        else:
            self._published_at = self.changed_at
            self._refused_since.pop(STATUS_PATIENCE_SECONDS, None)

    def _note_start(self, task: Task, request: Any) -> None:
        # The aggregator needs no id to find the wait of a task that fell due here, or that tells its sending.
        task_id = None if task.due_at > task.delivered_at or task.sent_at else task.id
        since = max(task.due_at, task.sent_at) if task.sent_at else task.due_since
        is_redelivered = task.is_redelivered or bool((request.delivery_info or {}).get("redelivered"))
        traits = task_id, request.request_dict.get("retries"), is_redelivered
        self._activity.start(task.queue, task.name, (task.started_at, task.started_at - since, *traits))


def _write(file: int, data: bytes, offset: int) -> None:
    if os.pwrite(file, data, offset) < len(data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _give_back(file: int, offset: int, size: int) -> None:
    """Free the pages of part of a file, where the volume can. The mapping is never read or written."""
    with suppress(OSError, ValueError), mmap.mmap(file, size, offset=offset) as pages:
        pages.madvise(mmap.MADV_REMOVE)
