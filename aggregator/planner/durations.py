"""A task's mean duration, by Little's law: the time that slots were busy, over the tasks that they did."""

import math
from dataclasses import dataclass, field

from aggregator.planner.inputs import QueueObservation

_LOOK_SECONDS = 2.0
"""The time between two counts of a worker's running tasks: a heartbeat."""
_FIRST_LOOK_SECONDS = 2 * _LOOK_SECONDS
"""How long a slot may look busy before its task's start has been counted."""
_EQUAL_TASKS, _LEAST_SECONDS = 300, 90
"""The mean is over this many tasks, more the more they vary, and over at least this long and one duration."""
_LATELY_SECONDS, _LATELY_TASKS = 20, 10
"""The least time and tasks that can show that durations have changed."""
_FRESH_SHARE = 0.25
"""A task that has just started comes to count as half done over about this share of a duration."""
_OTHER_KIND = 1.6
"""Means that differ by this factor are of different kinds of task."""
_DEVIATIONS = 3.5
"""Standard deviations of the number of running tasks that are put down to chance."""


@dataclass(slots=True)
class Lately:
    """Fading sums over the last two durations or so."""

    seconds: float = 0
    busy_seconds: float = 0
    started: float = 0
    finished: float = 0


@dataclass(slots=True)
class DurationMoments:
    """Fading sums over many tasks, which are dropped when the latest tasks are clearly different."""

    busy_seconds: float = 0
    finished: float = 0
    running: float = 0
    lately: Lately = field(default_factory=Lately)
    usual: tuple[float, float] = 0, 0
    fresh: float = 0
    """The tasks by which the running count has only just risen, which have done next to nothing yet."""
    waited: float = 0
    """The tasks that started while this queue had a backlog, and so are known to be its own."""

    def add(self, seen: QueueObservation, seconds: float, *, finished: float, variability: float) -> None:
        """Count what the slots did over these seconds."""
        running, started, known = seen.running, seen.started, self.mean_seconds or 0
        least_seconds = max(_LEAST_SECONDS, known)
        decay = math.exp(-min(started / _EQUAL_TASKS / (1 + variability), seconds / least_seconds))
        self.busy_seconds = self.busy_seconds * decay + running * seconds
        self.waited = self.waited * decay + started * (seen.queued + seen.reserved >= 1)
        # A running task is half done on average, so one that has not ended still tells something.
        ageing = math.exp(-seconds / known / _FRESH_SHARE) if known else 0
        fresh = min(max(0, self.fresh + running - self.running) * ageing, running)
        self.finished = max(0, self.finished * decay + (started + finished - fresh + self.fresh) / 2)
        self.running, self.fresh = running, fresh
        mean, lately = self.mean_seconds or 0, self.lately
        decay = math.exp(-seconds / max(_LATELY_SECONDS, 2 * mean))
        lately.seconds = lately.seconds * decay + seconds
        lately.busy_seconds = lately.busy_seconds * decay + running * seconds
        lately.started = lately.started * decay + started
        lately.finished = lately.finished * decay + finished
        if self._have_changed(mean, variability, has_backlog=seen.queued > running):
            self.busy_seconds = lately.busy_seconds
            self.finished = max(0, lately.started + lately.finished - fresh) / 2

    def remember(self) -> None:
        """Note the present sums, as those of the usual tasks."""
        self.usual = self.busy_seconds, self.finished

    def usual_or(self, seconds: float) -> float:
        """The duration of the usual tasks, or this one if those are not known to be of another kind."""
        busy_seconds, finished = self.usual
        usual = busy_seconds / finished if finished >= _LATELY_TASKS else seconds
        return usual if max(usual, seconds) > _OTHER_KIND * min(usual, seconds) else seconds

    def forget_burst(self) -> None:
        """Go back to the usual tasks, if a burst's have been of another kind."""
        if self.usual_or(mean := self.mean_seconds or 0) != mean:
            (self.busy_seconds, self.finished), self.lately = self.usual, Lately()

    @property
    def mean_seconds(self) -> float | None:
        """The mean duration of a task, or None until any has been seen."""
        # Slots show as busy a heartbeat before their starts are counted.
        if self.finished <= 0 and self.busy_seconds <= _FIRST_LOOK_SECONDS * self.running:
            return None
        # Tasks that are never seen running took less than the time between two looks, all together.
        return max(self.busy_seconds, 0.5) / max(self.finished, (self.running - self.fresh) / 2, 0.5)

    def _have_changed(self, mean: float, variability: float, *, has_backlog: bool) -> bool:
        """Whether far more or fewer slots have been busy than the latest tasks would need, at this mean."""
        lately = self.lately
        fewest, most = sorted((lately.started, lately.finished))
        if lately.seconds < _LATELY_SECONDS / 2:
            return False
        busy, low, high = (
            each / lately.seconds for each in (lately.busy_seconds, mean * fewest, mean * most)
        )
        are_shorter = fewest >= _LATELY_TASKS and busy < low - _DEVIATIONS * math.sqrt(low)
        # Busy slots vary by chance with the number of tasks, and with how uneven their durations are.
        # Without a backlog they also vary with the moment of each look. With one they are always full.
        uneven = busy * variability * mean if has_backlog else high * (variability * mean + _LOOK_SECONDS)
        chance = _DEVIATIONS * math.sqrt((high * mean + uneven) / lately.seconds)
        return are_shorter or busy > 1 + high + chance
