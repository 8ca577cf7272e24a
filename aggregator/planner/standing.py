"""How much capacity to hold between bursts that come at no set time.

A burst that is over before a new pod is ready can be met only by pods that are already there. So the
remembered arrivals are replayed against a fleet that reacts as late as the real one, to find the least
standing capacity with which the target would have been met.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, groupby
from operator import mul, sub

from aggregator.planner.arrivals import BUCKET_SECONDS

MISSES = 0.01
"""The share of remembered tasks that may have been late. It is under 5%, as the next burst may be larger."""
INSURANCE, INSURED_SECONDS = 4.0, 150.0
"""For a burst that has come only once, hold at most this many times the mean load, and for this long."""
LEAST_SILENCE_SECONDS = 90.0
"""A shorter silence is taken for a pause in the traffic, and not its end."""
_OVERLAP = 1.5
"""Tasks that arrive within this many mean durations of each other may well run at the same time."""
_REACTION_BUCKETS = 12
"""A fleet that only reacts follows the arrival rate over a minute."""
_REACTION_MARGIN = 1.3
"""Such a fleet has about this many slots for each that the rate keeps busy."""
_STEPS = 64
"""How many standing capacities to choose among, which finds the least to within a few percent."""


def standing_rate(
    counts: Sequence[float], bursts: int, lead_seconds: float, wait_seconds: float, *, by_time: bool = False
) -> float:
    """The least capacity to hold between so many bursts, in tasks a second.

    With `by_time` it is for another queue, whose tasks come evenly and are late while this one is behind.
    """
    if not (bursts and _more_expected(counts)):
        return 0.0
    lead = math.ceil(lead_seconds / BUCKET_SECONDS)
    episode = lead + _REACTION_BUCKETS
    reactive = _reactive_capacities(counts, lead)
    candidates = [max(counts) * (step / _STEPS) ** 2 for step in range(_STEPS + 1)]
    judged = [1.0] * len(counts) if by_time else counts
    allowed = MISSES * sum(judged)

    @cache
    def late(standing: float) -> tuple[float, float]:
        """The tasks that this standing capacity would have left late: in all, and in the worst episode."""
        capacities = [max(standing, each) for each in reactive]
        shares = _replay(counts, capacities, wait_seconds / BUCKET_SECONDS, episode)
        sums = [0.0, *accumulate(map(mul, judged, shares))]
        return sums[-1], max(map(sub, sums[episode:], sums), default=sums[-1])

    if late(0)[0] <= allowed:
        return 0.0

    for_all = bisect_left(candidates, True, hi=_STEPS, key=lambda each: late(each)[0] <= allowed)
    for_repeats = bisect_left(
        candidates, True, hi=_STEPS, key=lambda each: late(each)[0] - late(each)[1] <= allowed
    )
    insurance = min(candidates[for_all], INSURANCE * sum(counts) / len(counts))
    return max(candidates[for_repeats] * (bursts > 1), insurance) / BUCKET_SECONDS


def standing_slots(counts: Sequence[float], *, rate: float, task_seconds: float) -> float:
    """The slots for a standing rate. A burst that is shorter than its tasks needs only one for each task."""
    if not rate or (slots := rate * task_seconds) <= max(counts):
        return rate * task_seconds
    window = min(math.ceil(_OVERLAP * task_seconds / BUCKET_SECONDS) + 1, len(counts))
    totals = [0.0, *accumulate(counts)]
    return min(slots, max(map(sub, totals[window:], totals)))


def _reactive_capacities(counts: Sequence[float], lead: int) -> list[float]:
    """What a fleet that only followed the arrival rate would have offered in each bucket."""
    totals, window = [0.0, *accumulate(counts)], min(_REACTION_BUCKETS, len(counts))
    # Of the time before the first bucket we know nothing, and take the fleet to have been right for it.
    ends = (max(window, at - lead) for at in range(len(counts)))
    ordered = [_REACTION_MARGIN * (totals[end] - totals[end - window]) / window for end in ends]
    return [max(ordered[max(0, at - window) : at + 1]) for at in range(len(counts))]


def _more_expected(counts: Sequence[float]) -> bool:
    """Whether the present silence is no longer than twice the longest one that traffic came back from."""
    silences = [len(list(run)) if silent else 0 for silent, run in groupby(count == 0 for count in counts)]
    longest = max(silences[1:-1], default=0) * BUCKET_SECONDS
    return silences[-1] * BUCKET_SECONDS <= max(2 * longest, LEAST_SILENCE_SECONDS)


def _replay(
    counts: Sequence[float], capacities: Sequence[float], patience: float, episode: int
) -> list[float]:
    """The share of each bucket's arrivals that would have waited too long."""
    backlog, overdue_for, late = 0.0, 0, []
    for arrived, capacity in zip(counts, capacities, strict=True):
        before, backlog = backlog, max(0.0, backlog + arrived - capacity)
        excess = backlog - capacity * patience
        if excess <= 0:
            late.append(0.0)
            overdue_for = 0
            continue
        late.append(min(1.0, excess / (backlog - before)) if backlog > before else 1.0)
        overdue_for += 1
        if overdue_for >= episode:  # By now the pods ordered for the backlog itself have cleared it.
            backlog, overdue_for = 0.0, 0
    return late
