"""Measures every queue's waits, arrivals and tasks, in slices of a few seconds for the history to add up.

Every replica measures, so that one which takes over the lease has the slices that the last did not store.
"""

import heapq
import math
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from aggregator.brokers.samples import QueueSample
from aggregator.brokers.sightings import Sighting
from aggregator.model.history import RecentWaits
from aggregator.model.pod import SeenPod
from aggregator.model.queue import Durations, Queue
from aggregator.model.worker import Worker
from aggregator.queues.names import MAX_NAMES, TaskNames
from aggregator.queues.periods import NameFigures, Period
from aggregator.queues.rates import is_uncounted
from aggregator.queues.waits import QueueWaits, wait_bucket
from aggregator.runtime.malformed import MalformedInput
from heartbeat.activity import ROWS, Row
from heartbeat.histogram import add_counts, seconds_of
from heartbeat.models import State
from heartbeat.readings import MAX_NAME_LENGTH

SLICE_SECONDS = 5
"""Longer slices would be cheaper to store, but the measured wait and the loss in a crash lag by one."""
MAX_METERED_QUEUES = 500
"""Queues with a measured wait and a history. Those that triggers name come first."""
_SLICES_KEPT = 6
"""Enough for a change of lease holder, or a short outage of Redis."""
_UNTAPPED_SECONDS = 10.0
"""Waits stay estimates for this long after the last untapped worker, whose starts are matched late."""
_MEAN_TASKS = 100
"""A name's mean duration is over about this many of its latest tasks."""
_LONGEST_SAMPLE_SECONDS = 5.0
"""A longer time between two samples was not observed."""


class Sample(NamedTuple):
    """One sample of the fleet and the broker."""

    now: float
    """When the broker was read."""
    pods_read_at: float
    is_warm: bool
    queues: Mapping[str, Queue]
    samples: Mapping[str, QueueSample]
    sightings: Mapping[str, Sighting]
    pods: Sequence[SeenPod]
    workers: Sequence[Worker]
    heard: Sequence[Row]
    """The tasks that workers with no tap have told of by themselves, as of `now`."""


