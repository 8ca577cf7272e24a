"""The drain, from inside: stop fetching, hand back what has not started, and leave when the rest is done."""

from __future__ import annotations

import atexit
import json
import math
import os
import time
from contextlib import suppress
from typing import Any

from celery import signals
from celery.worker import state

from . import clock, say
from .channel import Channel, broker_errors
from .children import Children
from .container import earliest_for
from .journal import DRAIN_TERMS, EARLY, Journal
from .task import BROKER, Task

LOOK_SECONDS = 0.01
"""Between looks for a drain's terms, so that a stream of very short tasks does not pay for one each."""
POLL_SECONDS = 1.0
"""How long to wait for a poll of the broker, which would fetch the first task that we handed back."""
PATIENCE_SECONDS = 3.0
"""How long to wait for the last acknowledgements, some of which Celery never sends."""
EXIT_SECONDS = 0.2
"""Between looks at the workers that must exit before this one."""


def is_set(exit_code: object) -> bool:
    """Whether one of Celery's flags to stop is set. They hold an exit code, which may be 0."""
    return exit_code is not None and exit_code is not False


def mend_eventlets_wait(pool: Any) -> None:
    """Have a shutdown poll eventlet's pool. Its own wait never ends if a task was waiting for a slot."""

    def wait_for_all() -> None:
        while pool.running() or pool.waiting():
            time.sleep(LOOK_SECONDS)

    pool.waitall = wait_for_all


def place_of(pid: str) -> tuple[list[float], str]:
    """The pids from a container's first process down to this one, and when this one started.

    A shell's foreground worker sorts after those that it started earlier, and a parent after its children.
    """
    place, starts = [math.inf], []
    while pid != "0":
        with open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].decode().split()
        place.insert(0, int(pid))
        starts.append("" if fields[0] == "Z" else fields[19])
        pid = fields[1]
    return place, starts[0]


class TapDrain:
    """Drains the worker that the tap runs in."""

    def __init__(
        self, worker: Any, children: Children | None, journal: Journal, run_dir: str, facts: dict[str, Any]
    ) -> None:
        self._worker, self._children, self._journal = worker, children, journal
        self._terms_path = os.path.join(run_dir, DRAIN_TERMS)
        self._lineage_ticks: list[int] = facts["lineage_ticks"]
        self._container_id: str = facts["container_id"]
        self._push_back_at: float | None = None
        self._began_at = self._busy_at = self._ran_at = self._looked_at = 0.0
        self._pid, self._workers_path = os.getpid(), os.path.join(run_dir, "workers")
        atexit.register(self._outlast_others)

    def is_due(self) -> bool:
        """Whether to drain: the sidecar's terms cover this worker, or a warm shutdown has begun."""
        if self._push_back_at is None and (now := clock.now()) > self._looked_at + LOOK_SECONDS:
            self._looked_at = now
            if os.access(self._terms_path, os.F_OK):
                self._read_terms()
        return self._push_back_at is not None or is_set(state.should_stop)

    def _read_terms(self) -> None:
        with suppress(FileNotFoundError), open(self._terms_path, "rb") as file:
            order, ticks = json.load(file), self._lineage_ticks
            is_covered = ticks[0] <= order["workers_until"] and ticks[-1] <= order["containers_until"]
            if is_covered and (at := earliest_for(self._container_id, order["push_back_at"])) < math.inf:
                self._push_back_at = at

    def lets_start(self, task: Task) -> bool:
        """Whether a task may start in a drain: its queue might drop it, and Celery would have run it."""
        if task.must_run_here:
            return not self._is_late
        return task.stays and task.is_submitted and not self._children

    def is_over(self, channel: Channel) -> bool:
        """Whether the worker may exit."""
        has_waited = self._began_at > 0 and clock.now() - self._busy_at > PATIENCE_SECONDS
        if channel.must_end_poll and not self._is_late:
            self._busy_at = clock.now()  # What it fetches is yet to be handed back.
            return False
        return not self._journal.running and (has_waited or not channel.held)

    def advance(self, channel: Channel | None) -> None:
        """Stop fetching, hand back what has not started, and push back the rest at the deadline."""
        now, errors = clock.now(), broker_errors(self._worker.consumer)
        if self._journal.running or not self._began_at:
            self._began_at, self._busy_at = self._began_at or now, now
        self._ran_at = now if self._journal.running else self._ran_at
        if channel:
            with suppress(*errors):  # The next tick tries again.
                channel.stop_intake()
        if not is_set(state.should_stop):
            say("draining at the sidecar's order")
            state.should_stop = 0
            signals.worker_shutting_down.send(self._worker.hostname, sig="SIGTERM", how="Warm", exitcode=0)
        if channel and not (channel.is_fetching and now - self._began_at < POLL_SECONDS):
            with suppress(*errors):
                if tasks := [each for each in list(channel.held.values()) if self._take_from_pool(each)]:
                    self._busy_at = clock.now()
                    channel.hand_back(tasks)
                    self._busy_at = clock.now()
                self._meet_deadline(channel)

    def _take_from_pool(self, task: Task) -> bool:
        """Keep a task from starting, if it may not. Returns whether to hand it back now.

        One that its queue might drop stays until the worker is done, as in Celery, and may yet start here.
        """
        if task.must_run_here and not self._is_late:
            return False
        if task.job and self._children and self._children.withdraw(task.job):
            task.owner = BROKER
        if task.stays and clock.now() - self._ran_at < POLL_SECONDS and not self._is_late:
            return False
        return not self.lets_start(task) and task.claim(BROKER) == BROKER

    @property
    def _is_late(self) -> bool:
        return self._push_back_at is not None and clock.now() >= self._push_back_at

    def _meet_deadline(self, channel: Channel) -> None:
        """Push back late-ack tasks and exit, unless an early-ack task runs, which gets every last second."""
        running = list(self._journal.running)
        if self._is_late and running and not any(task.marks & EARLY for task in running):
            say(f"out of time: pushing back late-ack tasks ({len(running)}), and exiting")
            channel.hand_back(running)
            os._exit(1)  # Nothing else stops a thread. Prefork's children die with their parent.

    def _outlast_others(self) -> None:
        """Put off the exit of a worker that the sidecar has drained, until that can kill no other."""
        while self._push_back_at is not None and os.getpid() == self._pid and self._is_exit_unsafe():
            time.sleep(EXIT_SECONDS)

    def _is_exit_unsafe(self) -> bool:
        """Whether this is the last of several workers in its container, as in `worker & worker`."""
        places = []
        with suppress(OSError, ValueError), open(self._workers_path, encoding="utf-8") as workers:
            own = place_of(str(self._pid))[0]
            for pid, ticks, *_ in map(str.split, workers):
                with suppress(OSError, IndexError):
                    place, started = place_of(pid)
                    if started == ticks and place[0] == own[0] and place != own:
                        places.append(place)
            return bool(places) and max(places) < own
        return False
