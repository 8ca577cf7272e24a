"""Measures the waits of one queue's tasks, from when each was sent or fell due until it started.

A worker says when a task started, and the broker's sightings since when it had waited. If any worker does
not say, the starts are told from the broker instead, and are estimates. Every time is on Redis's clock.
"""

import math
from collections.abc import Sequence

from aggregator.brokers.samples import QueueSample
from aggregator.brokers.sightings import BEFORE_WE_LOOKED, Sighting
from aggregator.model.history import RecentWaits
from aggregator.model.queue import Flow, Tasks
from aggregator.model.worker import REPORT_LAG_SECONDS
from aggregator.queues.arrivals import ArrivalCounter, ArrivalOrder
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
        self._released: Sequence[Sighting] = ()
        """The messages that had left their workers at the last sample, and were in no queue either."""
        self._updated_at = self._started_at = now
        self._emptied_at, self._fetched = -math.inf, 0.0
        """When the queue last became empty, and how many of the tasks then held have not started."""
        self._unfollowed_at = -math.inf
        """When the queue last had tasks that could not be followed one by one."""
        self.oldest_seconds = self.stalled_seconds = 0.0

    @property
    def backlog(self) -> tuple[tuple[float, float], ...]:
        """Since when how many tasks have waited, for a replica that starts later."""
        return self._order.in_groups(_BACKLOG_GROUPS)

    def update(
        self, sample: QueueSample, tasks: Tasks, flow: Flow, now: float, *, is_trusted: bool, is_timed: bool
    ) -> tuple[float, list[Started]]:
        """Take in one sample. Returns the arrivals, and unless the workers time them, the starts."""
        order = self._order
        at, self._updated_at = (self._updated_at + now) / 2, now
        is_quiet = not (tasks.due or flow.started or order.count or sample.taken or sample.dequeued)
        if is_quiet and is_trusted and self._departures.is_idle and self._arrivals.is_counting:
            self.oldest_seconds = self.stalled_seconds = 0
            return 0, []
        if is_timed:  # The workers tell of every start, so no work is spent on each task here.
            self._departures = self._departures if self._departures.is_idle else Departures()
            held = []
        else:
            running_late = round(tasks.unacknowledged - tasks.reserved)
            held = self._departures.follow(sample, running_late=running_late, at=at, now=now)
        arrived, in_order = self._follow_order(sample, tasks, flow, at, now, is_trusted=is_trusted)
        if sample.dequeued_unknown or (tasks.queued and not sample.shows_messages):
            self._unfollowed_at = now
        self._note_ages(sample, tasks, flow, now, is_timed=is_timed)
        if is_timed or not is_trusted:
            self._departures.skip_matching()
            return arrived, []
        if not sample.shows_messages:
            return arrived, in_order
        starts = self._departures.match(held, sample, flow, at=at)
        return arrived, [
            each._replace(since=order.since_of_start(each.at)) if each.since == BEFORE_WE_LOOKED else each
            for each in starts
        ]

    def wait_of(self, start: Start, at: float, sighting: Sighting | None) -> tuple[float, bool]:
        """The wait of a task that a worker started at this time, and whether that is an estimate."""
        _, held, key, is_redelivered = start
        if sighting and sighting.since != BEFORE_WE_LOOKED:
            # The worker that first took it knows better than our samples when that was.
            since = sighting.since + (0 if is_redelivered else sighting.slack_seconds)
            return max(held, at - since), False
        if sighting or (key and (is_redelivered or at - held < self._unfollowed_at + BEAT_SECONDS)):
            return max(held, at - self._order.since_of_start(at)), True
        return held, False  # It reached the worker within a sample of being sent.

    def _follow_order(
        self, sample: QueueSample, tasks: Tasks, flow: Flow, at: float, now: float, *, is_trusted: bool
    ) -> tuple[float, list[Started]]:
        order, before, self._tasks = self._order, self._tasks, tasks
        released, self._released = self._released, [each for each in sample.released if not each.places]
        if not is_trusted:
            self._arrivals = ArrivalCounter()
            order.add(at, tasks.due - order.count)
            return 0, []
        # The queue shows its growth at once. Any other arrivals are told from the workers' later reports.
        seen = max(0, min(tasks.queued - before.queued, tasks.due - before.due)) * self._arrivals.is_counting
        if seen:  # A task that was handed back in the middle of the last sample was in neither place then.
            seen = max(0, seen - sum([each.places for each in released]))
        lag = flow.lag_seconds - sample.lag_seconds
        arrived = self._arrivals.update(
            now, stock=tasks.due, started=flow.started, seen=seen, lag_seconds=lag
        )
        started_at = now - _REPORT_AGE_SECONDS
        order.add(started_at, arrived - seen)
        order.add(at, seen)
        started = [Started(since, started_at, size) for since, size in order.start(flow.started, started_at)]
        order.add(at, tasks.due - order.count)
        self._drop_purged(before, tasks, flow.started, now)
        return arrived, started

    def _drop_purged(self, before: Tasks, tasks: Tasks, started: float, now: float) -> None:
        """Forget the tasks that have gone without starting, other than those that workers may still hold."""
        held, self._fetched = tasks.due - tasks.queued, max(0, self._fetched - started)
        if before.queued and not tasks.queued:
            self._emptied_at, self._fetched = now, held
        # A purge is known a report's lag later. By then the held tasks may be new ones, or counted late.
        behind = min(held, self._fetched) if now - self._emptied_at < 2 * REPORT_LAG_SECONDS else held
        purged = self._order.count - tasks.due - self._arrivals.shortfall
        self._order.drop(purged, behind=behind, emptied_at=self._emptied_at)

    def _note_ages(
        self, sample: QueueSample, tasks: Tasks, flow: Flow, now: float, *, is_timed: bool
    ) -> None:
        held_since = self._order.earliest if is_timed else self._departures.earliest
        if is_timed and sample.queued >= tasks.due and sample.queued_since < math.inf:
            held_since = math.inf  # No worker holds any.
        since = min(sample.queued_since, held_since)
        since = self._order.earliest if since == BEFORE_WE_LOOKED else since
        self.oldest_seconds = max(0, now - since) if tasks.due >= 1 else 0
        if flow.started:
            self._started_at = now
        self.stalled_seconds = max(0, min(self.oldest_seconds, now - self._started_at))
        if self.stalled_seconds < flow.lag_seconds:  # A start may not have been reported yet.
            self.stalled_seconds = 0
