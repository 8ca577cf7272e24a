"""Diagnoses of Celery's prefetch, each with the setting that does most for those workers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from aggregator.diagnoses.diagnosis import Diagnosis, warning
from aggregator.model.ordering import UNORDERED, OrderMode
from aggregator.model.queue import Queue
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import BLOCKED_FIX, Group, Setup
from aggregator.planner.inputs import counted
from aggregator.planner.staffing import slots_for_load
from heartbeat.readings import Ack


def of_prefetch(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """What prefetch holds up on each queue, and what it costs."""
    for name, queue in snapshot.queues.items():
        subject, groups = f"queue {name}", snapshot.demand(frozenset([name])).groups
        if queue.is_throttled:
            continue
        yield from _of_held_tasks(subject, queue, groups)
        if not (prefetching := [each for each in groups if each.setup.prefetches]):
            continue
        spare = sum(each.size * _most_waiting(each.setup) for each in prefetching)
        if spare and snapshot.orderings.get(name, UNORDERED).mode is not OrderMode.FIFO:
            problem = f"is ordered, but not within its workers' prefetch of up to {counted(spare, 'task')}"
            yield warning("prefetch-eats-ordering", subject, problem, _remedy(prefetching[0].setup))
        pods, unprefetched = _pods_with_and_without(name, snapshot)
        if unprefetched < pods:
            problem = f"needs {pods} pods for its target, and {unprefetched} if its workers did not prefetch"
            yield warning("prefetch-cost", subject, problem, _remedy(prefetching[0].setup))


def _of_held_tasks(subject: str, queue: Queue, groups: Sequence[Group]) -> Iterator[Diagnosis]:
    ready = [each for each in groups if each.setup.is_ready and each.running is not None]
    free = sum(max(0, each.slots - (each.running or 0)) for each in ready)
    stranded = queue.tasks.stranded - queue.just_taken
    held = queue.tasks.reserved + stranded
    full = [each for each in ready if each.is_full and not each.setup.reading.fits.value]
    if any(each.setup.is_blocked for each in groups):
        yield warning(
            "blocked", subject, "has workers whose prefetch is full of tasks with an ETA", BLOCKED_FIX
        )
    elif held >= 1 and free and not queue.tasks.queued and full:
        problem = f"has {held:.0f} prefetched by busy workers, beside {counted(free, 'free slot')}"
        saving = f"; {min(held, free):.0f} of them would then be running"
        yield warning("prefetch-strands", subject, problem, _remedy(full[0].setup) + saving)
    elif stranded >= 1:
        yield warning(
            "stranded",
            subject,
            f"has {stranded:.0f} due tasks that more pods would not help",
            "one worker took them for their ETA, or a dead one left them: use shorter ETAs, or the tap",
        )


def _pods_with_and_without(queue: str, snapshot: Snapshot) -> tuple[int, int]:
    """The pods that a queue's steady load takes with prefetch, and without."""
    for trigger in snapshot.coverage.triggers_on(queue):
        if (
            trigger.goal
            and (plan := snapshot.plans.get(trigger.plan_id))
            and "task_seconds" not in plan.assumed
        ):
            known = dict(plan.queues).get(queue, plan.estimates)
            wait = trigger.target_of(queue) or math.inf
            busy = known.sure_rate * known.task_seconds
            patience = wait / known.task_seconds
            slots = [
                slots_for_load(busy * (1 + known.margin), each, patience)
                for each in (known, replace(known, prefetching=False))
            ]
            return math.ceil(slots[0] / known.slots_per_pod), math.ceil(slots[1] / known.slots_per_pod)
    return 0, 0


def _remedy(setup: Setup) -> str:
    reading = setup.reading
    if reading.why_unfitted.value:
        return "set worker_prefetch_multiplier to 1"
    if setup.is_exact:
        return "set the sidecar's --prefetch to fit"
    if setup.can_disable_prefetch:
        return "set worker_disable_prefetch = True, or add the tap"
    if reading.ack.value is Ack.LATE:
        return "set worker_prefetch_multiplier to 1, or add the tap"
    return "add the tap, or set worker_prefetch_multiplier to 1 and, if tasks may run twice, task_acks_late"


def _most_waiting(setup: Setup) -> int:
    """How many tasks a worker can hold unstarted. With late ack, its running ones count against its limit."""
    most = setup.usual_prefetch * (setup.usual_prefetch > setup.slots)
    return max(0, most - setup.slots * (setup.reading.ack.value is Ack.LATE))
