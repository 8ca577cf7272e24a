"""The reasons why more pods would be of no use. Each gives the most slots to plan for, and says why."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from aggregator.planner.inputs import Capacity, Goal, Need, QueueObservation, counted
from aggregator.planner.learner import Load

FIRST_PODS = 4
"""The most pods to ask for on assumptions alone: the HPA's first step."""


def beside_free_slots(tasks: float, slots: float, queues: Sequence[str] = ()) -> str:
    """What is seen of a throttled queue, or of those that are named."""
    free = counted(slots, "free slot") if slots > 0 else "slots that were lately free"
    names = " and ".join(f'"{each}"' for each in queues)
    verb = "have" if len(queues) > 1 else "has"
    seen = f"{names or 'it'} {verb} {counted(tasks, 'task')} waiting beside {free}"
    return f"{seen}, as under a rate_limit or on a paused or unconsumed queue, so more pods would not help"


def throttling_in(loads: Sequence[Load], capacity: Capacity) -> str:
    """What is seen of those queues that are throttled, or "" if none is."""
    throttled = [each for each in loads if each.seen.is_throttled]
    tasks = sum(each.seen.queued + each.seen.reserved for each in throttled)
    free = capacity.ready_slots - sum(each.running for each in loads)
    names = [each.name for each in throttled if len(loads) > 1]
    return beside_free_slots(tasks, free, names) if tasks else ""


def held_for_throttled(loads: Sequence[Load], capacity: Capacity) -> Need:
    """The slots that a pool keeps beside a throttled backlog: its own, or one if the queues have none."""
    slots = capacity.ready_pods * (capacity.slots_per_pod or 1) if capacity.ready_slots else 1
    is_throttled = any(each.is_throttled for each in _with_backlogs(loads))
    return Need(slots * is_throttled, throttling_in(loads, capacity))


def _with_backlogs(loads: Sequence[Load]) -> list[QueueObservation]:
    return [each.seen for each in loads if each.has_target and each.seen.queued + each.seen.reserved >= 1]


@dataclass(slots=True)
class Caps:
    """Finds the limits on a plan. Stored data."""

    was_throttled: bool = False
    """Whether the last backlog waited beside free slots, as the next may."""

    def find(self, goal: Goal, loads: Sequence[Load], capacity: Capacity) -> Iterator[Need]:
        """Each limit that holds just now, apart from those of saturation and of a throttled backlog."""
        ready, slots_per_pod = capacity.ready_slots, capacity.slots_per_pod or 1
        waiting = _with_backlogs(loads)
        throttled = [each for each in waiting if each.is_throttled]
        running = sum(each.running for each in loads)
        if throttled or (waiting and 0 < ready <= running):
            self.was_throttled = throttled == waiting
        if self.was_throttled and not ready:
            yield Need(slots_per_pod, "one pod will show whether a rate limit still holds these tasks back")
        if not (capacity.slots_per_pod and any(each.is_measured for each in loads)):
            first_slots = ready + max(0, FIRST_PODS - capacity.ready_pods) * slots_per_pod
            slots = max(first_slots, running + 1)
            yield Need(slots, "work is waiting, and these first pods will show how much one can do")
        if rate := goal.max_deliver_rate:
            pods = max(1, math.floor(rate * _mean_seconds(loads) / slots_per_pod))
            yield Need(
                pods * slots_per_pod, f"more slots would take over {rate:g} tasks a second (maxDeliverRate)"
            )


def _mean_seconds(loads: Sequence[Load]) -> float:
    """The mean duration of the tasks that are starting, by the slots that each queue has or waits for."""
    slots = [
        max(
            each.running,
            each.busy_slots,
            min(1, each.seen.queued * each.known.task_seconds / each.wait_seconds),
        )
        for each in loads
    ]
    starts = sum(its / each.known.task_seconds for its, each in zip(slots, loads, strict=True))
    return sum(slots) / starts if starts else loads[0].known.task_seconds
