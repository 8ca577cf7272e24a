"""The slots for tasks that are already waiting."""

import math
from collections.abc import Sequence

from aggregator.planner.inputs import HPA_HOLD_SECONDS, HPA_SYNC_SECONDS, Capacity, Need, counted
from aggregator.planner.learner import Load
from aggregator.planner.sharing import ahead, competing_slots
from aggregator.planner.staffing import DEVIATIONS

CATCH_UP_SECONDS, HELD_CATCH_UP_SECONDS = 20.0, 60.0
"""The least time in which to clear a backlog that will be late anyway, so that the tasks behind it are not.
It is longer when the HPA would keep the added pods for minutes.
"""
_SHARE_LEFT_QUEUED = 0.5
"""Of the backlog that the present slots would start in time, new pods leave this share, and clear the rest.

Clearing it all would buy waits far under the target. Leaving it all would call for more pods again at once.
"""
_Tasks = Sequence[tuple[Load, float]]
"""Numbers of queued tasks, each with its queue."""


def backlog(load: Load, loads: Sequence[Load], capacity: Capacity) -> Need:
    """The slots to clear what will still be queued when a new pod is ready, and what would start before it.

    Starting pods are among those slots, so ordering them neither raises the plan nor lowers it.
    """
    seen, known, wait, ready = load.seen, load.known, load.wait_seconds, capacity.ready_slots
    least = max(HELD_CATCH_UP_SECONDS if known.hpa_holds else CATCH_UP_SECONDS, wait / 2)
    seconds = max(wait - known.lead_seconds - seen.oldest_seconds, least)
    left = _left_late(load, loads, ready)
    queued = [(each, each.seen.queued) for each in loads]
    due = left + known.arrival_rate * seconds
    kept = _share_left(queued, ready - sum(each.busy_slots for each in loads), known.lead_seconds)
    # A laxer queue's backlog may be in no hurry of its own, and yet hold the slots that this queue needs.
    clogging = _clogging(load, loads, ready)
    crowd = [
        (each, min(tasks * kept, tasks if each.name in clogging else ahead(load, each, loads, due, seconds)))
        for each, tasks in queued
        if tasks and each is not load and (left or (due and each.wait_seconds > wait))
    ]
    imminent = seen.imminent + seen.imminent_seconds / known.task_seconds
    slots = _work([(load, left), *crowd], seconds) + imminent * min(known.task_seconds, seconds)
    tasks = counted(seen.queued, "queued task")
    if not slots:
        return Need(min(1, math.ceil(seen.queued)), f"it has {tasks}", load.name)
    tasks += f" and {math.ceil(imminent):,} about to fall due" * bool(imminent)
    reason = (
        f"it is to clear {tasks} in {seconds:.0f} s, "
        f"at {load.task_seconds():.3g} s each and with {known.arrival_rate:.3g} more a second"
        if seen.queued or imminent
        else f"it is to start {known.arrival_rate:.3g} tasks a second in time"
    )
    if others := sum(count for _, count in crowd):
        most = max(crowd, key=lambda each: _work([each], seconds))[0].name
        reason += f', behind {counted(others, "task")} of other queues, most of them on "{most}"'
        reason += ", which keep the workers' prefetch full" * (most in clogging)
    return Need(slots / seconds + _taken(load, loads, known.lead_seconds), reason, load.name)


def no_retreat(load: Load, loads: Sequence[Load], capacity: Capacity) -> Need:
    """The present slots, while the waiting work would outlast the target, or the HPA's hold on those slots.

    That work includes the other queues' tasks that will start first.
    By default the HPA keeps a pod for five minutes after it is asked for, so brief backlogs must not ask.
    Starting pods are kept too, if there will still be tasks queued for them.
    """
    seen, known, slots = load.seen, load.known, capacity.ready_slots
    first = _starting_first(load, loads)
    waiting = [(load, seen.queued + seen.reserved), *first]
    kept_seconds = HPA_HOLD_SECONDS if known.hpa_holds else HPA_SYNC_SECONDS
    is_behind = _work(waiting) > min(load.wait_seconds, kept_seconds) * slots
    if is_behind and _work([(load, seen.queued), *first]) > known.start_seconds / 2 * slots:
        slots += capacity.starting_pods * known.slots_per_pod
    tasks = counted(sum(count for _, count in waiting), "task")
    return Need(slots * is_behind, f"no pod can be spared with {tasks} waiting", load.name)


def _starting_first(load: Load, loads: Sequence[Load]) -> _Tasks:
    """The other queues' queued tasks that will start before the last of this queue's."""
    others = (each for each in loads if each is not load and each.seen.queued and load.seen.queued)
    return [(each, min(each.seen.queued, ahead(load, each, loads, load.seen.queued, 0))) for each in others]


def _left_late(load: Load, loads: Sequence[Load], ready_slots: int) -> float:
    """A queue's tasks that new pods are to clear, or none if the present slots will start them in time."""
    seen, wait, lead = load.seen, load.wait_seconds, load.known.lead_seconds
    others = [each for each in loads if each is not load]
    first = _starting_first(load, loads)
    spare = ready_slots - _taken(load, loads, lead)
    left = seen.queued * _share_left([(load, seen.queued), *first], spare, lead)
    starts = wait * max(0, ready_slots - _taken(load, others, wait)) / load.task_seconds()
    sure_work = (starts - DEVIATIONS * math.sqrt(starts)) * load.task_seconds()
    in_time = max(0, sure_work) * (seen.oldest_seconds < wait)
    work = _work([(load, left), *first])
    if work <= in_time:
        return 0
    growth = max(0, -spare) * lead  # The work that a shortage of slots adds before a new pod is ready.
    return left * (1 - max(0, _SHARE_LEFT_QUEUED * in_time - growth) / work)


def _clogging(load: Load, loads: Sequence[Load], ready_slots: int) -> list[str]:
    """The laxer queues whose whole backlogs are in the way of a queue that is late behind prefetched tasks.

    A worker runs what it has prefetched in order, and a backlog fills each new pod's prefetch as well.
    """
    wait = load.wait_seconds
    is_late = load.known.prefetching and load.seen.oldest_seconds > wait
    if not is_late or _work([(each, each.seen.reserved) for each in loads]) <= wait * ready_slots:
        return []
    return [each.name for each in loads if each.has_target and each.wait_seconds > wait]


def _taken(load: Load, by: Sequence[Load], seconds: float) -> float:
    """The slots that some queues' running and arriving tasks will keep from a backlog, after some time."""
    return sum(each.occupied(min(each.busy_slots, competing_slots(load, each)), seconds) for each in by)


def _work(tasks: _Tasks, within: float = math.inf) -> float:
    """The slot-seconds that these tasks take, within so long of their starts."""
    return sum(count * each.task_seconds(within) for each, count in tasks if count)


def _share_left(tasks: _Tasks, spare_slots: float, seconds: float) -> float:
    """The share of these tasks that so many spare slots will not have started in this time."""
    work = _work(tasks, seconds)
    return work and max(0, 1 - max(0, spare_slots) * seconds / work)
