"""What ordering gains, or would: the same tasks replayed in both orders, at the rate that the workers kept.

The replay needs no model of the workers. Their slots, prefetch, scaling and other queues all show in
when they were seen to take each second of work.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from operator import attrgetter
from statistics import fmean, median, quantiles
from typing import NamedTuple

from aggregator.model.grouping import grouped
from aggregator.model.ordering import Gain
from aggregator.ordering.fairness import arrange

LEAST_TASKS = 10
"""The fewest tasks from which a gain is estimated. With fewer, it is mostly chance."""


class Stay(NamedTuple):
    """One task's stay in a window."""

    level: str
    kind: str
    """Tasks of one kind get one score, for as long as they wait together."""
    arrival: int
    departure: int
    """With `arrival`, a sequence number that orders the events within one look."""
    seen_at: float
    left_at: float
    expected_seconds: float
    seconds: float

    @property
    def work(self) -> int:
        """Its duration in whole microseconds, so that sums in any order agree."""
        return max(1, round(1e6 * self.seconds))


def estimate_gain(stays: Sequence[Stay], *, overtake_seconds: float) -> Gain | None:
    """Replay these stays in both orders, and compare them. None if there are too few."""
    if len(stays) < LEAST_TASKS or not (work := sum(each.seconds for each in stays)):
        return None
    levels = grouped((stay.level, stay) for stay in _without_drift(stays))
    fifo, ordered = (
        [seconds for level in levels.values() for seconds in _replay(level, patience)]
        for patience in (0, overtake_seconds)
    )
    means = fmean(fifo), fmean(ordered)
    tails = [quantiles(each, n=100, method="inclusive")[-1] for each in (fifo, ordered)]
    error = sum(abs(each.expected_seconds - each.seconds) for each in stays) / work
    figures = (*means, *tails, 1 - means[1] / means[0], tails[1] / tails[0] - 1, error)
    return Gain(len(stays), *(round(each, 3) for each in figures))


def _without_drift(stays: Sequence[Stay]) -> list[Stay]:
    """Give all tasks of a kind one score, since a score that drifts over time must not sort them."""
    scores = grouped((stay.kind, stay.expected_seconds) for stay in stays)
    usual = {kind: median(each) for kind, each in scores.items()}
    return [stay._replace(expected_seconds=usual[stay.kind]) for stay in stays]


def _replay(stays: Sequence[Stay], overtake_seconds: float) -> Iterator[float]:
    rate, arrivals = _WorkRate(stays), deque(sorted(stays, key=attrgetter("arrival")))
    waiting: list[Stay] = []
    now, work = 0.0, 0
    while waiting or arrivals:
        now = max(now, rate.time_after(work), 0 if waiting else arrivals[0].seen_at)
        while arrivals and arrivals[0].seen_at <= now:
            arrived_at = arrivals[0].seen_at
            while arrivals and arrivals[0].seen_at == arrived_at:
                waiting.append(arrivals.popleft())
            if overtake_seconds:
                waiting = arrange(waiting, overdue_until=arrived_at - overtake_seconds)
        task = waiting.pop(0)
        work += task.work
        yield now - task.seen_at + task.seconds


class _WorkRate:
    def __init__(self, stays: Sequence[Stay]) -> None:
        self._stays = sorted(stays, key=attrgetter("departure"))
        self._work_before = list(accumulate((each.work for each in self._stays[:-1]), initial=0))
        # A gap in which nothing was waiting says nothing about the workers.
        self._gaps = {
            index: later.left_at - earlier.left_at
            for index, (earlier, later) in enumerate(pairwise(self._stays))
            if later.seen_at <= earlier.left_at
        }
        self._usual = sum(self._gaps.values()) / max(1, sum(self._stays[index].work for index in self._gaps))

    def time_after(self, work: int) -> float:
        """When the workers, having taken this much work, come for more."""
        index = bisect_right(self._work_before, work) - 1
        stay = self._stays[index]
        rate = self._gaps[index] / stay.work if index in self._gaps else self._usual
        at = stay.left_at + rate * (work - self._work_before[index])
        return min([at, *(following.left_at for following in self._stays[index + 1 : index + 2])])
