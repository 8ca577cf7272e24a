"""Whether a pool kept its wait target over some time, and what that cost."""

import math
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from heapq import nlargest
from itertools import groupby, takewhile
from typing import NamedTuple

from aggregator.history.store import queue_series
from aggregator.model.history import WAIT_SHARE, Cause
from aggregator.model.snapshot import Snapshot
from aggregator.queues.periods import Period, sum_of
from aggregator.runtime.view_thread import in_view_thread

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
    queue: str | None = None
    """Whose target it was, in a pool with several queues."""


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
    judged_tasks: int = 0
    """Those that `within_target` is a share of: started under a target, or overdue and yet to start."""
    late_tasks: int = 0
    shared_out: bool = False
    """Its workers have had no tap, so its tasks are divided among its several queues by estimate."""
    by_queue: Mapping[str, "Attainment"] = field(default_factory=dict)
    """Of a pool with several queues: each that has had a target."""


async def read_attainment(
    series: str,
    queues: Mapping[str, float],
    snapshot: Snapshot,
    read: Callable[[str], Awaitable[Sequence[Period]]],
) -> Attainment:
    """Sum up the history of a pool or a queue. A pool has kept its promise only if each of its queues has.

    `queues` has until when each was the pool's, which is infinite for those that still are.
    """

    async def sum_up(series: str, names: Iterable[str], until: float = math.inf) -> Attainment:
        present = [name for name in names if queues[name] == math.inf and name in snapshot.queues]
        due = sum(snapshot.queues[name].tasks.due for name in present)
        periods = list(takewhile(lambda each: each.start < until, await read(series)))
        overdue = sum(overdue_tasks(snapshot, name) for name in present)
        return await in_view_thread(
            partial(attainment, periods, overdue=overdue, due=due, has_several_queues=len(queues) > 1)
        )

    whole = await sum_up(series, queues)
    if len(queues) < 2 or not whole.target_wait_seconds:
        return whole
    apart = {name: await sum_up(queue_series(name), [name], until) for name, until in queues.items()}
    return by_queue(whole, apart)


def by_queue(pool: Attainment, queues: Mapping[str, Attainment]) -> Attainment:
    """A pool's attainment with each queue judged apart, so that a busy one hides no other's misses."""
    judged = {name: each for name, each in queues.items() if each.target_wait_seconds}
    misses = (miss._replace(queue=name) for name, each in judged.items() for miss in each.worst_periods)
    return replace(
        pool,
        met=False if any(each.met is False for each in judged.values()) else pool.met,
        worst_periods=nlargest(_WORST_SHOWN, misses, key=_badness),
        by_queue=judged,
    )


def attainment(
    periods: Sequence[Period], *, overdue: float, due: float = 0, has_several_queues: bool = False
) -> Attainment:
    """Sum up a pool's periods. Of the `due` tasks, yet to start, the `overdue` ones count as late."""
    whole = sum_of(periods)
    judged, late = whole.judged + overdue, whole.late + overdue
    share = 1 - late / judged if judged else None
    met = None if share is None else share >= WAIT_SHARE
    # A stalled backlog that is purged, or expires, never starts, and so is never judged.
    has_stalled = any(_is_missed(each) for each in periods if not each.judged)
    unstarted = has_stalled * max(0, sum(whole.arrivals.values()) - sum(whole.waits.values()) - due)
    is_in_doubt = late + unstarted > (1 - WAIT_SHARE) * (judged + unstarted) and unstarted > 0
    return Attainment(
        observed_hours=round(whole.seconds / 3600, 4),
        target_wait_seconds=whole.target_seconds,
        tasks=round(sum(whole.waits.values())),
        within_target=share and round(share, 4),
        p95_wait_seconds=whole.p95,
        # Tasks whose waits could not be measured may have been late.
        met=None if met and (is_in_doubt or whole.unmeasured > (1 - WAIT_SHARE) * whole.seconds) else met,
        estimated=bool(whole.estimated or whole.unmeasured or overdue),
        worst_periods=worst_misses(periods, _WORST_SHOWN),
        pod_hours=round(whole.pod_seconds / 3600, 4),
        use=round(whole.busy_seconds / whole.slot_seconds, 3) if whole.slot_seconds else None,
        peak_pods=whole.peak_pods,
        fixed_fleet_pod_hours=round(whole.peak_pods * whole.seconds / 3600, 4),
        judged_tasks=round(judged),
        late_tasks=round(late),
        shared_out=has_several_queues
        and any(each.settings and not each.settings.is_tapped for each in periods),
    )


def worst_misses(periods: Sequence[Period], most: int) -> list[Miss]:
    """The stretches in which the target was missed, the worst first."""
    misses = (_miss(sum_of(list(run))) for is_missed, run in groupby(periods, _is_missed) if is_missed)
    return nlargest(most, misses, key=_badness)


def overdue_tasks(snapshot: Snapshot, name: str) -> float:
    """A queue's due tasks that have already waited past its target: all, if it has stalled for that long."""
    queue, target = snapshot.queues[name], snapshot.coverage.target_wait(name) or math.inf
    if queue.stalled_seconds > target:
        return queue.tasks.due
    if not ((recent := snapshot.recent_waits.get(name)) and (queue.oldest_wait_seconds or 0) > target):
        return 0
    return min(queue.tasks.due, sum(count for since, count in recent.backlog if recent.at - since > target))


def _badness(miss: Miss) -> tuple[int, float]:
    return miss.late_tasks, miss.oldest_wait_seconds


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
        period.p95,
        round(period.oldest_seconds, 1),
        period.cause,
    )
