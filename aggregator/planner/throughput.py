"""A pool's throughput over an interval, in terms that hold while its mix of queues changes.

A count of tasks would fall whenever slots went from a quick queue to a slow one. So each task counts by its
queue's duration in some earlier interval.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from aggregator.planner.inputs import QueueObservation

NEARLY_ALL = 0.9
"""The share that counts as all of an interval, or of a throughput. The rest is sampling error."""
_MORE_ARRIVALS = 1.1
"""Arrivals this far above the throughput are more than chance, and will build a backlog."""
_LEAST_TASKS = 5
"""The tasks that a queue must finish in an interval for that to tell its duration."""


@dataclass(slots=True)
class Tally:
    """One queue's part of an interval."""

    busy_seconds: float = 0
    finished: float = 0


@dataclass(slots=True)
class Interval:
    """A stretch of time that is long enough to measure throughput. Stored data."""

    seconds: float = 0
    busy_seconds: float = 0
    draining_seconds: float = 0
    """The part of `busy_seconds` that was on draining pods."""
    backlog_seconds: float = 0
    capacity: int = 0
    """The ready slots at its end."""
    arrived: float = 0
    finished: float = 0
    queues: dict[str, Tally] = field(default_factory=dict)

    def add(self, queue: str, seen: QueueObservation, seconds: float, *, was_running: float) -> None:
        """Count what one queue did over these seconds."""
        busy_seconds, finished = seen.running * seconds, seen.started - (seen.running - was_running)
        tally = self.queues.setdefault(queue, Tally())
        tally.busy_seconds += busy_seconds
        tally.finished += finished
        self.busy_seconds += busy_seconds
        self.draining_seconds += seen.running_draining * seconds
        self.arrived += seen.arrived
        self.finished += finished

    @property
    def slots(self) -> float:
        """The mean of the busy slots."""
        return self.busy_seconds / self.seconds

    @property
    def durations(self) -> dict[str, float]:
        """The mean duration of each queue that finished enough tasks, and was seen to run any."""
        return {
            name: each.busy_seconds / each.finished
            for name, each in self.queues.items()
            if each.busy_seconds and each.finished >= _LEAST_TASKS
        }

    @property
    def is_behind(self) -> bool:
        """Whether there was more work than the slots got through."""
        is_backlogged = self.backlog_seconds > NEARLY_ALL * self.seconds
        return is_backlogged or self.arrived > _MORE_ARRIVALS * self.finished

    @property
    def is_draining(self) -> bool:
        """Whether draining pods ran enough of its tasks to matter."""
        return self.draining_seconds > (1 - NEARLY_ALL) * self.busy_seconds

    def slots_at(self, durations: Mapping[str, float]) -> float:
        """The slots that its tasks would have taken at these durations. Other queues count as they were."""
        saved = sum(each.busy_seconds - each.finished * seconds for each, seconds in self._beside(durations))
        return self.slots - saved / self.seconds

    def rate(self, weights: Mapping[str, float]) -> float:
        """The tasks finished a second, each counted by its queue's weight, or else as one."""
        more = sum(each.finished * (weight - 1) for each, weight in self._beside(weights))
        return (self.finished + more) / self.seconds

    def error(self, weights: Mapping[str, float]) -> float:
        """The share by which chance moves its count of tasks, weighted so: one standard deviation."""
        counts = [(max(1, each.finished), weight) for each, weight in self._beside(weights)]
        counts = counts or [(self.finished, 1)]
        total = sum(tasks * weight for tasks, weight in counts)
        return math.sqrt(sum(tasks * weight**2 for tasks, weight in counts)) / total

    def weights(self, durations: Mapping[str, float]) -> dict[str, float]:
        """Some durations, as multiples of their mean over its own tasks."""
        counts = [(max(1, each.finished), seconds) for each, seconds in self._beside(durations)]
        work, tasks = sum(tasks * seconds for tasks, seconds in counts), sum(tasks for tasks, _ in counts)
        return {name: seconds * tasks / work for name, seconds in durations.items() if work}

    def _beside(self, values: Mapping[str, float]) -> list[tuple[Tally, float]]:
        """The tally of each queue that has a value, with that value."""
        return [(each, values[name]) for name, each in self.queues.items() if name in values]


def durations_over(intervals: Sequence[Interval], quantile: float) -> dict[str, float]:
    """Each queue's duration at a quantile of those that it had in some intervals."""
    found = defaultdict(list)
    for interval in intervals:
        for name, seconds in interval.durations.items():
            found[name].append(seconds)
    return {name: sorted(each)[int(len(each) * quantile)] for name, each in found.items()}
