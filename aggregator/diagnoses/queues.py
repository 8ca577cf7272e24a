"""Diagnoses of queues and their triggers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from aggregator import blocking, modes
from aggregator.diagnoses.diagnosis import Diagnosis, fault, some, split_fix, warning
from aggregator.errors import UnavailableError, UnknowableError
from aggregator.ordering.modes import Mode
from aggregator.snapshot import AT_RISK, NEVER_SEEN, Queue, Snapshot
from aggregator.workers import Worker
from heartbeat.models import State
from heartbeat.readings import Ack

_LESS_PREFETCH = "set worker_prefetch_multiplier to 1, and task_acks_late if the tasks can safely run twice"


def of_queues(snapshot: Snapshot) -> Iterator[Diagnosis]:
    pods_coming = {
        queue
        for name, pool in snapshot.pools.items()
        if any(pod.heartbeat.state is State.STARTING for pod in snapshot.pods_of(name))
        for queue in pool.queues
    }
    doubts = defaultdict(list)
    for name, queue in snapshot.queues.items():
        subject = f"queue {name}"
        workers = [
            each for each in snapshot.workers_of(frozenset([name])) if each.state is not State.DRAINING
        ]
        if doubt := snapshot.demand(frozenset([name])).doubt:
            doubts[doubt].append(name)
        elif queue.tasks.waiting >= 1 and not workers and name not in pods_coming:
            yield fault(
                "no-worker",
                subject,
                f"has {queue.tasks.waiting:.0f} waiting and no worker",
                "unless a pod is being scheduled just now, check the ScaledObject and the workers' -Q",
            )
        if not queue.known:
            yield fault("never-seen", subject, *split_fix(NEVER_SEEN))
        if queue.at_risk:
            yield fault("visibility-timeout", subject, *split_fix(AT_RISK))
        if queue.warning:
            yield warning("broker", subject, *split_fix(queue.warning))
        yield from _of_prefetch(subject, queue, workers)
        yield from _of_ordering(name, workers, snapshot)
    for doubt, names in doubts.items():
        yield fault("unknown-load", some("queue", names), *split_fix(doubt))


def of_triggers(snapshot: Snapshot) -> Iterator[Diagnosis]:
    for registration in snapshot.registrations:
        trigger, subject = registration.trigger, f"trigger {registration.scaled_object}"
        try:
            modes.metric(trigger, snapshot)
        except UnknowableError as error:
            yield fault("no-metric", subject, *split_fix(str(error)))
        except UnavailableError:
            continue  # It passes by itself, or its queue has a diagnosis.
        if (plan := snapshot.plans.get(trigger.plan_id)) and plan.saturated:
            yield warning(
                "saturated", subject, plan.reason, "look at the database or service that the tasks use"
            )


def _of_prefetch(subject: str, queue: Queue, workers: Sequence[Worker]) -> Iterator[Diagnosis]:
    ready = [each for each in workers if each.state is State.READY and each.running is not None]
    free = sum(max(0, each.slots - (each.running or 0)) for each in ready)
    stranded = queue.tasks.stranded - queue.just_taken
    held = queue.tasks.reserved + stranded
    if any(each.blocked for each in workers):
        yield warning(
            "blocked", subject, "has workers whose prefetch is full of tasks with an ETA", blocking.FIX
        )
    elif held >= 1 and free and not queue.tasks.queued and any(each.is_full for each in ready):
        problem = f"has {held:.0f} prefetched by busy workers, while {free} slots are free"
        yield warning("prefetch-strands", subject, problem, _LESS_PREFETCH)
    elif stranded >= 1:
        yield warning(
            "stranded",
            subject,
            f"has {stranded:.0f} due tasks that more pods would not help",
            "one worker took them for their ETA, or a dead one left them: use shorter ETAs, or the tap",
        )


def _of_ordering(name: str, workers: Sequence[Worker], snapshot: Snapshot) -> Iterator[Diagnosis]:
    if not (report := snapshot.orderings.get(name)) or report.mode is Mode.FIFO:
        return
    for text in report.warnings:
        yield warning("ordering", f"queue {name}", *split_fix(text))
    if spare := sum(_most_waiting(each) for each in workers if each.usual_prefetch > each.slots):
        problem = f"is ordered, but its workers prefetch up to {spare} tasks, and those keep their order"
        yield warning("prefetch-eats-ordering", f"queue {name}", problem, _LESS_PREFETCH)


def _most_waiting(worker: Worker) -> int:
    """Only with late ack do the running tasks count against the limit."""
    return worker.usual_prefetch - (worker.slots if worker.reading.ack.value is Ack.LATE else 0)
