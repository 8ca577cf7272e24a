"""A pool's throughput over an interval, in terms that hold while its size and its mix of queues change.

A count of tasks would fall whenever slots went from a quick queue to a slow one. So each task counts by its
queue's duration in some earlier interval.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from aggregator.planner.inputs import QueueObservation

NEARLY_ALL = 0.9
"""The share that counts as all of an interval, or of a throughput. The rest is sampling error."""
GROWTH = 1.5
"""The factor by which a pool must have grown before its throughput is compared with what it was."""
_MORE_ARRIVALS = 1.1
"""Arrivals this many times the throughput count as behind. A well-measured interval needs less."""
_LEAST_TASKS = 5
"""The tasks that a queue must finish in an interval for that to tell its duration."""


@dataclass(slots=True)
class Tally:
    """What one queue, or several, did in an interval. Stored data."""

    busy_seconds: float = 0
    draining_seconds: float = 0
    """The part of `busy_seconds` that was on draining pods."""
    arrived: float = 0
    finished: float = 0
    """The work that was done, as a number of tasks of mean duration."""

    def add(self, other: "Tally") -> None:
        """Count another tally in this one."""
        self.busy_seconds += other.busy_seconds
        self.draining_seconds += other.draining_seconds
        self.arrived += other.arrived
        self.finished += other.finished


@dataclass(slots=True)
class Interval(Tally):
    """A stretch of time that is long enough to measure throughput. Stored data."""

    seconds: float = 0
    backlog_seconds: float = 0
    capacity: int = 0
    """The ready slots at its end."""
    queues: dict[str, Tally] = field(default_factory=dict)
    variability: dict[str, float] = field(default_factory=dict)
    """By queue: the variance of its durations over their squared mean, and at least 1."""

    def count(self, queue: str, seen: QueueObservation, seconds: float, *, was_running: float) -> None:
        """Count what one queue did over these seconds.

        The work done is that of the tasks which started, less the growth of what running tasks have left.
        Among uneven tasks each has more than the mean left, since the quick ones end and the long ones stay.
        """
        variability = 1 if seen.variability is None else seen.variability
        self.variability[queue] = max(1, variability)
        finished = seen.started - (seen.running - was_running) * (1 + variability) / 2
        tally = Tally(seen.running * seconds, seen.running_draining * seconds, seen.arrived, finished)
        self.add(tally)
        self.queues.setdefault(queue, Tally()).add(tally)

    def only(self, queues: Collection[str]) -> "Interval":
        """The same interval, as if the pool had no other queues."""
        own = {name: each for name, each in self.queues.items() if name in queues}
        part = replace(self, **asdict(Tally()), queues=own)
        for each in own.values():
            part.add(each)
        return part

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
    def deviation(self) -> float:
        """The share by which chance moves its throughput: one standard deviation."""
        variance = sum(
            each.busy_seconds**2 * self.variability[name] / max(1, each.finished)
            for name, each in self.queues.items()
        )
        return math.sqrt(variance) / (self.busy_seconds or 1)

    @property
    def is_behind(self) -> bool:
        """Whether there was more work than the slots got through."""
        work = sum(each.arrived * each.busy_seconds / max(1, each.finished) for each in self.queues.values())
        more = min(_MORE_ARRIVALS, 1 + self.deviation)
        return self.backlog_seconds > NEARLY_ALL * self.seconds or work > more * self.busy_seconds

    @property
    def is_draining(self) -> bool:
        """Whether draining pods ran enough of its tasks to matter."""
        return self.draining_seconds > (1 - NEARLY_ALL) * self.busy_seconds

    def slots_at(self, durations: Mapping[str, float]) -> float:
        """The slots that its tasks would have taken at these durations.

        A queue whose duration is not given counts the slots that it really had.
        """
        saved = sum(
            each.busy_seconds - max(0, each.finished) * seconds
            for each, seconds in self._tallies_with(durations)
        )
        return self.slots - saved / self.seconds

    def rate(self, sizes: Mapping[str, float]) -> float:
        """The tasks finished a second. Each counts for its queue's size, or as one if that is not given."""
        more = sum(each.finished * (size - 1) for each, size in self._tallies_with(sizes))
        return max(0, self.finished + more) / self.seconds

    def task_sizes(self, durations: Mapping[str, float]) -> dict[str, float]:
        """Each queue's duration, divided by the mean of those durations over this interval's tasks."""
        counts = [(max(1, each.finished), seconds) for each, seconds in self._tallies_with(durations)]
        work, tasks = sum(tasks * seconds for tasks, seconds in counts), sum(tasks for tasks, _ in counts)
        return {name: seconds * tasks / work for name, seconds in durations.items() if work}

    def _tallies_with(self, values: Mapping[str, float]) -> list[tuple[Tally, float]]:
        """The tally of each queue that has a value, with that value."""
        return [(each, values[name]) for name, each in self.queues.items() if name in values]


def durations_over(intervals: Sequence[Interval], *, quantile: float) -> dict[str, float]:
    """Each queue's duration at a quantile of those that it had in some intervals."""
    found = defaultdict(list)
    for interval in intervals:
        for name, seconds in interval.durations.items():
            found[name].append(seconds)
    return {name: sorted(each)[int(len(each) * quantile)] for name, each in found.items()}


def joined(intervals: Sequence[Interval]) -> Interval:
    """Some intervals added into one."""
    whole = Interval(seconds=sum(each.seconds for each in intervals))
    for interval in intervals:
        whole.add(interval)
        whole.backlog_seconds += interval.backlog_seconds
        whole.capacity = interval.capacity
        whole.variability |= interval.variability
        for name, each in interval.queues.items():
            whole.queues.setdefault(name, Tally()).add(each)
    return whole


def gain_and_growth(small: Interval, large: Interval) -> tuple[float, float]:
    """The shares by which one interval's throughput, and its busy slots, exceed a smaller one's."""
    return large.slots_at(small.durations) / small.slots - 1, large.slots / small.slots - 1


def has_followed_slots(intervals: Sequence[Interval]) -> bool:
    """Whether the last of some intervals had far more slots than an earlier one, and no slower tasks."""
    *earlier, latest = intervals
    return any(
        latest.slots_at(each.durations) >= latest.slots >= GROWTH * each.slots
        for each in earlier
        if each.durations
    )
