"""Corrects the queueing model by the waits that are measured."""

from dataclasses import dataclass

from aggregator.planner.inputs import QueueObservation

AIM = 0.035
"""The share of late tasks to steer to. It is under the 5% that are allowed, to leave room for surprises."""
LEAST_MARGIN, MOST_MARGIN = -0.15, 1.5
"""Bounds on the correction. Beyond them the cause is elsewhere."""
_MEASURING_SECONDS = 15.0
"""The longest from a task's start until its wait has been measured."""
_STEP = 0.1
"""How far the margin falls over one horizon in which no task is late."""
_HORIZON_SECONDS, _HORIZON_TASKS = 900, 200
"""The horizon is at least both: many times the delay of the HPA, so that the two cannot oscillate."""


@dataclass(slots=True)
class Correction:
    """An integral controller on the share of late tasks."""

    margin: float = 0
    """Extra load to plan for, as a share."""
    paused_seconds: float = 0

    def observe(self, seen: QueueObservation, seconds: float, *, arrival_rate: float, wait: float) -> None:
        """Move the margin by the waits that have just been measured."""
        if self.paused_seconds:
            self.paused_seconds = max(0, self.paused_seconds - seconds * (seen.oldest_seconds <= wait))
        else:
            horizon = max(arrival_rate * _HORIZON_SECONDS, _HORIZON_TASKS)
            moved = self.margin + _STEP * (seen.late / AIM - seen.judged) / horizon
            self.margin = min(max(moved, LEAST_MARGIN), MOST_MARGIN)

    def pause(self) -> None:
        """Ignore the waits of the tasks that are late now."""
        self.paused_seconds = _MEASURING_SECONDS
