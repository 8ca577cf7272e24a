"""Completes the meter's slices from a snapshot: targets, causes, pods and busy slots."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from aggregator.history.store import pool_series, queue_series
from aggregator.model.grouping import grouped
from aggregator.model.history import Cause
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import Worker
from aggregator.queues.meter import MAX_METERED_QUEUES
from aggregator.queues.periods import Period
from heartbeat.histogram import count_over

MAX_METERED_POOLS = MAX_METERED_QUEUES
"""The most pools that have a history: as many as there may be queues with one."""


def complete(
    slices: Mapping[str, Period], snapshot: Snapshot, causes: Mapping[str, Mapping[Cause, float]]
) -> dict[str, Period]:
    """One slice for each queue and pool, by the name of its series. A pool's waits are its queues'."""
    first = next(iter(slices.values()))
    seconds = max(each.seconds for each in slices.values())
    queues = {name: _of_queue(name, each, snapshot, causes.get(name, {})) for name, each in slices.items()}
    completed = {queue_series(name): each for name, each in queues.items()}
    workers = grouped((worker.pool, worker) for worker in snapshot.workers)
    for name, pool in list(snapshot.pools.items())[:MAX_METERED_POOLS]:
        period = completed[pool_series(name)] = Period(first.start, first.until, seconds, arrivals={0: 0})
        own = [queues[queue] for queue in pool.queues if queue in queues]
        for each in own:
            period.add_waits(each)
            period.arrivals[0] += each.arrivals[0]
        period.target_seconds = min(filter(None, (each.target_seconds for each in own)), default=None)
        _add_use(period, workers.get(name, ()), pods=len(snapshot.pods_of(name)))
    return completed


def _of_queue(name: str, measured: Period, snapshot: Snapshot, causes: Mapping[Cause, float]) -> Period:
    period = replace(
        measured, causes={cause: round(count * measured.seconds, 1) for cause, count in causes.items()}
    )
    if target := snapshot.target_wait(name):
        period.target_seconds = target
        period.judged, period.late = sum(period.waits.values()), count_over(period.waits, target)
    workers = snapshot.workers_of(frozenset([name]))
    pods = {pod.id for pool in snapshot.pools_serving([name]) for pod in snapshot.pods_of(pool)}
    _add_use(period, workers, pods=len(pods) + sum(not each.pod for each in workers), queue=name)
    return period


def _add_use(period: Period, workers: Sequence[Worker], *, pods: int, queue: str | None = None) -> None:
    """Count the pods and slots as if they had been so for the whole slice."""
    slots = busy = 0.0
    for worker in workers:
        slots += worker.slots
        if queue and worker.tallies is not None:
            busy += tally.running if (tally := worker.tallies.get(queue)) else 0
        else:
            busy += (worker.running or 0) / (len(worker.queues) if queue else 1)
    period.peak_pods, period.pod_seconds = pods, pods * period.seconds
    period.slot_seconds, period.busy_seconds = slots * period.seconds, busy * period.seconds
