"""The drain, from inside: stop fetching, hand back what has not started, and leave when the rest is done."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from typing import Any

from celery import signals
from celery.worker import state

from . import say
from .journal import DRAIN_TERMS, EARLY, Journal, Task

POOL, BROKER = "pool", "broker"
LOOK_SECONDS = 0.01
"""Between looks for a drain's terms, so that a stream of very short tasks does not pay for one each."""
POLL_SECONDS = 1.0
"""How long to wait for a poll of the broker, which would fetch the first task that we handed back."""
PATIENCE_SECONDS = 3.0
"""How long to wait for the last acknowledgements, some of which Celery never sends."""


def is_set(exit_code: object) -> bool:
    """Whether one of Celery's flags to stop is set. They hold an exit code, which may be 0."""
    return exit_code is not None and exit_code is not False


def broker_errors(consumer: Any) -> tuple[type[Exception], ...]:
    """The errors of a broker that is down or refuses a write, which may pass."""
    return (*consumer.connection_errors, *consumer.channel_errors)


def claim(task: Task, owner: str) -> object:
    """Give a task to the pool or to the broker, and return who has it. The first claim wins, in one step."""
    return vars(task).setdefault("owner", owner)


def hand_back(task: Task, channel: Any, consumer: Any) -> bool:
    """Give a task back to the broker. One that kombu cannot handle stays in the journal, to be restored."""
    try:
        channel.hand_back(task.delivery_tag)
    except broker_errors(consumer):
        raise
    except Exception:
        return False
    return True


class TapDrain:
    """Drains the worker that the tap runs in."""

    def __init__(self, worker: Any, journal: Journal, run_dir: str, lineage_ticks: list[int]) -> None:
        self._worker = worker
        self._journal = journal
        self._terms_path = os.path.join(run_dir, DRAIN_TERMS)
        self._lineage_ticks = lineage_ticks
        self._push_back_at: float | None = None
        self._began_at = self._busy_at = self._looked_at = 0.0
        self.channel: Any = None
        """The channel that the worker consumes from, while it does."""
        self.held: dict[object, Task] = {}
        """The tasks that are held on the latest channel."""

    def attach(self, channel: Any) -> None:
        """Take the worker's new channel."""
        self.channel, self.held = channel, channel.held

    def is_due(self) -> bool:
        """Whether to drain: the sidecar's terms cover this worker, or a warm shutdown has begun."""
        if self._push_back_at is None and (now := time.monotonic()) > self._looked_at + LOOK_SECONDS:
            self._looked_at = now
            if os.access(self._terms_path, os.F_OK):
                self._read_terms()
        return self._push_back_at is not None or is_set(state.should_stop)

    def _read_terms(self) -> None:
        with suppress(FileNotFoundError), open(self._terms_path, "rb") as file:
            order, ticks = json.load(file), self._lineage_ticks
            if ticks[0] <= order["workers_until"] and ticks[-1] <= order["containers_until"]:
                self._push_back_at = order["push_back_at"]

    def is_over(self) -> bool:
        """Whether the worker may exit."""
        has_waited = self._began_at > 0 and time.time() - self._busy_at > PATIENCE_SECONDS
        return not self._journal.running and (has_waited or not self.held)

    def advance(self) -> None:
        """Stop fetching, hand back what has not started, and push back the rest at the deadline."""
        channel, now = self.channel, time.time()
        if self._journal.running or not self._began_at:
            self._began_at, self._busy_at = self._began_at or now, now
        if channel:
            with suppress(*broker_errors(self._worker.consumer)):  # The next tick tries again.
                channel.stop_intake()
        if not is_set(state.should_stop):
            say("draining at the sidecar's order")
            state.should_stop = 0
            signals.worker_shutting_down.send(self._worker.hostname, sig="SIGTERM", how="Warm", exitcode=0)
        if channel and not (channel.is_fetching and now - self._began_at < POLL_SECONDS):
            with suppress(*broker_errors(self._worker.consumer)):
                held = channel.in_return_order(list(self.held.values()))
                tasks = [task for task in held if channel is self.channel and self._take_from_pool(task)]
                self._busy_at = time.time() if tasks else self._busy_at
                channel.hand_back_many(
                    [task for task in tasks if channel.held.get(task.delivery_tag) is task]
                )
                for task in tasks:
                    if channel is self.channel and task.received_at:
                        self._hand_back(task, channel)
                self._meet_deadline(channel)

    def _take_from_pool(self, task: Task) -> bool:
        if job := task.job:
            with suppress(ValueError, AttributeError):  # Unless it has been sent to a child.
                self._worker.pool._pool.outbound_buffer.remove(job)
                job.discard()
                vars(task)["owner"] = BROKER
        return claim(task, BROKER) == BROKER

    def _hand_back(self, task: Task, channel: Any) -> None:
        # A task from an earlier connection may have the tag of one from this.
        is_this_ones = channel.held.get(task.delivery_tag, task) is task
        if not is_this_ones or hand_back(task, channel, self._worker.consumer):
            self._busy_at = time.time()

    def _meet_deadline(self, channel: Any) -> None:
        """Push back late-ack tasks and exit, unless an early-ack task runs, which gets every last second."""
        running = list(self._journal.running)
        is_late = self._push_back_at is not None and time.time() >= self._push_back_at
        if is_late and running and not any(task.marks & EARLY for task in running):
            say(f"out of time: pushing back late-ack tasks ({len(running)}), and exiting")
            for task in channel.in_return_order(running):
                self._hand_back(task, channel)
            os._exit(1)  # Nothing else stops a thread. Prefork's children die with their parent.