class Meter:
    """Fills one slice for each queue, and seals them all every SLICE_SECONDS."""

    def __init__(self, malformed: MalformedInput) -> None:
        self.sealed: deque[Mapping[str, Period]] = deque(maxlen=_SLICES_KEPT)
        """The latest slices, oldest first. Nothing changes them any more."""
        self.backlogs: Mapping[str, tuple[tuple[float, float], ...]] = {}
        self.durations: dict[tuple[str, str], Durations] = {}
        """By queue and name, since this replica started."""
        self._malformed = malformed
        self._names = TaskNames()
        self._waits: dict[str, QueueWaits] = {}
        self._open: dict[str, Period] = {}
        self._untapped_at: dict[str, float] = {}
        self._last_batches: dict[str, int] = {}
        self._began_at = self._updated_at = math.inf
        self._start = 0

    def update(
        self, seen: Sample, named: Collection[str], recent: Mapping[str, RecentWaits]
    ) -> dict[str, Queue]:
        """Take in one sample. Returns its queues, with the age of each one's oldest task."""
        now, queues = seen.now, dict(seen.queues)
        seconds = now - self._updated_at if 0 < now - self._updated_at < _LONGEST_SAMPLE_SECONDS else 0
        self._began_at, self._updated_at = min(self._began_at, now), now
        start = int(seen.pods_read_at // SLICE_SECONDS * SLICE_SECONDS)
        if not 0 <= start - self._start <= SLICE_SECONDS:
            self._seal(start, now)
        names = heapq.nsmallest(MAX_METERED_QUEUES, queues, key=lambda name: (name not in named, name))
        self._waits = {name: self._waits.get(name) or QueueWaits(now, recent.get(name)) for name in names}
        uncounted, held_longest = self._follow_workers(seen.workers, now)
        for name, waits in self._waits.items():
            queue, period = queues[name], self._period(name)
            is_trusted, is_tapped = seen.is_warm and not queue.unread, name not in self._untapped_at
            arrived, starts = waits.update(
                seen.samples[name], queue, now, is_trusted=is_trusted, is_tapped=is_tapped
            )
            if is_trusted:
                period.seconds += seconds
                period.unmeasured += seconds * (name in uncounted)
                period.arrivals[0] += arrived
                for since, at, size in starts if name not in uncounted else ():
                    bucket = wait_bucket(at - since)
                    period.waits[bucket] = period.waits.get(bucket, 0) + size
                    period.estimated += size
                oldest = max(waits.oldest_seconds, held_longest.get(name, 0) if queue.tasks.due else 0)
                period.oldest_seconds = max(period.oldest_seconds, oldest)
                queues[name] = replace(
                    queue, oldest_wait_seconds=oldest, stalled_seconds=waits.stalled_seconds
                )
        self._add_rows(seen.heard, now, seen.sightings)
        self._add_batches(seen.pods, seen.sightings)
        if start != self._start:
            self._seal(start, now)
        return queues

    def _period(self, queue: str) -> Period:
        if queue not in self._open:
            self._open[queue] = Period(self._start, self._start + SLICE_SECONDS, arrivals={0: 0})
        return self._open[queue]

    def _seal(self, start: int, now: float) -> None:
        self.backlogs = {name: waits.backlog for name, waits in self._waits.items()}
        if self._open:
            self.sealed.append(self._open)
        self._open, self._start = {}, start
        self._names.expire(now)

    def _follow_workers(self, workers: Sequence[Worker], now: float) -> tuple[set[str], dict[str, float]]:
        """Note the queues that have untapped workers.

        Returns those whose starts cannot be counted, and the longest that a tap has held a due task of each.
        """
        untapped, uncounted, held_longest = set[frozenset[str]](), set[str](), dict[str, float]()
        for worker in workers:
            if worker.tallies is not None and worker.pod and worker.pod.heartbeat.activity is not None:
                for queue, tally in worker.tallies.items():
                    if tally.oldest_seconds > held_longest.get(queue, 0):
                        held_longest[queue] = tally.oldest_seconds
            elif worker.state is not State.STARTING and not worker.traits.has_exact_waits:
                untapped.add(worker.queues)
                if is_uncounted(worker):
                    uncounted.update(worker.queues)
        recent = {name: at for name, at in self._untapped_at.items() if now - at < _UNTAPPED_SECONDS}
        self._untapped_at = recent | {queue: now for queues in untapped for queue in queues}
        return uncounted, held_longest

    def _add_batches(self, pods: Sequence[SeenPod], sightings: Mapping[str, Sighting]) -> None:
        """Add each new batch to the slice in which its heartbeat reached Redis, as every replica does."""
        last, self._last_batches = self._last_batches, {}
        for pod in pods:
            if not (batches := pod.heartbeat.activity):
                continue
            before = last.get(pod.id, 0)
            latest = self._last_batches[pod.id] = (
                batches[-1][0] if pod.at < self._start + SLICE_SECONDS else before
            )
            for number, age_seconds, text in batches if before < latest else ():
                # Those from before our start are in the history, if anyone was there to store them.
                if number > before and pod.at - age_seconds >= self._began_at:
                    try:
                        self._add_rows(ROWS.decode(text), pod.at - age_seconds, sightings)
                    except ValueError:
                        self._malformed.note("heartbeat", f"from {pod.id!r}, in its tasks' activity")

    def _add_rows(self, rows: Iterable[Row], at: float, sightings: Mapping[str, Sighting]) -> None:
        for queue, name, started, starts, outcomes, seconds, durations in rows:
            if not (waits := self._waits.get(queue)):
                continue
            period = self._open[queue]
            if not (figures := period.names.get(name)):
                figures = period.names.setdefault(
                    self._names.admit(queue, name[:MAX_NAME_LENGTH], at), NameFigures()
                )
            add_counts(figures.outcomes, outcomes)
            if durations:
                figures.seconds += seconds
                add_counts(figures.durations, durations)
                add_counts(period.durations, durations)
                self._note_durations(
                    (queue, name), sum(durations.values()), seconds, seconds_of(max(durations))
                )
            figures.started += started
            is_tapped, size = queue not in self._untapped_at, started / (len(starts) or 1)
            for start in starts:
                wait, is_estimate = waits.wait_of(start, at - start[0], sightings.get(start[2]))
                bucket = wait_bucket(wait)
                figures.waits[bucket] = figures.waits.get(bucket, 0) + size
                if is_tapped:
                    period.waits[bucket] = period.waits.get(bucket, 0) + size
                    period.estimated += size * is_estimate

    def _note_durations(self, names: tuple[str, str], tasks: float, seconds: float, longest: float) -> None:
        """Past the limit, the name that has been quiet the longest is forgotten."""
        before = self.durations.pop(names, None) or Durations(0, 0, 0)
        weight = min(before.tasks, _MEAN_TASKS)
        mean = (weight * before.mean_seconds + seconds) / (weight + tasks or 1)
        self.durations[names] = Durations(before.tasks + tasks, mean, max(longest, before.longest_seconds))
        if len(self.durations) > MAX_NAMES:
            del self.durations[next(iter(self.durations))]
