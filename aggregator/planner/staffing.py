"""How many slots tasks need: a steady stream by square-root staffing, and a batch by its deadline."""

import math
from bisect import bisect_left
from functools import lru_cache
from statistics import NormalDist

from aggregator.planner.correction import AIM
from aggregator.planner.inputs import Estimates

DEVIATIONS = 2.0
"""Standard deviations of a count of tasks that cover all but the few percent that may be late."""
FIRST_ROUND = 0.7
"""The head start of free slots on a batch, in task durations, since each starts its first task at once."""
_HELD_MISSES = 2 * AIM
"""The share of late tasks to plan for when the HPA keeps five minutes' highest plan, and so leaves fewer."""
_MOST_UNEVEN = 0.7
"""How far from strict turns pods take their tasks, at most, from 0 to 1.

Celery polls afresh each second, which shuffles the turns of pods that take under a task a second.
"""
_SCATTERING = 0.75
"""How soon uneven durations undo the smoothing of turns. It approximates the peakedness of such a stream."""
_NORMAL = NormalDist()


def slots_for_load(busy_slots: float, known: Estimates, patience: float, overtakes: float = 0) -> int:
    """The slots for tasks that keep so many busy and may wait for `patience` durations.

    In that time a task `overtakes` so many of other queues, and each is a chance of a slot.
    """
    # Rounded, so that a steady load finds its answer in the cache.
    busy_slots, patience = float(f"{busy_slots:.3g}"), float(f"{patience:.3g}")
    own_slots = known.slots_per_pod * known.prefetching
    unevenness = round(_MOST_UNEVEN * math.exp(-known.slots_per_pod / known.task_seconds), 1)
    misses = (_HELD_MISSES if known.hpa_holds else AIM) * math.exp(round(min(overtakes, 5), 1))
    return _fewest_slots(busy_slots, patience, round(known.variability, 1), own_slots, unevenness, misses)


@lru_cache(4096)
def _fewest_slots(
    busy_slots: float, patience: float, variability: float, own_slots: int, unevenness: float, misses: float
) -> int:
    """The fewest slots with which at most `misses` of the tasks are late.

    Pods that prefetch are handed tasks in turn, busy or not, so each is a small queue with its `own_slots`.
    Otherwise that is 0: all slots serve one queue, and share their slack. `variability` is the squared
    coefficient of variation of a duration. `unevenness` is 0 for strict turns, and 1 for turns at random.
    """
    unit = own_slots or 1

    def suffice(units: int) -> bool:
        queues = units if own_slots else 1
        slack, load = (units * unit - busy_slots) / queues, busy_slots / queues
        # Taking turns evens out each pod's arrivals, and even durations keep them so.
        roughness = unevenness + (1 - unevenness) / queues
        peakedness = 1 + (roughness - 1) / (1 + _SCATTERING * math.sqrt(variability))
        margin = slack / math.sqrt(peakedness * load)
        # Halfin and Whitt's chance of waiting at all, times Kingman's exponential tail.
        waits = _NORMAL.pdf(margin) / (_NORMAL.pdf(margin) + margin * _NORMAL.cdf(margin))
        return slack > 0 and waits * math.exp(-2 * slack * patience / (roughness + variability)) <= misses

    if busy_slots <= 1e-9:
        return 0
    # The answer is seldom far above the slots that are kept busy, so the search starts there.
    too_few, step = int(busy_slots / unit), 1
    while not suffice(too_few + step):
        too_few, step = too_few + step, 2 * step
    candidates = range(too_few + 1, too_few + step)
    return unit * (candidates.start + bisect_left(candidates, True, key=suffice))


def slots_for_batch(tasks: float, patience: float) -> float:
    """The free slots that start all of so many tasks within `patience` durations."""
    return min(tasks, tasks / (FIRST_ROUND + patience))
