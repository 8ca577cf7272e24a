"""A worker's account of itself, in RUN_DIR/tapped. It is true at every moment, so that it survives a SIGKILL.

ID.slots   an ENTRY for each task that the worker has; locked for as long as the worker lives
ID.copies  the message of each running early-ack task, which the broker no longer has
ID.status  JSON: the worker's facts and totals, and the queue and name for each kind of task

These are plain writes, since a full volume would end a process that used mmap.
"""

from __future__ import annotations

import fcntl
import json
import os
import struct
import time
from _thread import RLock  # Not gevent's: nothing yields while it is held.
from collections import Counter, deque
from contextlib import suppress
from typing import Any

from .activity import Activity

FORMAT = 1
FOLDER = "tapped"
DRAIN_TERMS = "tap-order"
"""The file in RUN_DIR by which the sidecar tells the taps to drain."""
FIT = "tap-fit"
"""The file in RUN_DIR that is there under `--prefetch fit`. A worker looks for it as it starts."""

ENTRY = struct.Struct("<cIIIddd91s")
"""State, kind, the copy's place and size, the times received, due and started, and the tag.

It divides a page, so a kill cannot leave half of one. The time received is 0 once the broker has let go.
"""
FREE, WAITING, RUNNING, FINISHED = b"\0", b"W", b"R", b"F"
MAX_ENTRIES = 250_000
"""Bounds the file at 32 MB, which is half of the volume that `inject` gives."""
MAX_COPY_BYTES = 4 * 2**20
"""The largest message that is copied. Each running task has this much of a sparse file."""
RUNS_KEPT = 50
"""Ended tasks to list in the status, which is rewritten five times a second."""


class Task:
    """One delivery of a task to this worker."""

    entry: int | None = None
    delivery_tag: object = None
    copy_place = copy_size = payload_bytes = 0
    due_at = started_at = 0.0
    job: Any = None
    owner: str | None = None
    """The pool or the broker, once `drain.claim` has given it to one."""
    is_movable = True
    """Whether it may be handed back outside a drain."""

    def __init__(self, queue: str, name: str, tag: object) -> None:
        self.queue, self.name, self.tag = queue, name, tag
        self.received_at = self.delivered_at = time.time()


