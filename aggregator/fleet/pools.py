"""What is remembered about each pool, even while it has no pods."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from aggregator.model.fleet import Fleet
from aggregator.model.pod import PastDrain, Pod, Pool, Shape, median_slots, pool_in
from aggregator.runtime.store import Records, StateStore
from heartbeat.models import DrainReport, State

POOL_MEMORY_SECONDS = 30 * 86400
"""A pool may stay at zero between two runs of a monthly job."""
MAX_POOLS = 1000
"""All are read at every sample. Past this, those seen longest ago are forgotten."""
_DRAINS_KEPT = 20
"""About a scale-in's worth, for an operator to look through."""
_STARTS_KEPT = 5
"""Enough for a median to ignore an odd one, and few enough to follow a new image."""
_FORMER_QUEUES_KEPT = 20
"""Each is read at every sample, and workers that take on tenants' queues as they run may drop thousands."""
_TOUCH_SECONDS = 3600
"""How often `seen_at` is renewed, since each change is a write."""


class PoolChanges(NamedTuple):
    """What has happened since the last sample that pools remember."""

    reshaped: Mapping[str, Pod | None]
    """The pods that have come, gone or changed their shapes, each as it was."""
    longest_seconds: Mapping[str, float]
    names: Collection[str] = ()
    """The pools that another replica has written."""


class Pools:
    """Keeps what is remembered about each pool up to date, and shares it with the other replicas."""

    def __init__(self, store: StateStore) -> None:
        self._records = Records(store, store.keys.pools, Pool, ttl_seconds=POOL_MEMORY_SECONDS)
        self._stored: Mapping[str, Pool] = {}
        self._known: dict[str, Pool] = {}
        self._news: set[str] = set()
        """The pools that another replica has written since the last update."""

    async def read(self) -> Mapping[str, Pool]:
        """Every pool, with what the other replicas have stored."""
        before, self._stored = self._stored, await self._records.read()
        news = {name: pool for name, pool in self._stored.items() if pool is not before.get(name)}
        self._known = self._known | news
        self._news.update(news)
        return self._known

    async def update(
        self, fleet: Fleet, changes: PoolChanges, now: float, *, is_leader: bool
    ) -> dict[str, Pool]:
        """Every pool, the one that was seen last first. What a flush took is written again."""
        changes, self._news = changes._replace(names=self._news), set()
        self._known = known = remember(self._known, fleet, changes, now)
        if is_leader:
            changed = {
                name: pool
                for name, pool in known.items()
                if pool is not (old := self._stored.get(name)) and pool != old
            }
            await self._records.write(changed, removed=self._stored.keys() - known.keys())
        return known


def remember(pools: Mapping[str, Pool], fleet: Fleet, changes: PoolChanges, now: float) -> dict[str, Pool]:
    """The pools to remember from now on. Only those in which something has changed are worked out again."""
    kept = {name: pool for name, pool in pools.items() if now - pool.seen_at < POOL_MEMORY_SECONDS}
    _claim_names(kept, fleet, changes, now)
    names = {*changes.names, *(name for name, pool in kept.items() if now - pool.seen_at > _TOUCH_SECONDS)}
    for pod_id, old in changes.reshaped.items():
        pod = fleet.pods.get(pod_id)
        names.update(
            each.shape.pool
            for each in (old, pod)
            if each and each.shape.is_ours and each.shape.pool is not None
        )
        if pod and _is_at_home(pod.shape, kept) and (name := pod.shape.pool) is not None:
            kept[name] = _with_start(kept[name], old, pod)
    for pod in fleet.pods_where(lambda shape: shape.has_news):
        if pod.drain and (name := pod.shape.pool) in kept and _is_at_home(pod.shape, kept):
            kept[name] = _with_drain(kept[name], pod, pod.drain)
    for name in names & kept.keys():
        if shapes := [each for each in fleet.shapes_of([name]) if _is_at_home(each[0], kept)]:
            pool = (
                replace(kept[name], seen_at=now) if now - kept[name].seen_at > _TOUCH_SECONDS else kept[name]
            )
            kept[name] = _with_beat(_with_shape(pool, shapes, now), [shape for shape, _ in shapes])
    for name in changes.longest_seconds.keys() & kept.keys():
        kept[name] = _with_longest(kept[name], changes.longest_seconds[name], now)
    return dict(sorted(kept.items(), key=lambda item: -item[1].seen_at)[:MAX_POOLS])


