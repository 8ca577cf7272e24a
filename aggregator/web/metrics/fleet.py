"""The metrics of a snapshot's queues, triggers and pools."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from aggregator.model.account import Account
from aggregator.model.grouping import grouped
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import Mode, Trigger
from aggregator.scaling import modes
from aggregator.scaling.registry import MAX_NAMED_QUEUES
from aggregator.scaling.sizing import trigger_size
from aggregator.web.queue_figures import figures_of
from heartbeat.errors import HeadroomError
from heartbeat.exposition import Families
from heartbeat.models import State

_STATES = [state for state in State if state is not State.STOPPED]
_AS_KEDA = {
    Mode.QUEUE_LENGTH: (
        "queue_messages",
        "A queue's queued and unacknowledged tasks, and the weight of those that will soon be due.",
    ),
    Mode.PUBLISHED_TO_DELIVERED_RATIO: (
        "queue_published_to_delivered_ratio",
        "Tasks published to a queue, divided by tasks started, over 30 s.",
    ),
    Mode.EXPECTED_QUEUE_CONSUMPTION_TIME: (
        "queue_expected_consumption_seconds",
        "How long the queue would take to empty, at the rates of the last 30 s.",
    ),
}


def add_fleet(families: Families, snapshot: Snapshot) -> None:
    """Add the metrics of the queues, triggers, pools and lost tasks to a scrape."""
    for name in snapshot.foremost_queues(MAX_NAMED_QUEUES):
        _add_queue(families, name, snapshot)
    # Triggers that differ only in their targets would be one series twice.
    by_labels = {
        (each.scaled_object, each.trigger.mode, each.trigger.queue, each.trigger.pool): each
        for each in snapshot.coverage.current_registrations
    }
    for each in by_labels.values():
        _add_trigger(families, each.trigger, each.scaled_object, snapshot)
    _add_pools(families, snapshot)
    families.add(
        "parked_tasks",
        "Tasks that a dead worker was running, kept until they are requeued or dropped.",
        snapshot.parked,
    )
    if snapshot.account:
        _add_account(families, snapshot.account, snapshot.pools)


def _add_queue(families: Families, queue: str, snapshot: Snapshot) -> None:
    def add(name: str, meaning: str, value: float | None, **labels: str) -> None:
        families.add(name, meaning, value, queue=queue, **labels)

    signals, demand = figures_of(queue, snapshot), snapshot.demand(frozenset([queue]))
    counts = {state: getattr(signals, state) for state in ("queued", "reserved", "scheduled", "running")}
    for state, count in (
        counts | {"stranded": demand.tasks.stranded, "expired": demand.tasks.expired}
    ).items():
        add(
            "queue_tasks",
            "A queue's tasks, by state: queued, reserved, scheduled, running, stranded or expired.",
            None if snapshot.queues[queue].unread else count,
            state=state,
        )
    add(
        "queue_load_ratio",
        "A queue's running and waiting tasks, divided by its ready slots. 1 is full.",
        signals.load and signals.load / 100,
    )
    add("queue_slots", "The slots of the queue's ready workers.", demand.slots)
    add("queue_published_per_second", "Tasks sent to a queue each second, over 30 s.", signals.publish_rate)
    add(
        "queue_started_per_second",
        "A queue's tasks started each second, over 30 s.",
        demand.flow.deliver_rate,
    )
    add("queue_finished_per_second", "A queue's tasks finished each second, over 30 s.", signals.finish_rate)
    add(
        "queue_wait_seconds",
        "A queue's present mean wait, estimated as its waiting tasks divided by its rate of starts.",
        signals.wait_seconds,
    )
    add("queue_pods", "The pods that serve the queue or are starting to.", signals.pods)
    add("queue_wanted_pods", "The pods that the queue's triggers ask for.", signals.wanted_pods)
    for mode, (name, meaning) in _AS_KEDA.items():
        add(name, meaning, _value(Trigger.model_construct(mode=mode, queue=(queue,)), snapshot))
    report = snapshot.orderings.get(queue)
    gain = report.gain.mean_gain if report and report.gain else None
    add("queue_ordering_gain_ratio", "The share of the mean completion time that ordering saves.", gain)


def _add_trigger(families: Families, trigger: Trigger, scaled_object: str, snapshot: Snapshot) -> None:
    def add(name: str, meaning: str, value: float | None) -> None:
        subject = {"queue": ",".join(trigger.queue), "pool": trigger.pool or ""}
        families.add(name, meaning, value, scaled_object=scaled_object, mode=trigger.mode, **subject)

    size, active, wait = trigger_size(trigger, snapshot), None, None
    with suppress(HeadroomError):
        waits = (
            snapshot.queues[each].mean_wait_seconds
            for each in snapshot.coverage.queues_of(trigger) & snapshot.queues.keys()
        )
        wait = max((each for each in waits if each is not None), default=None)
        active = modes.is_active(trigger, snapshot)
    add("trigger_value", "The value of a trigger's metric, as KEDA is told it.", _value(trigger, snapshot))
    add("trigger_target", "The target of the trigger's metric.", modes.spec(trigger).target)
    add("trigger_active", "1 if a trigger is active, so that KEDA keeps at least one pod.", active)
    add("trigger_pods", "The pods that the trigger scales.", size.pods)
    add("trigger_wanted_pods", "The pods that the trigger asks for.", size.wanted)
    add("trigger_wait_seconds", "The longest estimated wait of the trigger's queues.", wait)
    add("trigger_target_wait_seconds", "The p95 wait that a trigger aims for.", trigger.target_wait_seconds)


def _add_pools(families: Families, snapshot: Snapshot) -> None:
    workers = Counter[tuple[str | None, State]]()
    for group in snapshot.fleet.groups:
        workers[group.setup.pool if group.setup.pool in snapshot.pools else "", group.setup.state] += (
            group.size
        )
    meaning = "Workers, by pool and state. A worker with no sidecar has an empty pool label."
    for name in dict.fromkeys((*snapshot.pools, "")):
        for state in _STATES:
            families.add("workers", meaning, workers[name, state], pool=name, state=state)
    for name, pool in snapshot.pools.items():
        pods = snapshot.fleet.pod_states([name])
        for state in _STATES:
            families.add(
                "pool_pods",
                "A pool's pods whose sidecars are heard, by state.",
                pods[state],
                pool=name,
                state=state,
            )
        meaning = "The fullest pod's peak memory in the last minute, divided by its limit."
        families.add(
            "pool_memory_limit_ratio", meaning, snapshot.fleet.share_of_memory_limit(name), pool=name
        )
        families.add(
            "pool_grace_seconds", "How long a drain may take in a pool's pods.", pool.grace_seconds, pool=name
        )
        families.add(
            "pool_longest_task_seconds",
            "The longest task or drain seen in a pool.",
            pool.longest_seconds or None,
            pool=name,
        )


def _add_account(families: Families, account: Account, pools: Iterable[str]) -> None:
    by_pool = grouped((each.pool, each) for each in account.incidents.values())
    for pool in dict.fromkeys((*pools, *by_pool, "")):
        for name, field, meaning in (
            (
                "lost_tasks",
                "lost",
                "A pool's tasks lost in the last day: they had started, and nobody can bring them back.",
            ),
            ("oom_kills", "oom_kills", "The workers and pool processes killed for memory in the last day."),
            (
                "unaccounted_tasks",
                "unknown",
                "The most tasks that may have been lost in the last day, beside the known losses.",
            ),
            ("repeated_tasks", "repeated", "A pool's tasks seen to run twice in the last day."),
        ):
            families.add(
                name, meaning, sum(getattr(each, field) for each in by_pool.get(pool, ())), pool=pool
            )
        latest = max((each.at for each in by_pool.get(pool, ()) if each.lost), default=0)
        families.add(
            "last_loss_timestamp_seconds", "When the pool last lost a task; 0 after a day.", latest, pool=pool
        )


def _value(trigger: Trigger, snapshot: Snapshot) -> float | None:
    with suppress(HeadroomError):
        return modes.metric(trigger, snapshot)
    return None