class Journal:
    """Writes the journal's files. Any thread may call it."""

    def __init__(self, run_dir: str, facts: dict[str, object]) -> None:
        self._path = os.path.join(run_dir, FOLDER, f"{os.getpid()}-{os.urandom(6).hex()}")
        self._entries = os.open(f"{self._path}.slots", os.O_CREAT | os.O_WRONLY, 0o644)
        fcntl.flock(self._entries, fcntl.LOCK_EX)
        self._copies = os.open(f"{self._path}.copies", os.O_CREAT | os.O_WRONLY, 0o644)
        self._lock = RLock()
        self._free_entries: list[int] = []
        self._free_places: list[int] = []
        self._entries_made = self._places_made = 0
        self._kinds: dict[tuple[str, str], int] = {}
        self._totals: Counter[tuple[str, str]] = Counter()
        self._runs: deque[tuple[object, ...]] = deque(maxlen=RUNS_KEPT)
        self._longest_seconds = 0.0
        self._activity = Activity()
        self._facts = facts
        self._published_at: float | None = None
        self.changed_at = 0.0
        self.running: dict[Task, Any] = {}
        """The running tasks, with Celery's request for each."""

    def receive(self, task: Task) -> None:
        """Note a task that has been delivered."""
        with self._lock:
            self._save(task)

    def start(self, task: Task, request: Any, copy: bytes) -> None:
        """Note that a task has started, and keep the copy of its message if there is one."""
        with self._lock:
            if copy:
                if not self._free_places:
                    self._free_places.append(self._places_made)
                    self._places_made += 1
                task.copy_place, task.copy_size = self._free_places.pop(), len(copy)
                _write(self._copies, copy, task.copy_place * MAX_COPY_BYTES)
            task.started_at = self.changed_at = time.time()
            self.running[task] = request
            self._totals[task.queue, "started"] += 1
            self._note_start(task, request)
            self._save(task)

    def finish(self, task: Task, outcome: str, seconds: float | None = None) -> None:
        """Note how a running task has ended."""
        with self._lock:
            request = self.running.pop(task, None)
            if request is not None:
                self.changed_at = time.time()
                seconds = seconds or self.changed_at - task.started_at
                self._totals[task.queue, outcome] += 1
                self._activity.finish(task.queue, task.name, outcome, seconds)
                traits = request.id, task.payload_bytes, request.request_dict.get("retries")
                self._runs.append((task.queue, task.name, outcome, seconds, self.changed_at, *traits))
                self._longest_seconds = max(seconds, self._longest_seconds)
                self._drop_copy(task)
                self._save(task)

    def let_go(self, task: Task, *, is_queued_again: bool) -> None:
        """Note that the broker no longer holds a task for this worker."""
        with self._lock:
            task.received_at = 0.0
            if is_queued_again:
                self._drop_copy(task)
            self._save(task)

    def publish(self, facts: dict[str, object], *, is_last: bool = False) -> None:
        """Rewrite the status, if anything in it has changed. `is_last` comes before the worker exits."""
        with self._lock:
            has_batch = self._activity.seal(time.time(), is_last=is_last)
            if has_batch or facts != self._facts or self.changed_at != self._published_at:
                self._facts = facts
                self._write_status()

    def withdraw(self) -> None:
        """Remove the files. The status goes first, since with it there an unlocked journal means a death."""
        with self._lock:
            for suffix in ("status", "draft", "copies", "slots"):
                with suppress(OSError):
                    os.unlink(f"{self._path}.{suffix}")
            self.close()

    def close(self) -> None:
        """Close the files, which gives up this process's share of the lock."""
        files, self._entries, self._copies = (self._entries, self._copies), -1, -1
        for file in files:
            with suppress(OSError):
                os.close(file)

    def _drop_copy(self, task: Task) -> None:
        if task.copy_size:
            self._free_places.append(task.copy_place)
            task.copy_size = 0

    def _save(self, task: Task) -> None:
        if task in self.running:
            state = RUNNING
        elif task.received_at:
            state = FINISHED if task.started_at else WAITING
        else:
            if task.entry is not None:
                _write(self._entries, FREE, task.entry * ENTRY.size)
                self._free_entries.append(task.entry)
                task.entry = None
            return
        if task.entry is None:
            task.entry = self._free_entries.pop() if self._free_entries else self._make_entry()
        kind = self._kinds.get((task.queue, task.name))
        if kind is None:
            kind = self._kinds[task.queue, task.name] = len(self._kinds)
            self._write_status()
        times = task.received_at, task.due_at, task.started_at
        entry = ENTRY.pack(state, kind, task.copy_place, task.copy_size, *times, str(task.tag).encode())
        _write(self._entries, entry, task.entry * ENTRY.size)

    def _make_entry(self) -> int:
        if self._entries_made == MAX_ENTRIES:
            raise OverflowError(f"the worker holds more than {MAX_ENTRIES} tasks")
        self._entries_made += 1
        return self._entries_made - 1

    def _write_status(self) -> None:
        if self._entries < 0:
            return  # Another thread has just withdrawn it.
        self._published_at = self.changed_at
        status = {
            "format": FORMAT,
            **self._facts,
            "kinds": list(self._kinds),
            "totals": [(*key, count) for key, count in self._totals.items()],
            "runs": list(self._runs),
            "batches": list(self._activity.batches),
            "longest_seconds": self._longest_seconds,
            "changed_at": self.changed_at,
        }
        with open(f"{self._path}.draft", "wb") as draft:
            draft.write(json.dumps(status).encode())
        os.replace(f"{self._path}.draft", f"{self._path}.status")

    def _note_start(self, task: Task, request: Any) -> None:
        # A task that fell due here has done all of its waiting here, so the aggregator needs no id for it.
        task_id = None if task.due_at > task.delivered_at else request.id
        held = task.started_at - max(task.due_at, task.delivered_at)
        traits = request.request_dict.get("retries"), bool((request.delivery_info or {}).get("redelivered"))
        self._activity.start(task.queue, task.name, (task.started_at, held, task_id, *traits))


def _write(file: int, data: bytes, offset: int) -> None:
    if os.pwrite(file, data, offset) < len(data):
        raise OSError("the volume is full")
