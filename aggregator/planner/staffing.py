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


def share_late(
    slots: float, busy_slots: float, *, pods: int, patience: float, variability: float, unevenness: float
) -> float:
    """The share of tasks that wait longer than `patience` task durations, when `pods` take them in turn.

    `variability` is the squared coefficient of variation of a task's duration. `unevenness` is 0 for strict
    turns, and 1 for turns at random.
    """
    slack, load = (slots - busy_slots) / pods, busy_slots / pods
    if slack <= 0:
        return 1.0
    # Taking turns evens out each pod's arrivals, and even durations keep them so.
    roughness = unevenness + (1 - unevenness) / pods
    peakedness = 1 + (roughness - 1) / (1 + _SCATTERING * math.sqrt(variability))
    margin = slack / math.sqrt(peakedness * load)
    # Halfin and Whitt's chance of waiting at all, times Kingman's exponential tail.
    waits = _NORMAL.pdf(margin) / (_NORMAL.pdf(margin) + margin * _NORMAL.cdf(margin))
    return waits * math.exp(-2 * slack * patience / (roughness + variability))


@lru_cache(4096)
def pods_for(
    busy_slots: float,
    *,
    slots_per_pod: int,
    patience: float,
    variability: float,
    prefetching: bool,
    misses: float,
    unevenness: float,
) -> int:
    """The fewest pods with which at most `misses` of the tasks are late.

    Workers that prefetch are handed tasks in turn, busy or not, so each pod is a small queue of its own
    and needs slack of its own. Without prefetch all slots serve one queue, and share their slack.
    """

    def suffices(pods: int) -> bool:
        queues = pods if prefetching else 1
        late = share_late(
            pods * slots_per_pod,
            busy_slots,
            pods=queues,
            patience=patience,
            variability=variability,
            unevenness=unevenness,
        )
        return late <= misses and pods * slots_per_pod > busy_slots

    if busy_slots <= 1e-9:
        return 0
    # The answer is seldom far above the pods that are kept busy, so the search starts there.
    too_few, step = int(busy_slots / slots_per_pod), 1
    while not suffices(too_few + step):
        too_few, step = too_few + step, 2 * step
    candidates = range(too_few + 1, too_few + step)
    return candidates.start + bisect_left(candidates, True, key=suffices)


def slots_for_load(busy_slots: float, known: Estimates, patience: float, overtakes: float = 0) -> int:
    """The slots for tasks that keep so many busy and may wait for `patience` durations.

    In that time a task `overtakes` so many of other queues, and each is a chance of a slot.
    """
    # Rounded, so that a steady load finds its answer in the cache.
    busy_slots, patience = (float(f"{each:.3g}") for each in (busy_slots, patience))
    # Pods matter only where each prefetches. Otherwise the rest of the last one is left for other work.
    slots_per_pod = known.slots_per_pod if known.prefetching else 1
    return slots_per_pod * pods_for(
        busy_slots,
        slots_per_pod=slots_per_pod,
        patience=patience,
        variability=round(known.variability, 1),
        prefetching=known.prefetching,
        unevenness=round(_MOST_UNEVEN * math.exp(-known.slots_per_pod / known.task_seconds), 1),
        misses=(_HELD_MISSES if known.hpa_holds else AIM) * math.exp(round(min(overtakes, 5), 1)),
    )


def slots_for_batch(tasks: float, patience: float) -> float:
    """The free slots that start all of so many tasks within `patience` durations."""
    return min(tasks, tasks / (FIRST_ROUND + patience))
