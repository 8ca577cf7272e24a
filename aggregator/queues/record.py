"""One queue's record: its arrivals, starts, waits and durations.

Each sample adds to it. The snapshot, the planner, the history and the pages all read what it gives.
"""

import math
from collections.abc import Mapping, Sequence

from aggregator.brokers.samples import QueueSample
from aggregator.brokers.sightings import Sighting
from aggregator.model.fleet import Fleet
from aggregator.model.queue import RATE_WINDOW_SECONDS, Durations, Flow, Queue, Tasks
from aggregator.model.worker import Group
from aggregator.queues.counting import NewWorkersTasks
from aggregator.queues.late_count import LateCount
from aggregator.queues.moment import Moment
from aggregator.queues.names import TaskNames, mix_of
from aggregator.queues.periods import NameFigures, Period
from aggregator.queues.rates import RateMeter
from aggregator.queues.scheduled import ScheduledTasks
from aggregator.queues.throttling import Throttling
from aggregator.queues.waits import QueueWaits, wait_bucket
from heartbeat.activity import OTHER, Row
from heartbeat.histogram import add_counts, seconds_of
from heartbeat.models import State
from heartbeat.readings import MAX_NAME_LENGTH
from heartbeat.usage import UsageRow

_UNTIMED_SECONDS = 10.0
"""Waits stay estimates for this long after the last worker that does not time its starts."""


