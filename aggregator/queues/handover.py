"""Keeps count of the tasks that new workers have fetched, until those workers are heard of.

The broker shows at once that a task has left the queue. That it still waits, in a new worker's prefetch, is
known only seconds later. Meanwhile it would count as stranded on Redis, and not at all on RabbitMQ.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from aggregator.brokers.samples import QueueSample
from aggregator.model.queue import Tasks
from aggregator.model.worker import DEFAULT_PREFETCH_MULTIPLIER, Worker
from heartbeat.models import State

_LAG_SECONDS = 10.0
"""For a new worker to be found, asked about itself, and seen to be full."""


@dataclass(slots=True)
class Handover:
    """Follows one queue through a scale-out."""

    size: int = 0
    """Its consumers, or else its ready workers."""
    grown_at: float = -math.inf
    added: int = 0
    expected: float = 0
    """The tasks that would be waiting, if only reported starts had taken any."""
    missing_since: float | None = None

    def count(
        self,
        tasks: Tasks,
        sample: QueueSample,
        workers: Sequence[Worker],
        *,
        started: float,
        is_starting: bool,
        now: float,
    ) -> Tasks:
        """The same tasks, with those that have gone missing in a scale-out counted as reserved."""
        totals = sample.totals
        lag = _LAG_SECONDS + (totals.lag_seconds if totals else 0)
        size = totals.consumers if totals else sum(each.state is State.READY for each in workers)
        if now - self.grown_at > lag:
            self.added = 0
        if size > self.size or is_starting:
            self.grown_at, self.added = now, self.added + max(0, size - self.size)
        room = tasks.stranded - sample.held_for_eta
        if totals:
            is_known = size <= len(workers) and all(each.tallies is not None for each in workers)
            prefetch = max((each.usual_prefetch for each in workers), default=DEFAULT_PREFETCH_MULTIPLIER**2)
            room = 0 if is_known or any(each.blocked for each in workers) else self.added * prefetch
        self.expected = max(tasks.waiting, self.expected - started if now - self.grown_at <= lag else 0)
        missing = min(room, self.expected - tasks.waiting)
        self.size, self.missing_since = size, (self.missing_since or now) if missing > 0 else None
        if self.missing_since and now - self.missing_since <= lag:
            reserved, stranded = tasks.reserved + missing, max(0, tasks.stranded - missing)
            tasks = replace(
                tasks, reserved=reserved, stranded=stranded, unacknowledged=tasks.unacknowledged + missing
            )
        elif self.missing_since:
            self.expected = tasks.waiting
        return tasks
