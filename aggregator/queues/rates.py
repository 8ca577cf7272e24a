"""How fast tasks are published to one queue, start from it, and end, with no task events."""

import math
from collections import deque
from collections.abc import Collection, Mapping

from aggregator.brokers.samples import QueueSample
from aggregator.model.queue import RATE_WINDOW_SECONDS, Flow, Tasks
from aggregator.model.worker import REPORT_LAG_SECONDS
from aggregator.queues.arrivals import ArrivalCounter

_SHORTEST_WINDOW_SECONDS = 10.0
"""The least time for a rate. Workers report in steps of a heartbeat, which would dominate less."""
_SHORTEST_IDLE_WINDOW_SECONDS = 3.0
"""The least time for a rate while nothing starts, when heartbeats cause no steps."""
_ENOUGH_EVIDENCE = 3
"""Fewer deliveries than this say nothing about how many more starts were shared."""
_LEAST_EVIDENCE = 0.5
"""Less than half a delivery is what decay has left of a queue that has gone quiet."""
_SLIVER = 0.25
"""Less than this much of a task is a remainder of sharing, and counts as none."""
_JITTER_SECONDS = 0.5
"""Samples come a little early or late, and the window should not lose one over that."""
_MEAN_AGE_SECONDS = RATE_WINDOW_SECONDS / 2
"""The mean age of the starts in a rate's window, which the running tasks are smoothed to match."""


class RateMeter:
    """Measures one queue's rates over the last RATE_WINDOW_SECONDS."""

    def __init__(self) -> None:
        self.deliveries = 0.0
        """The deliveries that the broker has lately shown or reported, and that no worker accounts for."""
        self.latest_deliveries = 0.0
        """The same, over just the time that a worker takes to report a start."""
        self._shown = self._placed = 0.0
        """The deliveries that it has shown, and the starts that were surely this queue's, as fading sums."""
        self._published = ArrivalCounter()
        self._totals: deque[tuple[float, float, float]] = deque()
        """The time, and the tasks published and started by then."""
        self._mean_running: float | None = None
        self._empty_at = -math.inf

    @property
    def started(self) -> float:
        """The tasks that have started within the window."""
        return self._totals[-1][2] - self._totals[0][2] if self._totals else 0

    def note_deliveries(self, sample: QueueSample, placed: float, seconds: float) -> None:
        """Take in a sample's deliveries, and the starts that workers have put down to this queue alone."""
        kept = math.exp(-seconds / RATE_WINDOW_SECONDS)
        self._shown = self._shown * kept + sample.delivered
        self._placed = self._placed * kept + placed
        # A broker's own rates are whole but late, so a burst shows first as a backlog that shrinks.
        reported = sample.rates.delivered * RATE_WINDOW_SECONDS if sample.rates else 0
        self.deliveries = max(0, max(self._shown, reported) - self._placed)
        delivered = max(sample.delivered, reported * seconds / RATE_WINDOW_SECONDS)
        latest = self.latest_deliveries * math.exp(-seconds / REPORT_LAG_SECONDS) + delivered - placed
        self.latest_deliveries = latest * (latest >= _LEAST_EVIDENCE)

    def flow(
        self,
        sample: QueueSample,
        tasks: Tasks,
        started: float,
        lag_seconds: float,
        now: float,
        *,
        is_counted: bool,
    ) -> Flow:
        """The queue's flow, given the starts since the last sample. It has rates only if all are counted."""
        stock, seen = tasks.due + tasks.scheduled, sample.published
        published = self._published.update(
            now, stock=stock, started=started, seen=seen, lag_seconds=lag_seconds
        )
        if not is_counted:
            self._totals.clear()
        measured = self._add(now, published, started)
        return Flow(started, *(sample.rates or measured), lag_seconds, by_broker=bool(sample.rates))

    def throughput(
        self, flow: Flow, waiting: float, running: float, seconds: float, now: float
    ) -> tuple[float | None, float | None]:
        """The tasks that end each second, and an estimate of the mean wait. Nothing scales on either."""
        before = running if self._mean_running is None else self._mean_running
        started = flow.deliver_rate
        self._mean_running = mean = running + (before - running) * math.exp(-seconds / _MEAN_AGE_SECONDS)
        self._empty_at = self._empty_at if waiting else now
        # Whatever has started and is not still running has ended.
        finished = started and max(0, started - (running - mean) / _MEAN_AGE_SECONDS)
        # Little's law, but no task has waited longer than there has been a queue.
        wait = min(waiting / started if started else math.inf, now - self._empty_at)
        return finished, wait if wait < math.inf else None

    def _add(self, now: float, published: float, started: float) -> tuple[float | None, float | None]:
        _, all_published, all_started = self._totals[-1] if self._totals else (now, 0.0, 0.0)
        self._totals.append(
            (now, all_published := all_published + published, all_started := all_started + started)
        )
        while now - self._totals[0][0] > RATE_WINDOW_SECONDS + _JITTER_SECONDS:
            self._totals.popleft()
        since, published_by_then, started_by_then = self._totals[0]
        seconds = now - since
        published = all_published - published_by_then
        started = all_started - started_by_then
        if seconds < (_SHORTEST_WINDOW_SECONDS if started else _SHORTEST_IDLE_WINDOW_SECONDS):
            return None, None
        # A sliver of a task, left by sharing, would make a ratio enormous.
        return (published >= _SLIVER) * published / seconds, (started >= _SLIVER) * started / seconds


def shares_of(queues: Collection[str], meters: Mapping[str, RateMeter], starts: float) -> dict[str, float]:
    """How to share a worker's starts among its queues: by the broker's deliveries, or else evenly.

    If the latest deliveries are enough to explain them, an earlier burst has no say.
    """
    if (latest := sum(each.latest_deliveries for each in meters.values())) >= max(_ENOUGH_EVIDENCE, starts):
        return {queue: each.latest_deliveries / latest for queue, each in meters.items()}
    weights = {
        queue: each.deliveries * (each.deliveries >= _LEAST_EVIDENCE) for queue, each in meters.items()
    }
    total, started = sum(weights.values()), sum(each.started for each in meters.values())
    if not total or total < min(_ENOUGH_EVIDENCE, started / _ENOUGH_EVIDENCE):
        return {queue: 1 / len(queues) for queue in queues}
    return {queue: weight / total for queue, weight in weights.items()}