class QueueRecord:
    """Follows one queue from sample to sample."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.rates = RateMeter()
        self.waits: QueueWaits | None = None
        """None for a queue past the limit of those that are measured."""
        self.period = Period(0, 0)
        """The slice that is being filled."""
        self._new_workers = NewWorkersTasks()
        self._scheduled = ScheduledTasks(name)
        self._throttling = Throttling(name)
        self._late_count: LateCount | None = None
        self._untimed_at = self._started_at = self._waited_at = self._backlog_at = -math.inf
        self._is_timed = True
        self._is_doubtful = False

    def bring_up_to_date(self, sample: QueueSample, fleet: Fleet, moment: Moment) -> None:
        """Correct a sample's count of queued tasks, which may be late, by what the workers tell."""
        self._late_count = late = self._late_count or LateCount()
        ready = [each for each in fleet.groups_of([self.name]) if each.setup.is_ready]
        # A worker that is held back takes nothing, whatever is queued.
        is_free = any(each.setup.is_exact and not (each.is_full or each.of(self.name).due) for each in ready)
        # Asked at every sample, or the starts that it is told of would pile up meanwhile.
        queued = late.queued(
            sample.queued, sample.queued_lag_seconds, moment.now, moment.seconds, has_free_slots=is_free
        )
        if all(each.setup.times_starts for each in ready):
            sample.queued = queued

    def update(
        self,
        sample: QueueSample,
        tasks: Tasks,
        fleet: Fleet,
        moment: Moment,
        *,
        is_served: bool,
        doubt: str | None,
    ) -> Queue:
        """Take in one sample, with the queue's tasks. Returns the queue for the snapshot."""
        now, started = moment.now, moment.started.get(self.name, 0)
        groups = fleet.groups_of([self.name])
        is_trusted = moment.is_warm and not sample.doubt
        is_counted = all(each.setup.counts_starts or not each.setup.is_ready for each in groups)
        flow = self.rates.flow(
            sample, tasks, started, moment.lag_seconds + sample.lag_seconds, now, is_counted=is_counted
        )
        is_throttled = self._throttling.update(sample, tasks, groups, moment)
        self._started_at = now if started else self._started_at
        running = moment.running.staying.get(self.name, 0)
        tasks = self._new_workers.add_to(
            tasks, sample, groups, started=started, is_starting=moment.is_starting, now=now
        )
        finish_rate = mean_wait = None
        if is_trusted:
            finish_rate, mean_wait = self.rates.throughput(flow, tasks.waiting, running, moment.seconds, now)
        else:  # What we are still finding, or could not read, will not just have arrived.
            self.rates = RateMeter()
        oldest, stalled = self._measure_waits(sample, tasks, flow, groups, moment, is_counted=is_counted)
        return Queue(
            tasks,
            known=sample.declared or is_served,
            declared=sample.declared,
            unread=bool(sample.doubt),
            scheduled_work=self._scheduled.weigh(sample, tasks, groups, moment.durations, moment.seconds),
            is_throttled=is_throttled,
            has_doubtful_durations=self._has_doubtful_durations(tasks, moment),
            count_lag_seconds=sample.queued_lag_seconds,
            keeps_order=sample.keeps_order,
            running=running,
            running_draining=moment.running.draining.get(self.name, 0),
            mix=mix_of(self.name, sample.queued_names, moment.durations) if sample.queued_names else (),
            started_at=self._started_at,
            just_taken=sample.held_lately * sample.shows_messages,
            at_risk=sample.at_risk,
            estimated=sample.estimated,
            flow=flow,
            finish_rate=finish_rate,
            mean_wait_seconds=mean_wait,
            oldest_wait_seconds=oldest,
            stalled_seconds=stalled,
            needs_holder=sample.needs_holder,
            doubt=sample.doubt or doubt,
            warning=sample.warning,
        )

    def add_row(self, row: Row, at: float, names: TaskNames, sightings: Mapping[str, Sighting]) -> None:
        """Take in the tasks of one name that a worker has started and ended."""
        if not (waits := self.waits):
            return
        _, name, started, starts, outcomes, seconds, durations = row
        period = self.period
        if not (figures := period.names.get(name)):
            figures = period.names.setdefault(
                names.admit(self.name, name[:MAX_NAME_LENGTH], at), NameFigures()
            )
        figures.started += started
        add_counts(figures.outcomes, outcomes)
        if durations:
            figures.seconds += seconds
            add_counts(figures.durations, durations)
        else:
            figures.cut_off_seconds += seconds
        size = started / (len(starts) or 1)
        for start in starts:
            wait, is_estimate = waits.wait_of(start, at - start[0], sightings.get(start[2]))
            if self._late_count:
                self._late_count.note_starts(at - start[0], wait, size)
            bucket = wait_bucket(wait)
            figures.waits[bucket] = figures.waits.get(bucket, 0) + size
            if self._is_timed:
                period.waits[bucket] = period.waits.get(bucket, 0) + size
                period.estimated += size * is_estimate

    def add_usage(self, row: UsageRow) -> None:
        """Take in what the tasks of a row that has just been added used."""
        _, name, runs, cpu_seconds, peak_bytes, growth_bytes = row
        if figures := self.period.names.get(name) or self.period.names.get(OTHER):
            figures.add_usage(runs, cpu_seconds, peak_bytes, growth_bytes)

    def seal(self, names: TaskNames, following: Period) -> Period:
        """End the slice that is being filled, and return it."""
        period, self.period = self.period, following
        for name, figures in period.names.items():
            if figures.durations:
                add_counts(period.durations, figures.durations)
                tasks = sum(figures.durations.values())
                longest = seconds_of(max(figures.durations))
                names.add_durations(
                    self.name,
                    name,
                    Durations(tasks, figures.seconds / (tasks or 1), longest, figures.peak_bytes),
                )
        return period

    def _has_doubtful_durations(self, tasks: Tasks, moment: Moment) -> bool:
        """Whether a quiet queue's new backlog has yet to move, on workers that do not tell whose tasks run.

        Such a queue has had a share of those workers' tasks, so its durations may be another queue's.
        """
        now = moment.now
        if tasks.waiting >= 1:
            self._backlog_at = now if now - self._waited_at > RATE_WINDOW_SECONDS else self._backlog_at
            self._waited_at = now
        is_new = now - self._backlog_at <= moment.lag_seconds
        is_unmoved = tasks.waiting >= 1 and self._started_at < self._backlog_at
        is_guessed = self.name in moment.running.guessed
        self._is_doubtful = is_guessed and (is_new or (self._is_doubtful and is_unmoved))
        return self._is_doubtful

    def _measure_waits(
        self,
        sample: QueueSample,
        tasks: Tasks,
        flow: Flow,
        groups: Sequence[Group],
        moment: Moment,
        *,
        is_counted: bool,
    ) -> tuple[float | None, float]:
        """Add a sample to the slice. Returns the oldest due task's age, and how long none has started."""
        now = moment.now
        period = self.period
        is_trusted = moment.is_warm and not sample.doubt
        if not all(each.setup.times_starts or each.setup.state is State.STARTING for each in groups):
            self._untimed_at = now
        self._is_timed = now - self._untimed_at >= _UNTIMED_SECONDS
        if not (waits := self.waits):
            return None, 0
        arrived, starts = waits.update(
            sample, tasks, flow, now, is_trusted=is_trusted, is_timed=self._is_timed
        )
        if not is_trusted:
            return None, 0
        is_measured = is_counted or self._is_timed
        period.seconds += moment.observed_seconds
        period.unmeasured += moment.observed_seconds * (not is_measured)
        period.arrivals[0] += arrived
        period.estimated += sample.guessed_starts
        for since, at, size in starts if is_measured else ():
            add_counts(period.waits, {wait_bucket(at - since): size})
            period.estimated += size
        held = [now - each.due_since.get(self.name, now) for each in groups] if tasks.due else []
        oldest = max([waits.oldest_seconds, *held])
        period.oldest_seconds = max(period.oldest_seconds, oldest)
        return oldest, waits.stalled_seconds
