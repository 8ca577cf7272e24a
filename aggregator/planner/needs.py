"""The reasons to have pods, besides a forecast. Each gives a number of slots and says why."""

import math

from aggregator.planner.inputs import HPA_SYNC_SECONDS, Estimates, Need, Observation, counted
from aggregator.planner.staffing import slots_for_load

CATCH_UP_SECONDS = 20.0
"""The time in which to clear a backlog that will be late anyway, so that the tasks behind it are not."""
_LIKELY_GROWTH = 0.25
"""The share of a backlog's present growth that is expected to go on, since most bursts end soon."""
RESERVED_SECONDS = 30.0
"""The time in which to work off prefetched tasks: about as long as a new pod takes to help."""
_RESERVED_TASKS = 3
"""Or in this many tasks' durations, since Celery's default holds a few tasks for each slot."""
HELD_CATCH_UP_SECONDS = 60.0
"""The time in which to clear a late backlog, when the HPA would keep the added pods for minutes."""
THROTTLED = (
    "tasks wait for their rate_limit, which is for each worker, so more pods would raise the real rate"
)


def steady(known: Estimates, wait_seconds: float) -> Need:
    """The slots for the arrival rate, with room for chance."""
    busy = known.arrival_rate * known.task_seconds
    # Tasks that sit in prefetch show that the model is too hopeful just now, before any of them is late.
    rate = known.sure_rate + known.reserved / max(
        RESERVED_SECONDS, wait_seconds, _RESERVED_TASKS * known.task_seconds
    )
    planned = rate * known.task_seconds * (1 + known.margin)
    return Need(
        max(slots_for_load(planned, known, wait_seconds / known.task_seconds), busy),
        f"{known.arrival_rate:.3g} tasks a second of {known.task_seconds:.3g} s each keep "
        f"{busy:.{1 if busy >= 1 else 2}f} slots busy, "
        f"and the rest is room for a p95 wait of {wait_seconds:g} s",
    )


def standing(known: Estimates) -> Need:
    """The slots for bursts that come at no set time."""
    slots = counted(known.burst_slots, "slot")
    return Need(known.burst_slots, f"recent bursts came too fast for a new pod, so it keeps {slots} ready")


def upkeep(seen: Observation) -> Need:
    """One slot, for tasks that take a worker but hardly any of its time."""
    return Need(
        seen.needs_a_worker / 2, "a worker is needed, for tasks that have expired or are about to fall due"
    )


def backlog(known: Estimates, seen: Observation, wait_seconds: float) -> Need:
    """The slots to clear what will still be queued when a new pod is ready.

    Starting pods are among those slots, so ordering them neither raises the plan nor lowers it.
    """
    spare_rate = seen.capacity.ready_slots(known.slots_per_pod) / known.task_seconds - known.arrival_rate
    if spare_rate < 0:
        spare_rate *= _LIKELY_GROWTH if seen.queued and not known.hpa_holds else 0
    left = max(0.0, seen.queued - spare_rate * known.lead_seconds) + seen.imminent
    if not left:
        return Need(min(1, math.ceil(seen.queued)), f"it has {counted(seen.queued, 'task')} queued")
    in_time = wait_seconds - known.lead_seconds - seen.oldest_seconds
    seconds = max(in_time, HELD_CATCH_UP_SECONDS if known.hpa_holds else CATCH_UP_SECONDS)
    busy = known.arrival_rate * known.task_seconds
    if known.task_seconds > seconds:  # Such tasks give their slots up too late to help.
        busy = max(busy, seen.running - seen.running_draining)
    soon = f" and {math.ceil(seen.imminent):,} about to fall due" if seen.imminent else ""
    return Need(
        busy + left * min(1.0, known.task_seconds / seconds),
        f"it is to clear {counted(seen.queued, 'queued task')}{soon} in {seconds:.0f} s, "
        f"at {known.task_seconds:.3g} s each and with {known.arrival_rate:.3g} more a second",
    )


def running(known: Estimates, seen: Observation, lasting: float) -> Need:
    """The slots for running tasks. A batch of short ones fills any fleet for a moment, and counts less."""
    tasks = seen.running - seen.running_draining
    kept = lasting if known.task_seconds < HPA_SYNC_SECONDS else tasks
    reason = f"it runs {counted(tasks, 'task')}" if tasks else f"it holds {counted(seen.reserved, 'task')}"
    return Need(max(kept, min(1, tasks), min(1, seen.reserved)), reason)


def no_retreat(known: Estimates, seen: Observation, wait_seconds: float) -> Need:
    """The present slots, while what waits would outlast the target or the HPA's next decision.

    Starting pods are kept too, if there will still be tasks queued for them.
    """
    waiting, slots = seen.queued + seen.reserved, seen.capacity.ready_slots(known.slots_per_pod)
    is_behind = waiting * known.task_seconds > min(wait_seconds, HPA_SYNC_SECONDS) * slots
    if is_behind and seen.queued * known.task_seconds > known.start_seconds / 2 * slots:
        slots += seen.capacity.starting_pods * known.slots_per_pod
    return Need(slots if is_behind else 0, f"no pod can be spared with {counted(waiting, 'task')} waiting")
