"""The spread of measured durations, which the history keeps for the planner."""

import math
from collections.abc import Iterable
from typing import NamedTuple

_TASKS = 5000
"""The sums fade over this many tasks, since a few long ones make most of the spread."""
_LEAST_TASKS = 30
"""The fewest durations from which their spread is estimated."""


class Moments(NamedTuple):
    """Fading sums of tasks, their durations, and the squares of those. Stored data."""

    tasks: float = 0
    seconds: float = 0
    squares: float = 0

    def add(self, durations: Iterable[tuple[float, float]]) -> "Moments":
        """New sums that also have these durations, each of which is given with its count."""
        tasks = seconds = squares = 0.0
        for each, count in durations:
            tasks = tasks + count
            seconds = seconds + count * each
            squares = squares + count * each * each
        kept = math.exp(-tasks / _TASKS)
        return Moments(
            kept * self.tasks + tasks, kept * self.seconds + seconds, kept * self.squares + squares
        )

    @property
    def variability(self) -> float | None:
        """The variance over the squared mean, or None while that is unknown."""
        if self.tasks < _LEAST_TASKS or self.seconds <= 0:
            return None
        return max(0.0, self.squares * self.tasks / self.seconds**2 - 1)
