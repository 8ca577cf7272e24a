"""The drain, from inside: stop fetching, give back what has not started, and leave when the rest is done."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from typing import Any

from celery import signals
from celery.worker import state

from . import say
from .journal import ORDER, Journal, Task

POOL, BROKER = "pool", "broker"
LOOK_SECONDS = 0.01
"""Between looks for an order, so that a stream of very short tasks does not pay for one each."""
POLL_SECONDS = 1.0
"""For a poll of the broker that is under way, and would fetch the first task that we gave back."""
PATIENCE_SECONDS = 3.0
"""For the last acknowledgements, some of which Celery never sends."""


def is_set(exit_code: object) -> bool:
    return exit_code is not None and exit_code is not False


def claim(task: Task, owner: str) -> object:
    """A task goes to the pool or back to the broker, never both. In one step, the first claim wins."""
    return vars(task).setdefault("owner", owner)


class Drain:
    def __init__(self, worker: Any, journal: Journal, run_dir: str, lineage_ticks: list[int]) -> None:
        self._worker = worker
        self._journal = journal
        self._order_path = os.path.join(run_dir, ORDER)
        self._lineage_ticks = lineage_ticks
        self._push_back_at: float | None = None
        self._began_at = self._busy_at = self._looked_at = 0.0
        self.channel: Any = None
        """While the worker consumes from it."""
        self.held: dict[object, Task] = {}
        """On the latest channel."""

    def attach(self, channel: Any) -> None:
        self.channel, self.held = channel, channel.held

    def is_due(self) -> bool:
        """A warm shutdown from anywhere is a drain too, but only the sidecar's order has a deadline."""
        if self._push_back_at is None and (now := time.monotonic()) > self._looked_at + LOOK_SECONDS:
            self._looked_at = now
            if os.access(self._order_path, os.F_OK):
                self._read_order()
        return self._push_back_at is not None or is_set(state.should_stop)

    def _read_order(self) -> None:
        with suppress(FileNotFoundError), open(self._order_path, "rb") as file:
            order, ticks = json.load(file), self._lineage_ticks
            if ticks[0] <= order["workers_until"] and ticks[-1] <= order["containers_until"]:
                self._push_back_at = order["push_back_at"]

    def is_over(self) -> bool:
        has_waited = self._began_at > 0 and time.time() - self._busy_at > PATIENCE_SECONDS
        return not self._journal.running and (has_waited or not self.held)

    def advance(self) -> None:
        channel, now = self.channel, time.time()
        if self._journal.running or not self._began_at:
            self._began_at, self._busy_at = self._began_at or now, now
        if channel:
            with suppress(*self._worker.consumer.connection_errors):  # The next tick tries again.
                channel.stop_intake()
        if not is_set(state.should_stop):
            say("draining at the sidecar's order")
            state.should_stop = 0
            signals.worker_shutting_down.send(self._worker.hostname, sig="SIGTERM", how="Warm", exitcode=0)
        if channel and not (channel.is_fetching and now - self._began_at < POLL_SECONDS):
            with suppress(*self._worker.consumer.connection_errors):
                for task in channel.in_return_order(list(self.held.values())):
                    if channel is self.channel and self._take_from_pool(task):
                        self._give_back(task, channel)
                self._meet_deadline(channel)

    def _take_from_pool(self, task: Task) -> bool:
        if job := task.job:
            with suppress(ValueError, AttributeError):  # Unless it has been sent to a child.
                self._worker.pool._pool.outbound_buffer.remove(job)
                job.discard()
                vars(task)["owner"] = BROKER
        return claim(task, BROKER) == BROKER

    def _give_back(self, task: Task, channel: Any) -> None:
        # A task from an earlier connection may have the tag of one from this.
        if channel.held.get(task.delivery_tag, task) is task:
            channel.give_back(task.delivery_tag)
        self._busy_at = time.time()

    def _meet_deadline(self, channel: Any) -> None:
        """An early-ack task gets every last second. The aggregator then recovers all that were cut off."""
        running = list(self._journal.running)
        is_late = self._push_back_at is not None and time.time() >= self._push_back_at
        if is_late and running and not any(task.copy_size for task in running):
            say(f"out of time: pushing back late-ack tasks ({len(running)}), and exiting")
            for task in channel.in_return_order(running):
                self._give_back(task, channel)
            os._exit(1)  # Nothing else stops a thread. Prefork's children die with their parent.
