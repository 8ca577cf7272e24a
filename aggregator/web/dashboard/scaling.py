"""Why a queue or a pool has the pods that it has, what comes next, and what has happened."""

from collections.abc import Sequence
from itertools import chain

from aggregator.history.attainment import Attainment, worst_misses
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import Trigger
from aggregator.queues.periods import Period
from aggregator.scaling.sizing import NO_TRIGGER, Size, pods_in, queue_size, rank, trigger_size
from aggregator.web.dashboard.promise import present_wait
from aggregator.web.subjects import Subject
from aggregator.web.views import Json, attainment_view, queue_view

_MOST_MISSES = 100


def present_view(subject: Subject, snapshot: Snapshot) -> Json:
    """A queue's or pool's size, the reason for it and its forecast, in this snapshot."""
    pool, reworded = subject.pool, snapshot.kind.reworded
    triggers = [
        each
        for queue in subject.queues
        for each in snapshot.coverage.triggers_on(queue)
        if pool is None or each.pool in (None, pool)
    ]
    size = queue_size(subject.queues[0], snapshot) if pool is None else _pool_size(pool, triggers, snapshot)
    plans = (snapshot.plans.get(each.plan_id) for each in triggers if each.goal)
    plan = next((each for each in plans if each and size.reason.startswith(each.reason)), None)
    return {
        **subject._asdict(),
        **present_wait(subject.queues, snapshot),
        "pods": size.pods,
        "wanted_pods": size.wanted,
        "reason": size.reason if size.wanted is None else reworded(size.reason),
        "planned_at": plan and plan.at,
        "planned_rate": plan and plan.estimates.arrival_rate,
        "shortfall": plan and plan.shortfall and reworded(plan.shortfall),
        "coming": [each._asdict() for each in plan.coming] if plan else [],
        "queue": queue_view(subject.queues[0], snapshot) if pool is None else None,
    }


def past_view(periods: Sequence[Period], summary: Attainment) -> Json:
    """A queue's or pool's history for the page: chart points, missed stretches and a summary."""
    queues = summary.by_queue.items()
    misses = [miss._replace(queue=name) for name, each in queues for miss in each.worst_periods]
    misses = misses if queues else worst_misses(periods, _MOST_MISSES)
    return {
        "periods": [point for each in periods if each.seconds for point in _points(each)],
        "misses": [each._asdict() for each in sorted(misses, key=lambda each: each.start)],
        "summary": attainment_view(summary) | {"worst_periods": None},
        "has_one_target": len({each.target_wait_seconds for _, each in queues}) < 2,
    }


def _pool_size(pool: str, triggers: Sequence[Trigger], snapshot: Snapshot) -> Size:
    sizes = (trigger_size(each, snapshot) for each in triggers)
    leading = max(sizes, key=rank, default=Size(0, None, NO_TRIGGER))
    return Size(pods_in([pool], snapshot), leading.wanted, leading.reason)


def _points(period: Period) -> list[Json]:
    """One period on the charts: a point for each stretch of it that was observed."""
    figures = {
        "p95": period.p95,
        "oldest": period.oldest_seconds,
        "target": period.target_seconds,
        "arrivals": sum(period.arrivals.values()) / period.seconds,
        "pods": period.pod_seconds / period.seconds,
        "peak_pods": period.peak_pods,
        "slots": period.slot_seconds / period.seconds,
        "busy": period.busy_seconds / period.seconds,
    }
    point = {name: value and round(value, 2) for name, value in figures.items()}
    edges = [period.start, *chain.from_iterable(period.gaps), period.until]
    return [
        point | {"at": at, "until": until}
        for at, until in zip(edges[::2], edges[1::2], strict=True)
        if at < until
    ]
