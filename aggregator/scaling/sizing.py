"""How many pods a trigger has and would have, and why."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from aggregator.model.pod import Shape
from aggregator.model.scaled_object import ScaledObject
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import Mode, Trigger
from aggregator.model.worker import Setup
from aggregator.planner.caps import beside_free_slots
from aggregator.scaling import modes
from heartbeat.errors import HeadroomError
from heartbeat.models import State

NO_TRIGGER = "no ScaledObject has asked about it, and --watch does not name it"
_BEAT = "it runs beat, so it keeps exactly one pod"
_SCHEDULE = "it keeps a pod, since its periodic jobs are sent only while a process runs"


@dataclass(frozen=True, slots=True)
class Size:
    """The pods that there are, the pods that are wanted, and why."""

    pods: int
    """The pods that are ready or starting, and not those that drain."""
    wanted: int | None
    """What the HPA would ask for, before its bounds and delays. None if that is unknown."""
    reason: str
    is_held: bool = False
    """Its ScaledObject is known to let no pod go."""

    @property
    def would_shrink(self) -> bool:
        """Whether fewer pods are wanted than there are, and some may go."""
        return self.wanted is not None and self.wanted < self.pods and not self.is_held


def pods_in(pools: Collection[str], snapshot: Snapshot) -> int:
    """How many pods these pools have that are not draining."""
    return sum(pods for shape, pods in snapshot.fleet.shapes_of(pools) if shape.state is not State.DRAINING)


def trigger_size(trigger: Trigger, snapshot: Snapshot) -> Size:
    """A trigger's size. KEDA does not pass metricType on, so each mode is taken with its usual one."""
    pods = (
        pods_in([trigger.pool], snapshot)
        if trigger.pool
        else _pods_serving(snapshot.coverage.expand(trigger.queue), snapshot)
    )
    if snapshot.runs_beat(trigger):
        return Size(pods, 1, _BEAT)
    size = _size_for_demand(trigger, pods, snapshot)
    plan = snapshot.plans.get(trigger.plan_id) if trigger.mode is Mode.TARGET_WAIT else None
    is_idle = size.wanted is not None and not (plan.replicas if plan else size.wanted)
    size = Size(pods, 1, _SCHEDULE) if snapshot.has_schedule and is_idle else size
    return _within(size, known) if (known := snapshot.scaled_object_of(trigger)) else size


def _within(size: Size, scaled_object: ScaledObject) -> Size:
    """A size that also says if its ScaledObject will not follow it."""
    if size.wanted is None:
        return size
    if scaled_object.is_paused:
        return replace(size, reason=f"{size.reason}; but its ScaledObject is paused", is_held=True)
    if size.wanted > scaled_object.most:
        return replace(size, reason=f"{size.reason}; but its maxReplicaCount is {scaled_object.most}")
    if size.wanted < scaled_object.least:
        reason = f"{size.reason}; but its minReplicaCount is {scaled_object.least}"
        return replace(size, reason=reason, is_held=size.pods <= scaled_object.least)
    return size


def _size_for_demand(trigger: Trigger, pods: int, snapshot: Snapshot) -> Size:
    try:
        value, target = modes.metric(trigger, snapshot), modes.spec(trigger).target
    except HeadroomError as error:
        return Size(pods, None, str(error))
    if trigger.mode is Mode.TARGET_WAIT:
        return Size(pods, round(value), snapshot.plans[trigger.plan_id].reason)
    if trigger.mode is not Mode.LOAD:
        reason = f"its {trigger.mode} is {value:.4g}, against a target of {target:g} for each pod"
        return Size(pods, math.ceil(value / target), reason)
    queues = snapshot.coverage.queues_of(trigger)
    ready = sum(_pods_with_a_worker(queues, snapshot, lambda setup: setup.is_ready).values())
    wanted = math.ceil(value / target * ready - 1e-9) if ready else int(value > 0)
    if (demand := snapshot.demand(queues)).throttled and value <= target:
        return Size(pods, wanted, beside_free_slots(demand.throttled, demand.slots - (demand.running or 0)))
    return Size(pods, wanted, f"its load is {value:.0f}%, against a target of {target:g}%")


def queue_size(queue: str, snapshot: Snapshot) -> Size:
    """A queue's size. Pools add up, and of one pool's triggers the highest wins."""
    by_pool: dict[str | None, Size] = {}
    for trigger in snapshot.coverage.triggers_on(queue):
        size = trigger_size(trigger, snapshot)
        by_pool[trigger.pool] = max(by_pool.get(trigger.pool, size), size, key=rank)
    pods = _pods_serving([queue], snapshot)
    if not by_pool:
        return Size(pods, None, NO_TRIGGER)
    leading = max(by_pool.values(), key=rank)
    together = sum(size.wanted or 0 for pool, size in by_pool.items() if pool)
    return Size(pods, None if leading.wanted is None else max(leading.wanted, together), leading.reason)


def rank(size: Size) -> float:
    """Orders sizes so that the one which decides is the greatest. An unknown one may be."""
    return math.inf if size.wanted is None else size.wanted


def _pods_serving(queues: Collection[str], snapshot: Snapshot) -> int:
    """How many pods serve these queues or are starting to. A worker with no sidecar counts as one."""
    pooled = snapshot.fleet.shapes_of(snapshot.coverage.pools_serving(queues))
    starting = {shape: pods for shape, pods in pooled if shape.state is State.STARTING}
    return sum(
        (
            starting | _pods_with_a_worker(queues, snapshot, lambda setup: setup.state is not State.DRAINING)
        ).values()
    )


def _pods_with_a_worker(
    queues: Collection[str], snapshot: Snapshot, that: Callable[[Setup], bool]
) -> dict[Shape, int]:
    shapes = snapshot.fleet.shapes_serving(queues).items()
    return {
        shape: pods
        for shape, pods in shapes
        if any(that(each) and not each.queues.isdisjoint(queues) for each in shape.setups)
    }
