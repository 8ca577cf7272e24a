"""Estimates whose tasks fill the slots that some queues share, where the workers tell only their totals.

Each queue's starts and mean duration predict how many of its tasks still run. The workers' count then
corrects the predictions and the durations alike, each by as much as it is in doubt: a Kalman filter. So a
queue is found slow if the slots stay full after its starts, and quick if they do not.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from aggregator.queues.names import OVERHEAD_SECONDS
from heartbeat.models import BEAT_SECONDS

_FIRST_DOUBT = 3.0
"""The variance of the logarithm of an unknown duration: about 1 s, give or take a factor of thirty."""
_DOUBT_PER_SECOND = 0.001
"""How fast a duration's doubt grows back: it may change severalfold within a quarter of an hour."""
_COUNT_DOUBT = 0.3
"""The variance of a count of running tasks, which is not taken at the same instant as that of the starts."""
_LONGEST_STEP = math.log(2)
"""A correction at most doubles or halves a duration. One that is cut short leaves the doubt as it was."""


@dataclass(slots=True)
class _Share:
    """One queue's part of the slots."""

    running: float = 0
    chance: float = 0
    """The variance of `running`, given the duration: any of its tasks may have ended or not."""
    task_seconds: float = 1
    doubt: float = _FIRST_DOUBT
    """The variance of the logarithm of `task_seconds`."""
    slope: float = 0
    """How much `running` grows with the logarithm of `task_seconds`."""

    @property
    def variance(self) -> float:
        """How far `running` may be off, for both reasons."""
        return self.chance + self.slope**2 * self.doubt

    def predict(self, started: float, seconds: float, all_running: float) -> None:
        """Let some time pass, in which these tasks have started and others ended."""
        if started > 2 * (all_running + 1) and seconds:  # Most have ended already, which bounds their length.
            self.task_seconds = min(self.task_seconds, seconds * (all_running + 1) / started)
        durations = max(seconds / self.task_seconds, 1e-9)
        old_left = math.exp(-durations)
        new_left = -math.expm1(-durations) / durations
        old, new = self.running * old_left, started * new_left
        self.slope = self.slope * old_left + old * durations + new - started * old_left
        self.chance = self.chance * old_left**2 + old * (1 - old_left) + new * (1 - new_left)
        self.running = old + new
        self.doubt = min(_FIRST_DOUBT, self.doubt + _DOUBT_PER_SECOND * seconds)


class SharedSlots:
    """Follows the running tasks and the durations of the queues that some workers share."""

    def __init__(self, queues: Collection[str]) -> None:
        self._shares = {name: _Share() for name in queues}
        self._unreported_seconds = 0.0

    @property
    def running(self) -> dict[str, float]:
        """Each queue's running tasks."""
        return {name: each.running for name, each in self._shares.items()}

    @property
    def task_seconds(self) -> dict[str, float]:
        """Each queue's mean duration."""
        return {name: each.task_seconds for name, each in self._shares.items()}

    def update(
        self,
        running: float,
        started: Mapping[str, float],
        seconds: float,
        *,
        is_assumed: bool = False,
        seen: Mapping[str, float] | None = None,
    ) -> None:
        """Take in the tasks that run in all, and each queue's starts over these seconds.

        Tasks that are only assumed to run go to no queue, unless some queue has had starts.
        `seen` has each queue's running tasks, where the broker shows them.
        """
        shares = self._shares
        self._unreported_seconds += seconds
        # Starts come with heartbeats, so a sample between two of them tells nothing.
        if self._unreported_seconds >= BEAT_SECONDS or any(map(started.get, shares)):
            for name, each in shares.items():
                each.predict(started.get(name, 0), self._unreported_seconds, running)
                if seen:
                    _correct([each], seen[name])
            if not seen:
                _correct(list(shares.values()), running)
            self._unreported_seconds = 0
        weights = seen if seen and any(seen.values()) else self.running
        total, even = sum(weights.values()), (not is_assumed) / len(shares)
        for name, each in shares.items():
            each.running = running * (weights[name] / total if total else even)
            if not running:
                each.chance = each.slope = 0


def _correct(shares: Sequence[_Share], running: float) -> None:
    """Move some queues' shares and durations towards those with which so many tasks would run."""
    error = running - sum(each.running for each in shares)
    chance = _COUNT_DOUBT + sum(each.chance for each in shares)
    variance = _COUNT_DOUBT + sum(each.variance for each in shares)
    for each in shares:
        gain, duration_gain = each.variance / variance, each.slope * each.doubt / variance
        each.running = max(0, each.running + gain * error)
        step = min(max(duration_gain * error, -_LONGEST_STEP), _LONGEST_STEP)
        each.task_seconds = max(OVERHEAD_SECONDS, each.task_seconds * math.exp(step))
        if abs(step) < _LONGEST_STEP:
            each.doubt *= 1 - duration_gain * each.slope
        each.slope *= 1 - gain
        each.chance *= 1 - each.chance / chance
