"""Measures the waits of one queue's tasks, from when each was sent or fell due until it started.

A tap says when a task started, and the broker's sightings since when it had waited. With any worker that has
no tap, the starts are told from the broker instead, and are estimates. Every time is on Redis's clock.
"""

import math

from aggregator.brokers.samples import QueueSample
from aggregator.brokers.sightings import UNKNOWN, Sighting
from aggregator.model.history import RecentWaits
from aggregator.model.queue import REPORT_LAG_SECONDS, Queue, Tasks
from aggregator.queues.arrival_order import ArrivalOrder
from aggregator.queues.arrivals import ArrivalCounter
from aggregator.queues.departures import Departures, Started
from heartbeat.activity import Start
from heartbeat.histogram import bucket_of
from heartbeat.models import BEAT_SECONDS

_RESOLUTION_SECONDS = 0.05
"""Shorter waits count as none. They cannot be measured, and would only fill the histograms with noise."""
_REPORT_AGE_SECONDS = REPORT_LAG_SECONDS / 2
"""How long before a snapshot the starts that it is the first to show happened, on average."""
_INHERITED_SECONDS = 120.0
"""An older description of a backlog is not taken up, since the queue may have turned over meanwhile."""
_BACKLOG_GROUPS = 20
"""Groups in which a backlog's ages are handed on, which keeps each right to 5% of the oldest."""


def wait_bucket(seconds: float) -> int:
    """The histogram's bucket for a wait."""
    return bucket_of(seconds) if seconds >= _RESOLUTION_SECONDS else 0


class QueueWaits:
    """Follows one queue's waiting tasks from sample to sample."""

    def __init__(self, now: float, inherited: RecentWaits | None) -> None:
        self._order = ArrivalOrder()
        if inherited and abs(now - inherited.at) < _INHERITED_SECONDS:
            for group in inherited.backlog:
                self._order.add(*group)
        self._departures = Departures()
        self._arrivals = ArrivalCounter()
        self._tasks = Tasks()
        self._updated_at = self._started_at = now
        self._unfollowed_at = -math.inf
        """When the queue last had tasks that could not be followed one by one."""
        self.oldest_seconds = self.stalled_seconds = 0.0

    @property
    def backlog(self) -> tuple[tuple[float, float], ...]:
        """Since when how many tasks have waited, for a replica that starts later."""
        return self._order.in_groups(_BACKLOG_GROUPS)

    def update(
        self, sample: QueueSample, queue: Queue, now: float, *, is_trusted: bool, is_tapped: bool
    ) -> tuple[float, list[Started]]:
        """Take in one sample. Returns the arrivals, and unless every worker is tapped, the starts."""
        tasks, flow, order = queue.tasks, queue.flow, self._order
        at, self._updated_at = (self._updated_at + now) / 2, now
        is_quiet = not (tasks.due or flow.started or order.count or sample.taken or sample.dequeued)
        if is_quiet and is_trusted and self._departures.is_idle and self._arrivals.is_counting:
            self.oldest_seconds = self.stalled_seconds = 0
            return 0, []
        if is_tapped:  # The taps tell of every start, so no work is spent on each task here.
            self._departures, held = Departures(), []
        else:
            running_late = round(tasks.unacknowledged - tasks.reserved)
            held = self._departures.follow(sample, running_late=running_late, at=at, now=now)
        arrived, in_order = self._follow_order(sample, queue, at, now, is_trusted=is_trusted)
        if sample.dequeued_unknown or (sample.totals and tasks.queued):
            self._unfollowed_at = now
        self._note_ages(sample, queue, now, is_tapped=is_tapped)
        if is_tapped or not is_trusted:
            self._departures.skip_matching()
            return arrived, []
        if sample.totals:
            return arrived, in_order
        starts = self._departures.match(held, sample, flow, at=at)
        return arrived, [
            each._replace(since=order.since_of_start(each.at)) if each.since == UNKNOWN else each
            for each in starts
        ]

    def wait_of(self, start: Start, at: float, sighting: Sighting | None) -> tuple[float, bool]:
        """The wait of a task that a worker started at this time, and whether that is an estimate."""
        _, held, key, is_redelivered = start
        if sighting and sighting.since != UNKNOWN:
            # The worker that first took it knows better than our samples when that was.
            since = sighting.since + (0 if is_redelivered else sighting.slack_seconds)
            return max(held, at - since), False
        if sighting or (key and (is_redelivered or at - held < self._unfollowed_at + BEAT_SECONDS)):
            return max(held, at - self._order.since_of_start(at)), True
        return held, False  # It reached the worker within a sample of being sent.

    def _follow_order(
        self, sample: QueueSample, queue: Queue, at: float, now: float, *, is_trusted: bool
    ) -> tuple[float, list[Started]]:
        tasks, flow, order = queue.tasks, queue.flow, self._order
        before, self._tasks = self._tasks, tasks
        if not is_trusted:
            self._arrivals = ArrivalCounter()
            order.add(at, tasks.due - order.count)
            return 0, []
        # The queue shows its growth at once. Any other arrivals are told from the workers' later reports.
        seen = max(0, min(tasks.queued - before.queued, tasks.due - before.due)) * self._arrivals.is_counting
        lag = flow.lag_seconds - (sample.totals.lag_seconds if sample.totals else 0)
        arrived = self._arrivals.update(
            now, stock=tasks.due, started=flow.started, seen=seen, lag_seconds=lag
        )
        started_at = now - _REPORT_AGE_SECONDS
        order.add(started_at, arrived - seen)
        order.add(at, seen)
        started = [Started(since, started_at, size) for since, size in order.start(flow.started, started_at)]
        order.add(at, tasks.due - order.count)
        order.drop(order.count - tasks.due - self._arrivals.shortfall, behind=tasks.due - tasks.queued)
        return arrived, started

    def _note_ages(self, sample: QueueSample, queue: Queue, now: float, *, is_tapped: bool) -> None:
        held_since = self._order.earliest if is_tapped else self._departures.earliest
        if is_tapped and sample.queued >= queue.tasks.due and sample.queued_since < math.inf:
            held_since = math.inf  # No worker holds any.
        since = UNKNOWN if sample.totals else min(sample.queued_since, held_since)
        since = self._order.earliest if since == UNKNOWN else since
        self.oldest_seconds = max(0, now - since) if queue.tasks.due >= 1 else 0
        if queue.flow.started:
            self._started_at = now
        self.stalled_seconds = max(0, min(self.oldest_seconds, now - self._started_at))
        if self.stalled_seconds < queue.flow.lag_seconds:  # A start may not have been reported yet.
            self.stalled_seconds = 0
