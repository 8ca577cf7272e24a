"""What each trigger mode answers: its metric, its target, and whether it is active."""

from typing import NamedTuple

from aggregator.model.errors import NotReadError, UnavailableError, UnknowableError
from aggregator.model.pod import pool_asked_for
from aggregator.model.queue import Demand
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import Mode, Trigger

LATELY_SECONDS = 15.0
"""A queue stays active this long after a task was taken, since short ones come and go between samples."""
MAX_PLAN_AGE_SECONDS = 15.0
"""A plan is served through a change of lease holder, but for no longer than one sync of the HPA."""
NOT_JSON = 'set event_serializer = "json" in the app, since its events are never unpickled'
NO_QUEUE_NAMED = (
    "it names no queue, so it scales on the default one, while workers consume others: set `queue`; "
    "if it has queueFromEnv, KEDA has found no such variable in the workload's first container"
)
DEFAULT_QUEUE_LENGTH = 20
"""The target of the mode QueueLength when the trigger gives none, as in KEDA's RabbitMQ scaler."""


class Spec(NamedTuple):
    """The name of a trigger's metric, and its target."""

    metric_name: str
    target: float


def spec(trigger: Trigger) -> Spec:
    """What GetMetricSpec answers."""
    if trigger.mode is Mode.LOAD:
        return Spec("workerLoad", trigger.scale_load_value)
    if trigger.mode is Mode.TARGET_WAIT:
        return Spec("replicas", 1)
    return Spec(trigger.mode[0].lower() + trigger.mode[1:], trigger.value or DEFAULT_QUEUE_LENGTH)


def metric(trigger: Trigger, snapshot: Snapshot) -> float:
    """What GetMetrics answers. Raises UnavailableError or UnknowableError rather than guess."""
    if snapshot.runs_beat(trigger):
        return spec(trigger).target  # That is one pod, or with the metricType Value no more than there are.
    demand = snapshot.demand(snapshot.coverage.queues_of(trigger))
    if trigger.mode is Mode.TARGET_WAIT:
        return _replicas(trigger, snapshot, demand)
    _require_trust(demand)
    if trigger.mode is not Mode.LOAD:
        return _as_keda_would(trigger, demand, snapshot)
    load = _load(demand, snapshot)
    # Tasks that wait beside free slots keep the pods that there are, and ask for no more.
    return min(load, max(load - 100 * demand.throttled / max(demand.slots, 1), trigger.scale_load_value))


def is_active(trigger: Trigger, snapshot: Snapshot) -> bool:
    """What IsActive answers. Running tasks count, since KEDA takes an inactive pool to zero without the HPA.

    Work that we can see is certain. It is looked for first, and answers even while the metric cannot.
    """
    if snapshot.has_schedule or snapshot.runs_beat(trigger):
        return True
    demand = snapshot.demand(snapshot.coverage.queues_of(trigger))
    running = demand.needs_holder or any(each.running for each in demand.groups)
    lately = running or demand.took_since(snapshot.now - LATELY_SECONDS)
    if trigger.mode is Mode.TARGET_WAIT:
        return bool(lately or demand.has_work) or metric(trigger, snapshot) > 0
    if trigger.mode is Mode.LOAD:
        threshold = trigger.activation_load_value
        if running or (threshold <= 0 and (lately or demand.has_work)):
            return True
        _require_trust(demand)
        return _load(demand, snapshot) > threshold

    threshold, messages = trigger.activation_value, _messages(trigger, demand)
    if (running or demand.running is None or demand.tasks.expired) and not threshold:
        return True
    if trigger.mode in (Mode.QUEUE_LENGTH, Mode.MESSAGE_RATE) and messages > threshold:
        return True
    if trigger.mode is Mode.EXPECTED_QUEUE_CONSUMPTION_TIME and messages and not demand.groups:
        return True
    if metric(trigger, snapshot) > threshold:
        return True
    # With nothing delivered, these two have no value to compare.
    if trigger.mode is Mode.PUBLISHED_TO_DELIVERED_RATIO:
        return bool(demand.flow.publish_rate and not demand.flow.deliver_rate)
    return trigger.mode is Mode.EXPECTED_QUEUE_CONSUMPTION_TIME and bool(
        messages and not demand.flow.deliver_rate
    )


