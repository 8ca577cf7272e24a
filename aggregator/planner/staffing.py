"""How many pods a steady stream of tasks needs: square-root staffing, applied to each queue that forms."""

import math
from bisect import bisect_left
from statistics import NormalDist

MAX_PODS = 100_000
"""Bounds the search, far above any real pool."""
_NORMAL = NormalDist()


def share_late(slots: float, busy_slots: float, *, pods: int, patience: float, variability: float) -> float:
    """The share of tasks that wait longer than `patience` task durations, when `pods` take them in turn.

    `variability` is the squared coefficient of variation of a task's duration.
    """
    slack, load = (slots - busy_slots) / pods, busy_slots / pods
    if slack <= 0:
        return 1.0
    # Taking turns evens out each pod's arrivals, and even durations keep them so.
    roughness = 1 / pods
    peakedness = 1 + (roughness - 1) / (1 + 0.75 * math.sqrt(variability))
    margin = slack / math.sqrt(peakedness * load)
    # Halfin and Whitt's chance of waiting at all, times Kingman's exponential tail.
    waits = _NORMAL.pdf(margin) / (_NORMAL.pdf(margin) + margin * _NORMAL.cdf(margin))
    return waits * math.exp(-2 * slack * patience / (roughness + variability))


def pods_for(
    busy_slots: float,
    *,
    slots_per_pod: int,
    patience: float,
    variability: float,
    prefetching: bool,
    misses: float,
) -> int:
    """The fewest pods with which at most `misses` of the tasks are late.

    Workers that prefetch are handed tasks in turn, busy or not, so each pod is a small queue of its own
    and needs slack of its own. Without prefetch all slots serve one queue, and share their slack.
    """

    def suffices(pods: int) -> bool:
        queues = pods if prefetching else 1
        late = share_late(
            pods * slots_per_pod, busy_slots, pods=queues, patience=patience, variability=variability
        )
        return late <= misses

    return bisect_left(range(1, MAX_PODS), True, key=suffices) + 1 if busy_slots > 1e-9 else 0
