"""What the planner has learned from its observations so far."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

BUCKET_SECONDS = 5.0
"""Longer than two heartbeats, so that the steps in which workers report do not look like bursts."""
_DEVIATIONS = 1.5
"""Standard deviations of a Poisson count that are put down to chance."""
_FIRST_LOOK_SECONDS = 4.0
"""Two heartbeats, by when a running task's start has been counted."""
# A task's duration is a mean over about this many tasks, or this long if that is more.
_DURATION_TASKS, _DURATION_SECONDS = 500, 90


class Rate(NamedTuple):
    """A count of tasks over some seconds."""

    tasks: float
    seconds: float

    @property
    def value(self) -> float:
        """Tasks a second."""
        return self.tasks / self.seconds

    @property
    def sure(self) -> float:
        """The rate, less what chance alone could have added, which the HPA would keep for five minutes."""
        return max(self.tasks / 2, self.tasks - _DEVIATIONS * math.sqrt(self.tasks)) / self.seconds


@dataclass(slots=True)
class Arrivals:
    """Arrivals in each bucket of time, oldest first. The last bucket is still filling."""

    counts: list[float] = field(default_factory=lambda: [0.0])
    open_seconds: float = 0

    def add(self, arrived: float, seconds: float, *, memory_seconds: float) -> None:
        """Count the tasks that arrived over these seconds."""
        self.counts[-1] = round(self.counts[-1] + arrived, 2)
        closed, self.open_seconds = divmod(self.open_seconds + seconds, BUCKET_SECONDS)
        self.counts += [0.0] * int(closed)
        del self.counts[: -math.ceil(memory_seconds / BUCKET_SECONDS) - 1]

    def rate(self, seconds: float, *, at_least: float) -> Rate:
        """The rate over about the last `seconds`. A shorter history is spread over `at_least` seconds."""
        recent = self.counts[-round(seconds / BUCKET_SECONDS) - 1 :]
        span = (len(recent) - 1) * BUCKET_SECONDS + self.open_seconds
        return Rate(sum(recent), max(span, at_least, BUCKET_SECONDS))


@dataclass(slots=True)
class Durations:
    """Little's law: the time that slots were busy, over the tasks that they got through."""

    busy_seconds: float = 0
    finished: float = 0
    running: float = 0

    def add(self, seconds: float, *, running: float, started: float, finished: float) -> None:
        """Count what the slots did over these seconds."""
        decay = math.exp(-min(started / _DURATION_TASKS, seconds / _DURATION_SECONDS))
        self.busy_seconds = self.busy_seconds * decay + running * seconds
        # A running task is half done on average, so one that has not ended still tells something.
        self.finished = self.finished * decay + (started + finished) / 2
        self.running = running

    @property
    def mean_seconds(self) -> float | None:
        """The mean duration of a task, or None until any has been seen."""
        # Slots show as busy a heartbeat before their starts are counted.
        if self.finished <= 0 and self.busy_seconds <= _FIRST_LOOK_SECONDS * self.running:
            return None
        # Tasks that are never seen running took less than the time between two looks, all together.
        return max(self.busy_seconds, 0.5) / max(self.finished, self.running / 2, 0.5)