def require_default_queue_in_use(snapshot: Snapshot, scaled_object: str) -> None:
    """Raise UnknowableError where a trigger with no queue of its own may well be meant for another."""
    if not (default := snapshot.queues.get(name := snapshot.kind.default_queue)):
        return
    if not default.known and any(each.setup.reading.queues.observed for each in snapshot.fleet.groups):
        raise UnknowableError(NO_QUEUE_NAMED)
    if scaled_object in snapshot.scaled_objects and (not default.known or _is_for_others(name, snapshot)):
        raise UnknowableError(
            "no pod of its workload has been seen ready, so its queues are unknown: "
            "start one, or name them in `queue`"
        )


def _is_for_others(queue: str, snapshot: Snapshot) -> bool:
    """Whether a queue has consumers, and each is in a pool that is known to be some ScaledObject's."""
    scaled = {
        pool_asked_for(name.partition("/")[0], each.target, snapshot.pools)
        for name, each in snapshot.scaled_objects.items()
    }
    pools = snapshot.coverage.pools_serving([queue]) | {
        each.setup.pool for each in snapshot.fleet.groups_of([queue])
    }
    return bool(pools) and pools <= scaled


def _require_trust(demand: Demand) -> None:
    if demand.doubt:
        raise UnavailableError(demand.doubt)


def _remedy(snapshot: Snapshot) -> str:
    """What to tell the user to do about a worker whose own heartbeats are not heard."""
    if snapshot.has_unreadable_events:
        return f"add the tap, or {NOT_JSON}"
    return snapshot.kind.to_be_heard


def _load(demand: Demand, snapshot: Snapshot) -> float:
    if demand.load is None:
        node = next(each.workers[0].name for each in demand.groups if each.running is None)
        problem = f"nothing tells how many {snapshot.kind.task}s {node} is running"
        raise UnknowableError(f"{problem}: {_remedy(snapshot)}")
    return demand.load


def _replicas(trigger: Trigger, snapshot: Snapshot, demand: Demand) -> float:
    plan = snapshot.plans.get(trigger.plan_id)
    if plan and abs(snapshot.now - plan.at) <= MAX_PLAN_AGE_SECONDS:
        return max(plan.replicas, int(snapshot.has_schedule))
    _require_trust(demand)
    _load(demand, snapshot)
    if not trigger.task_seconds:
        _require_counters(demand, snapshot, otherwise="set taskSeconds")
    raise NotReadError("the replica that holds the lease has not planned for this trigger yet")


def _messages(trigger: Trigger, demand: Demand) -> float:
    tasks = demand.tasks
    return (
        tasks.queued
        + demand.scheduled_work.load
        + (0 if trigger.exclude_unacknowledged else tasks.unacknowledged)
    )


def _as_keda_would(trigger: Trigger, demand: Demand, snapshot: Snapshot) -> float:
    """The metric of a mode that comes from KEDA's RabbitMQ scaler, by that scaler's formula."""
    messages = _messages(trigger, demand)
    if trigger.mode is Mode.QUEUE_LENGTH:
        return messages
    if trigger.mode is Mode.EXPECTED_QUEUE_CONSUMPTION_TIME and not messages:
        return 0
    if not demand.flow.by_broker:
        _require_counters(demand, snapshot, otherwise="use the mode Load or QueueLength")
    published, delivered = demand.flow.publish_rate, demand.flow.deliver_rate
    if published is None or delivered is None:
        raise UnavailableError("the rates of these queues have not been measured for long enough yet")
    match trigger.mode:
        case Mode.MESSAGE_RATE:
            return published
        case Mode.DELIVER_GET_RATE:
            return delivered
        case Mode.PUBLISHED_TO_DELIVERED_RATIO:
            return published and (published / delivered if delivered else trigger.activation_value)
        case _:
            return (
                max(0, (published - delivered + messages) / delivered)
                if delivered
                else trigger.activation_value
            )


def _require_counters(demand: Demand, snapshot: Snapshot, *, otherwise: str) -> None:
    if uncounted := demand.uncounted:
        node = uncounted[0].workers[0].name
        problem = f"nothing tells how many {snapshot.kind.task}s {node} starts"
        raise UnknowableError(f"{problem}: {_remedy(snapshot)}; or {otherwise}")
