"""Whether a pool kept its wait target over some time, and what that cost."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from heapq import nlargest
from itertools import groupby
from typing import NamedTuple

from aggregator.model.history import WAIT_SHARE, Cause
from aggregator.model.snapshot import Snapshot
from aggregator.queues.periods import Period, sum_of
from heartbeat.histogram import percentiles

_WORST_SHOWN = 5
"""Missed stretches to list in a report: enough to see whether they have one cause."""


class Miss(NamedTuple):
    """A stretch of time in which the target was missed."""

    start: int
    until: int
    late_tasks: int
    p95_wait_seconds: float | None
    oldest_wait_seconds: float
    cause: Cause | None


@dataclass(frozen=True, slots=True)
class Attainment:
    """One pool's waits and cost. What is not known is None."""

    observed_hours: float
    target_wait_seconds: float | None
    tasks: int
    within_target: float | None
    """The share of the tasks that started within the target that held at the time."""
    p95_wait_seconds: float | None
    met: bool | None
    estimated: bool
    worst_periods: Sequence[Miss]
    pod_hours: float
    use: float | None
    """The share of the slots' time in which they ran tasks."""
    peak_pods: int
    fixed_fleet_pod_hours: float
    """What the peak number of pods would have taken, had they run all the time."""


def attainment(periods: Sequence[Period], *, overdue: float) -> Attainment:
    """Sum up a pool's periods. The `overdue` tasks are late and have not started, and they count too."""
    whole = sum_of(periods)
    judged, late = whole.judged + overdue, whole.late + overdue
    share = 1 - late / judged if judged else None
    met = None if share is None else share >= WAIT_SHARE
    return Attainment(
        observed_hours=round(whole.seconds / 3600, 4),
        target_wait_seconds=whole.target_seconds,
        tasks=round(sum(whole.waits.values())),
        within_target=share and round(share, 4),
        p95_wait_seconds=_p95(whole),
        # Tasks whose waits could not be measured may have been late.
        met=None if met and whole.unmeasured > (1 - WAIT_SHARE) * whole.seconds else met,
        estimated=bool(whole.estimated or whole.unmeasured or overdue),
        worst_periods=worst_misses(periods, _WORST_SHOWN),
        pod_hours=round(whole.pod_seconds / 3600, 4),
        use=round(whole.busy_seconds / whole.slot_seconds, 3) if whole.slot_seconds else None,
        peak_pods=whole.peak_pods,
        fixed_fleet_pod_hours=round(whole.peak_pods * whole.seconds / 3600, 4),
    )


def worst_misses(periods: Sequence[Period], most: int) -> list[Miss]:
    """The stretches in which the target was missed, the worst first."""
    misses = (_miss(sum_of(list(run))) for is_missed, run in groupby(periods, _is_missed) if is_missed)
    return nlargest(most, misses, key=lambda each: (each.late_tasks, each.oldest_wait_seconds))


def overdue_tasks(snapshot: Snapshot, queues: Iterable[str]) -> float:
    """The due tasks of those queues that have started nothing for longer than their target."""
    stalled = (
        (snapshot.queues[name], snapshot.target_wait(name)) for name in queues if name in snapshot.queues
    )
    return sum(queue.tasks.due for queue, target in stalled if target and queue.stalled_seconds > target)


def _is_missed(period: Period) -> bool:
    """Whether too many of its tasks started late, or none started while one was late."""
    if period.judged:
        return period.late > (1 - WAIT_SHARE) * period.judged
    return period.target_seconds is not None and period.oldest_seconds > period.target_seconds


def _miss(period: Period) -> Miss:
    return Miss(
        period.start,
        period.until,
        round(period.late),
        _p95(period),
        round(period.oldest_seconds, 1),
        period.cause,
    )


def _p95(period: Period) -> float | None:
    return percentiles(period.waits, [WAIT_SHARE])[0] if period.waits else None
