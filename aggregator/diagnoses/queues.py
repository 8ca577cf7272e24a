"""Diagnoses of queues and their triggers."""

from collections import defaultdict
from collections.abc import Iterator

from aggregator.diagnoses.diagnosis import Diagnosis, fault, some, split_fix, warning
from aggregator.model.errors import UnavailableError, UnknowableError
from aggregator.model.ordering import UNORDERED, OrderMode
from aggregator.model.queue import NEVER_SEEN
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import Mode, Trigger, require_among
from aggregator.planner.caps import beside_free_slots
from aggregator.scaling import modes
from heartbeat.models import State


def of_queues(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """Diagnoses of queues that are unknown, unserved or at risk."""
    doubts = defaultdict(list)
    # Celery keeps the space of -Q "mail, reports".
    spaced = {name.strip(): name for each in snapshot.fleet.groups for name in each.setup.queues}
    for name, queue in snapshot.queues.items():
        subject, demand = f"queue {name}", snapshot.demand(frozenset([name]))
        if demand.doubt:
            doubts[demand.doubt].append(name)
        elif queue.tasks.waiting >= 1 and not demand.groups and not _has_pods_coming(name, snapshot):
            # With neither a trigger nor a pod that was just there, its workload may have been deleted.
            pools = snapshot.coverage.pools_serving([name])
            shapes = (each for each in snapshot.fleet.shapes if each.is_ours and each.pool in pools)
            is_expected = snapshot.coverage.triggers_on(name) or any(
                each.state is not State.STOPPED for each in shapes
            )
            yield (fault if is_expected else warning)(
                "no-worker",
                subject,
                f"has {queue.tasks.waiting:.0f} waiting and no worker"
                + (f", while {spaced[name]!r} is consumed, with that space" if name in spaced else ""),
                "unless a pod is being scheduled just now, check the ScaledObject and the workers' -Q",
            )
        if not (queue.known or (name == snapshot.kind.default_queue and _may_mean_another_queue(snapshot))):
            yield fault("never-seen", subject, *split_fix(NEVER_SEEN))
        if queue.is_throttled:
            yield _of_throttled(name, snapshot)
        if queue.at_risk:
            yield fault("visibility-timeout", subject, *split_fix(queue.at_risk))
        if queue.warning:
            yield warning("broker", subject, *split_fix(queue.warning))
        if (report := snapshot.orderings.get(name, UNORDERED)).mode is not OrderMode.FIFO:
            yield from (warning("ordering", subject, *split_fix(text)) for text in report.warnings)
    for doubt, names in doubts.items():
        yield fault("unknown-load", some("queue", names), *split_fix(doubt))


def _of_throttled(name: str, snapshot: Snapshot) -> Diagnosis:
    queue, demand = snapshot.queues[name], snapshot.demand(frozenset([name]))
    if queue.keeps_order:
        return warning(
            "fifo",
            f"queue {name}",
            "its tasks wait for earlier ones of their message group, so more pods would not help",
            "send independent tasks with a MessageGroupId of their own, in place of kombu's `default`",
        )
    free = max(1, demand.slots - (demand.running or 0))
    return warning(
        "rate-limit",
        f"queue {name}",
        snapshot.kind.reworded(beside_free_slots(queue.tasks.waiting, free).removeprefix("it ")),
        "a rate_limit is for each worker, so raise it or minReplicaCount for a higher real rate, and "
        "give other tasks a pool of their own; with no rate_limit, see what else holds them",
    )


def _has_pods_coming(queue: str, snapshot: Snapshot) -> bool:
    return State.STARTING in snapshot.fleet.pod_states(snapshot.coverage.pools_serving([queue]))


def of_triggers(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """Diagnoses of triggers that get no metric, or whose pods no longer raise throughput."""
    for registration in snapshot.coverage.current_registrations:
        trigger, subject = registration.trigger, f"trigger {registration.scaled_object}"
        if registration.has_default_queue and _may_mean_another_queue(snapshot):
            default = snapshot.queues.get(snapshot.kind.default_queue)
            yield (warning if default and default.known else fault)(
                "default-queue", subject, *split_fix(modes.NO_QUEUE_NAMED)
            )
        if others := snapshot.coverage.left_to_others(trigger).intersection(trigger.queue):
            problem = f"names {some('queue', others)}, which other pools consume and its own does not"
            yield warning("other-queue", subject, problem, "make its `queue` agree with its workers' queues")
        try:
            modes.metric(trigger, snapshot)
        except UnknowableError as error:
            yield fault("no-metric", subject, *split_fix(str(error)))
        except UnavailableError:
            continue  # It passes by itself, or its queue has a diagnosis.
        else:
            yield from _of_queue_targets(trigger, subject, snapshot)
        if (
            (plan := snapshot.plans.get(trigger.plan_id))
            and plan.shortfall
            and trigger.mode is Mode.TARGET_WAIT
        ):
            yield warning("out-of-reach", subject, *snapshot.kind.reworded(plan.shortfall).split(": ", 1))
        if plan and plan.saturated:
            yield warning(
                "saturated",
                subject,
                snapshot.kind.reworded(plan.reason),
                f"look at the database or service that the {snapshot.kind.task}s use",
            )


def _of_queue_targets(trigger: Trigger, subject: str, snapshot: Snapshot) -> Iterator[Diagnosis]:
    """A warning if a target is for none of the queues that a trigger has learned from its pool."""
    try:
        if not trigger.queue and (pool := snapshot.pools.get(trigger.pool or "")):
            require_among(trigger.queue_targets, pool.queues)
    except ValueError as error:
        problem = f"has a target for a queue that its pool is not known to consume: {error}"
        fix = "correct or remove that name in queueTargets, since tasks that nobody takes there keep a pod up"
        yield warning("queue-targets", subject, problem, fix)


def _may_mean_another_queue(snapshot: Snapshot) -> bool:
    """Whether a trigger names no queue, while some pool that no trigger is for consumes only others."""
    if not any(each.has_default_queue for each in snapshot.registrations):
        return False
    observed = {each.setup.queues for each in snapshot.fleet.groups if each.setup.reading.queues.observed}
    return any(queues and not any(map(snapshot.coverage.triggers_on, queues)) for queues in observed)
