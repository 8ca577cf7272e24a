"""Completes the queues' slices from a snapshot: targets, causes, pods, busy slots and usage."""

import zlib
from collections.abc import Mapping
from dataclasses import replace

from msgspec import to_builtins

from aggregator.history.store import pool_series, queue_series
from aggregator.model.grouping import grouped
from aggregator.model.history import Cause
from aggregator.model.pod import Pod
from aggregator.model.snapshot import Snapshot
from aggregator.model.usage import PoolSettings, usage_over
from aggregator.queues.periods import Period
from aggregator.queues.records import MAX_METERED_QUEUES
from heartbeat.histogram import count_over
from heartbeat.models import State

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
    groups = grouped((each.setup.pool, each) for each in snapshot.fleet.groups)
    for name, pool in list(snapshot.pools.items())[:MAX_METERED_POOLS]:
        period = completed[pool_series(name)] = Period(first.start, first.until, seconds, arrivals={0: 0})
        own = [queues[queue] for queue in pool.queues if queue in queues]
        for each in own:
            period.add_waits(each)
            period.arrivals[0] += each.arrivals[0]
        # Its queues share the slice's seconds, so their unmeasured time does not add up.
        period.unmeasured = max((each.unmeasured for each in own), default=0)
        period.target_seconds = min(filter(None, (each.target_seconds for each in own)), default=None)
        workers = groups.get(name, ())
        pods = sum(pods for _, pods in snapshot.fleet.shapes_of([name]))
        _add_use(
            period, pods, sum(each.slots for each in workers), sum(each.running or 0 for each in workers)
        )
        ready = [each for each in snapshot.fleet.pods_of(name) if each.shape.state is State.READY]
        if used := [each.usage for each in ready if each.usage]:
            period.usage = usage_over(seconds, used)
        period.settings = _settings_of(max(ready, key=lambda each: each.born_at)) if ready else None
    return completed


def _settings_of(pod: Pod) -> PoolSettings | None:
    """A pool's settings, as its newest pod has them."""
    if not (setups := [each for each in pod.shape.setups if each.is_placed]):
        return None
    first = setups[0]
    return PoolSettings(
        sum(each.slots for each in setups),
        zlib.crc32(repr(sorted({queue for each in setups for queue in each.queues})).encode()),
        first.reading.pool_type.value,
        len(setups),
        first.usual_prefetch // first.slots * first.prefetches,
        bool(first.reading.recycles.value),
        all(each.is_exact for each in setups),
        **to_builtins(pod.usage.resources) if pod.usage else {},
    )


def _of_queue(name: str, measured: Period, snapshot: Snapshot, causes: Mapping[Cause, float]) -> Period:
    period = replace(
        measured, causes={cause: round(count * measured.seconds, 1) for cause, count in causes.items()}
    )
    if target := snapshot.coverage.target_wait(name):
        period.target_seconds = target
        period.judged = sum(period.waits.values())
        period.late = count_over(period.waits, target)
    groups = snapshot.fleet.groups_of([name])
    pods = sum(pods for _, pods in snapshot.fleet.shapes_of(snapshot.coverage.pools_serving([name])))
    bare = sum(each.size for each in groups if not each.setup.has_sidecar)
    _add_use(
        period,
        pods + bare,
        sum(each.slots for each in groups),
        queue.running + queue.running_draining if (queue := snapshot.queues.get(name)) else 0,
    )
    return period


def _add_use(period: Period, pods: int, slots: float, busy: float) -> None:
    """Count the pods and slots as if they had been so for the whole slice."""
    period.peak_pods, period.pod_seconds = pods, pods * period.seconds
    period.slot_seconds = slots * period.seconds
    period.busy_seconds = busy * period.seconds
