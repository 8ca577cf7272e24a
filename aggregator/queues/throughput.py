"""Estimates each queue's completion rate and mean wait.

They are shown to people, and nothing scales on them.
"""

import math

from aggregator.model.queue import RATE_WINDOW_SECONDS, Throughput
from aggregator.model.snapshot import Snapshot

_LAG_SECONDS = RATE_WINDOW_SECONDS / 2
"""The mean age of the starts in a rate's window, which the running tasks are smoothed to match."""


class ThroughputMeter:
    """Follows each queue's running tasks, and when it was last empty."""

    def __init__(self) -> None:
        self._at = 0.0
        self._mean_running: dict[str, float] = {}
        self._empty_at: dict[str, float] = {}

    def update(self, snapshot: Snapshot) -> dict[str, Throughput]:
        """The throughput of each queue that could be read."""
        now, means, empty_at = snapshot.now, self._mean_running, self._empty_at
        weight = 1 - math.exp(-max(0, now - self._at) / _LAG_SECONDS)
        self._at, self._mean_running, self._empty_at = now, {}, {}
        throughputs = {}
        for name, queue in snapshot.queues.items():
            if snapshot.warming_up or queue.unread:
                continue
            running = sum(each.running or 0 for each in snapshot.workers_of(frozenset([name])))
            self._mean_running[name] = mean = means.get(name, running) * (1 - weight) + running * weight
            started, waiting = queue.flow.deliver_rate, queue.tasks.waiting
            if name in empty_at or not waiting:
                self._empty_at[name] = empty_at[name] if waiting else now
            # Whatever has started and is not still running has ended.
            finished = started and max(0, started - (running - mean) / _LAG_SECONDS)
            # Little's law, but no task has waited longer than there has been a queue.
            bounds = (waiting / started if started else math.inf, now - self._empty_at.get(name, -math.inf))
            throughputs[name] = Throughput(finished, min(bounds) if min(bounds) < math.inf else None)
        return throughputs
