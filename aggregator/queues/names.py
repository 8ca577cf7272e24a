"""The task names that have figures of their own, and how long the tasks of each take."""

from collections import Counter
from collections.abc import Mapping

from aggregator.model.history import RECENT_SECONDS
from aggregator.model.queue import Durations
from aggregator.queues.periods import larger
from heartbeat.activity import OTHER

MAX_NAMES = 2000
"""Pairs of a queue and a name, in all: several times what a large app has."""
MAX_NAMES_PER_QUEUE = 500
"""So that one queue with a name for each customer leaves room for the other queues."""
_IDLE_SECONDS = 2 * RECENT_SECONDS
"""A name that is not heard of for this long has no recent figures left, and gives up its place."""
_MEAN_TASKS = 100
"""A name's mean duration is over about this many of its latest tasks."""
OVERHEAD_SECONDS = 0.005
"""A worker's own time for each task, in which the slot is taken and the task is not running."""


class TaskNames:
    """The names that have a place, by queue."""

    def __init__(self) -> None:
        self._heard_at: dict[tuple[str, str], float] = {}
        self._counts: Counter[str] = Counter()
        self.durations: dict[tuple[str, str], Durations] = {}
        """By queue and name, since this replica started."""

    def admit(self, queue: str, name: str, now: float) -> str:
        """The name that a task's figures go under: its own if that has a place or gets one, or else OTHER."""
        if (queue, name) not in self._heard_at:
            if len(self._heard_at) >= MAX_NAMES or self._counts[queue] >= MAX_NAMES_PER_QUEUE:
                return OTHER
            self._counts[queue] += 1
        self._heard_at[queue, name] = now
        return name

    def add_durations(self, queue: str, name: str, ended: Durations) -> None:
        """Take in tasks that have ended. Past the limit, the name that was quiet longest is forgotten."""
        before = self.durations.pop((queue, name), None) or Durations(0, 0, 0)
        weight = min(before.tasks, _MEAN_TASKS)
        longest = max(ended.longest_seconds, before.longest_seconds)
        mean = (weight * before.mean_seconds + ended.tasks * ended.mean_seconds) / (weight + ended.tasks or 1)
        peak = larger(before.peak_bytes, ended.peak_bytes)
        self.durations[queue, name] = Durations(before.tasks + ended.tasks, mean, longest, peak)
        if len(self.durations) > MAX_NAMES:
            del self.durations[next(iter(self.durations))]

    def expire(self, now: float) -> None:
        """Free the places of names that have not been heard of for a while."""
        self._heard_at = {names: at for names, at in self._heard_at.items() if now - at < _IDLE_SECONDS}
        self._counts = Counter(queue for queue, _ in self._heard_at)


def mix_of(
    queue: str, counts: Mapping[str, int], durations: Mapping[tuple[str, str], Durations]
) -> tuple[tuple[float, float], ...]:
    """Of so many tasks by name: each name's share and duration. Empty unless most have a known duration."""
    known = [(count, found) for name, count in counts.items() if (found := durations.get((queue, name)))]
    if 2 * (tasks := sum(count for count, _ in known)) <= sum(counts.values()):
        return ()
    return tuple((count / tasks, each.mean_seconds + OVERHEAD_SECONDS) for count, each in known)