def _claim_names(pools: dict[str, Pool], fleet: Fleet, changes: PoolChanges, now: float) -> None:
    """Add the new pools, and give each its pods' namespace. Of two at once, every replica takes the least."""
    for pod in filter(None, map(fleet.pods.get, changes.reshaped)):
        if pod.shape.is_ours and pod.shape.pool is not None:
            pools.setdefault(pod.shape.pool, Pool(now))
    shapes = (each for each in fleet.shapes if each.is_ours and each.namespace)
    for shape in sorted(shapes, key=lambda each: each.namespace):
        pool = pools.get(name := shape.pool or "")
        if pool and not pool.namespace and _is_at_home(shape, pools):
            pools[name] = replace(pool, namespace=shape.namespace)


def _is_at_home(shape: Shape, pools: Mapping[str, Pool]) -> bool:
    """Whether some pods are ours, and their pool is not another namespace's, as it can be for one sample."""
    return shape.is_ours and pool_in(shape.namespace, shape.pool or "", pools) == shape.pool


def _with_start(pool: Pool, old: Pod | None, pod: Pod) -> Pool:
    """Note how long a pod took to start, if it has just become ready for the first time."""
    was_starting = old and old.shape.state is State.STARTING and not old.shape.is_overdue
    if not was_starting or pod.shape.state is not State.READY or pod.id in dict(pool.starts):
        return pool
    return replace(pool, starts=(*pool.starts, (pod.id, round(pod.at - pod.born_at, 2)))[-_STARTS_KEPT:])


def _with_shape(pool: Pool, shapes: Sequence[tuple[Shape, int]], now: float) -> Pool:
    ready = [
        (shape, count)
        for shape, count in shapes
        if shape.state is State.READY and any(each.is_placed for each in shape.setups)
    ]
    setups = [each for shape, _ in ready for each in shape.setups if each.is_placed]
    # A new pod's queues are only assumed until it has answered, and must not replace what is known.
    observed = [each for each in setups if each.reading.queues.observed]
    if not setups or (pool.queues and not observed):
        return pool
    queues = {queue for each in observed or setups for queue in each.queues}
    former = dict(pool.former_queues) | dict.fromkeys(pool.queues, now)
    left = [
        (name, at) for name, at in former.items() if name not in queues and now - at < POOL_MEMORY_SECONDS
    ]
    return replace(
        pool,
        queues=tuple(sorted(queues)),
        former_queues=tuple(left[-_FORMER_QUEUES_KEPT:]),
        queue_order=next(filter(None, (each.reading.queue_order.value for each in setups)), None),
        prefetches=any(each.prefetches for each in setups),
        slots_per_pod=median_slots(
            (sum(each.slots for each in shape.setups if each.queues), count) for shape, count in ready
        ),
        grace_seconds=min(shape.grace_seconds for shape, _ in ready),
        is_tapped=all(each.is_exact for each in setups),
    )


def _with_beat(pool: Pool, shapes: Sequence[Shape]) -> Pool:
    runs = any(each.runs_scheduler for each in shapes)
    if runs == pool.runs_beat or not (runs or any(each.state is State.READY for each in shapes)):
        return pool
    return replace(pool, runs_beat=runs)


def _with_drain(pool: Pool, pod: Pod, report: DrainReport) -> Pool:
    if report.outcome is None:
        return pool
    drain_id = f"{pod.id}/{report.id}"
    began_at = pod.at - (pod.shape.grace_seconds - report.deadline_in_seconds)
    began_at = next((each.began_at for each in pool.drains if each.id == drain_id), began_at)
    drain = PastDrain(drain_id, pod.name, began_at, report.seconds, report.outcome)
    if drain in pool.drains:
        return pool
    drains = sorted(
        [*(each for each in pool.drains if each.id != drain_id), drain], key=lambda each: each.began_at
    )
    return _with_longest(replace(pool, drains=tuple(drains[-_DRAINS_KEPT:])), report.seconds, pod.at)


def _with_longest(pool: Pool, seconds: float, now: float) -> Pool:
    if seconds > pool.longest_seconds or (seconds > 0 and now - pool.longest_at > POOL_MEMORY_SECONDS):
        return replace(pool, longest_seconds=seconds, longest_at=now)
    return pool
