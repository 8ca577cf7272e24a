"""How many slots to hold between bursts that come at no set time.

A burst that is over before a new pod is ready can be met only by pods that are already there. So the
remembered arrivals are replayed against a fleet that reacts as late as the real one, to find the fewest
standing slots with which the target would have been met.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from operator import mul
from statistics import fmean, median, pstdev
from typing import NamedTuple

from aggregator.planner.arrivals import BUCKET_SECONDS
from aggregator.planner.bursts import LONGEST_SECONDS, Burst
from aggregator.planner.correction import AIM
from aggregator.planner.staffing import FIRST_ROUND

LONGER_MEMORY = 2
"""Bursts that keep coming are remembered for this many times the usual memory."""
_PATTERN, _SAMPLE = 3, 6
"""The bursts that show that more will come, and the bursts that show how large they get."""
_GAPS = 3
"""Bursts have stopped after this many of their longest gaps. By chance, one in ten is later than that."""
_INSURANCE, _INSURED_SECONDS = 4.0, 150.0
"""For a burst that has come only once, hold at most this many times the mean load, and for this long."""
_REACTION_BUCKETS = 12
"""A fleet that only reacts follows the arrival rate over a minute."""
_REACTION_MARGIN = 1.3
"""Such a fleet has about this many slots for each that the rate keeps busy."""


def still_coming(bursts: Sequence[Burst], now: float, memory_seconds: float) -> Sequence[Burst]:
    """The latest of these bursts, if more like them are to be expected."""
    gaps = [later.at - each.until for each, later in pairwise(bursts)]
    in_a_row = 1 + sum(accumulate((each < LONGER_MEMORY * memory_seconds for each in reversed(gaps)), mul))
    count = sum(now - each.until < memory_seconds for each in bursts)
    count = max(count, min(in_a_row, _SAMPLE)) if in_a_row >= _PATTERN else count
    patience = max(_INSURED_SECONDS, _GAPS * max(gaps[len(bursts) - count :], default=0))
    return bursts[-count:] if count and now - bursts[-1].until <= patience else ()


class BurstHistory(NamedTuple):
    """Some bursts, and the arrivals in and between them."""

    bursts: Sequence[Burst]
    counts: Sequence[float]
    """The arrivals in each bucket, until `now`."""
    now: float
    task_seconds: float
    usual_seconds: float
    """The duration of a task between the bursts."""

    def standing_rate(self, lead_seconds: float, wait_seconds: float, *, by_time: bool = False) -> float:
        """The least capacity to hold between the bursts, in their tasks a second.

        With `by_time` it is for another queue, whose tasks come evenly and are late while this one is behind.
        """
        replayed = [each for each in self.bursts if self._bucket_of(each.until) >= 0]
        largest = max(replayed or self.bursts, key=lambda each: each.tasks)
        sizes = sorted(each.tasks for each in self.bursts)
        second, work = max(sizes[:-1], default=0), self._work()
        slots = self._fewest_slots(work, lead_seconds, wait_seconds, by_time=by_time)
        # The largest may be a lone one, so what it needs beyond the others is only insured against.
        uninsured = max(0, largest.tasks - second) * (self.now - largest.until > LONGEST_SECONDS)
        insurance = _INSURANCE * (sum(work) - uninsured) / len(work) * self.task_seconds / BUCKET_SECONDS
        if slots > insurance and second < largest.tasks:
            work = self._shrunk(work, largest, second / largest.tasks)
            slots = max(insurance, self._fewest_slots(work, lead_seconds, wait_seconds, by_time=by_time))
        # The chance that the next burst is the largest yet, times how much their sizes vary.
        margin = pstdev(sizes) / fmean(sizes) / (len(sizes) + 1)
        return slots * (1 + margin) / self.task_seconds

    def _fewest_slots(
        self, work: Sequence[float], lead_seconds: float, wait_seconds: float, *, by_time: bool
    ) -> float:
        """The fewest standing slots with which this work would have met a target."""
        lead, length = math.ceil(lead_seconds / BUCKET_SECONDS), self.task_seconds / BUCKET_SECONDS
        judged = [1.0] * len(self.counts) if by_time else self.counts
        episode, reactive = lead + _REACTION_BUCKETS, _reactive_capacities(work, lead)
        # The search steps by the share of a slot that one task takes within the target. Stepping by whole
        # slots would round up twice: here, and again when the margin is added.
        part = min(1, self.task_seconds / wait_seconds)

        def suffice(parts: int) -> bool:
            capacities = [max(parts * part / length, each) for each in reactive]
            shares = _replay(work, capacities, length, wait_seconds / BUCKET_SECONDS, episode)
            return sum(map(mul, judged, shares)) <= AIM * sum(judged)

        candidates = range(math.ceil(max(work) * length / part))
        return 0 if suffice(0) else part * bisect_left(candidates, True, key=suffice)

    def _work(self) -> list[float]:
        """Each bucket's arrivals, as the number of a burst's tasks that would take as long."""
        usual, share = median(self.counts), self.usual_seconds / self.task_seconds
        in_bursts = set(chain(*map(self._span, self.bursts)))
        return [
            count - (1 - share) * (min(count, usual) if at in in_bursts else count)
            for at, count in enumerate(self.counts)
        ]

    def _shrunk(self, work: Sequence[float], burst: Burst, share: float) -> list[float]:
        """The same work, had one burst brought only this share of its tasks."""
        span, usual = self._span(burst), median(work)
        return [
            min(each, usual + (each - usual) * share) if at in span else each for at, each in enumerate(work)
        ]

    def _span(self, burst: Burst) -> range:
        """The buckets of a burst, with one more on each side."""
        return range(self._bucket_of(burst.at) - 1, self._bucket_of(burst.until) + 2)

    def _bucket_of(self, at: float) -> int:
        return len(self.counts) - 1 - round((self.now - at) / BUCKET_SECONDS)


def _reactive_capacities(counts: Sequence[float], lead: int) -> list[float]:
    """What a fleet that only followed the arrival rate would have offered in each bucket."""
    totals, window = [0.0, *accumulate(counts)], min(_REACTION_BUCKETS, len(counts))
    # Of the time before the first bucket we know nothing, and take the fleet to have been right for it.
    ends = (max(window, at - lead) for at in range(len(counts)))
    ordered = [_REACTION_MARGIN * (totals[end] - totals[end - window]) / window for end in ends]
    return [max(ordered[max(0, at - window) : at + 1]) for at in range(len(counts))]


def _replay(
    counts: Sequence[float], capacities: Sequence[float], length: float, patience: float, episode: int
) -> list[float]:
    """The share of each bucket's arrivals that would have waited too long. Times are in buckets.

    `tasks` has those that run and those that wait. Each slot holds one, and then starts more in time.
    """
    tasks = 0.0
    overdue_for = 0
    late = []
    reach = max(length, FIRST_ROUND * length + patience)
    for arrived, capacity in zip(counts, capacities, strict=True):
        ended = min(capacity, (tasks + arrived / 2) / length)
        before, tasks = tasks, max(0.0, tasks + arrived - ended)
        excess = tasks - capacity * reach
        if excess <= 0:
            late.append(0.0)
            overdue_for = 0
            continue
        late.append(min(1.0, excess / (tasks - before)) if tasks > before else 1.0)
        overdue_for += 1
        if overdue_for >= episode:  # By now the pods ordered for the backlog itself have cleared it.
            tasks, overdue_for = 0.0, 0
    return late
