"""What a queue's scheduled tasks mean for its size: how much work they are, and whether a new pod can help.

A worker takes a task with an ETA at once, however full it is. Unless it hands tasks back, no other can help.
"""

import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from aggregator.brokers.samples import QueueSample
from aggregator.model.queue import Durations, ScheduledWork, Tasks
from aggregator.model.worker import Group
from aggregator.queues.names import OVERHEAD_SECONDS

_MEMORY_SECONDS = 15.0
"""Over which the turnover of scheduled tasks and the busy slots are averaged."""
_ENOUGH_RETIRED = 5.0
"""Fewer scheduled tasks of one name say nothing about how long they take."""
_SHORTEST_NOTICE_SECONDS = 1.0
"""One sample: a task with a shorter countdown is seen only some of the time."""
_NONE = ScheduledWork()


class ScheduledTasks:
    """Weighs one queue's scheduled tasks, by their measured durations or else by their turnover."""

    def __init__(self, queue: str) -> None:
        self._queue = queue
        self._seconds = self._busy_seconds = 0.0
        self._retired: dict[str, float] = {}
        """By name. Like those seconds, it is a sum that fades."""

    def weigh(
        self,
        sample: QueueSample,
        tasks: Tasks,
        groups: Sequence[Group],
        durations: Mapping[tuple[str, str], Durations],
        seconds: float,
    ) -> ScheduledWork:
        """The work in the queue's scheduled tasks. `seconds` have passed since the last call."""
        if not (sample.imminent or sample.retired or sample.held_for_eta or tasks.stranded or self._retired):
            return _NONE
        ready = [each for each in groups if each.setup.is_ready]
        decay = math.exp(-seconds / _MEMORY_SECONDS)
        names = self._retired.keys() | sample.retired.keys()
        sums = ((name, decay * self._retired.get(name, 0) + sample.retired.get(name, 0)) for name in names)
        self._retired = {name: count for name, count in sums if count >= 1 / _ENOUGH_RETIRED}
        busy_seconds = decay * self._busy_seconds + seconds * sum(each.busy for each in ready)
        self._seconds, self._busy_seconds = (
            (decay * self._seconds + seconds, busy_seconds) if self._retired else (0, 0)
        )
        hands_back = bool(ready) and all(each.setup.reading.hands_back.value for each in ready)
        unmovable = (
            0
            if hands_back
            else min(max(sample.held_for_eta, tasks.stranded), tasks.reserved + tasks.stranded)
        )
        work, held_load = ScheduledWork(unmovable=unmovable), 0.0
        for each in sample.imminent:
            took = self._seconds_of(each.name, durations)
            # The slots that these tasks stand for: their work, over the time for which they are counted.
            load = each.tasks * (
                1 if took is None else min(1, took / max(each.notice_seconds, _SHORTEST_NOTICE_SECONDS))
            )
            if hands_back or not each.is_held:
                work += ScheduledWork(load, each.tasks * (took or 0), each.tasks * (took is None))
            else:
                held_load += load
        most_held = tasks.imminent - sum(each.tasks for each in sample.imminent if not each.is_held)
        load = work.load + (held_load and min(held_load, most_held))
        return replace(work, load=max(0, load - self._slots_in_use(sample, ready, durations)))

    def _slots_in_use(
        self, sample: QueueSample, ready: Sequence[Group], durations: Mapping[tuple[str, str], Durations]
    ) -> float:
        """The slots that earlier tasks of the same names keep busy, and that already count as running."""
        names = self._retired.keys() & {each.name for each in sample.imminent}
        work = sum(self._retired[name] * (self._seconds_of(name, durations) or 0) for name in names)
        return min(work / max(self._seconds, _SHORTEST_NOTICE_SECONDS), sum(each.busy for each in ready))

    def _seconds_of(self, name: str, durations: Mapping[tuple[str, str], Durations]) -> float | None:
        """How long a task of this name takes: as measured, or at most all the busy time over their count."""
        if known := durations.get((self._queue, name)):
            return max(known.mean_seconds, OVERHEAD_SECONDS)
        count = self._retired.get(name, 0)
        return max(self._busy_seconds / count, OVERHEAD_SECONDS) if count >= _ENOUGH_RETIRED else None
