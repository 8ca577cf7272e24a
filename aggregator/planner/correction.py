"""Corrects the queueing model by the waits that really occur.

No task's wait can be seen from outside, but the mean can: it is the waiting tasks over the arrival rate.
"""

import math
from dataclasses import dataclass

LEAST_MARGIN, MOST_MARGIN = -0.3, 0.6
"""Bounds on the correction. Beyond them the cause is elsewhere, such as the maximum of pods."""
_AIM = 0.08
"""The estimated share of late tasks to steer to. It is above 5%, since the estimate errs on the high side."""
_MARGIN_PER_SECOND = 2e-4
"""The gain of the correction. It takes many minutes, so that it cannot oscillate with the HPA."""
_LARGEST_ERROR = 10
"""One burst must not move the margin further than a long run of small misses."""
_THRIFT = 0.3
"""Going below the model is earned more slowly than going above it."""


@dataclass(slots=True)
class Correction:
    """An integral controller on the share of late tasks."""

    margin: float = 0
    """Extra load to plan for, as a share."""

    def observe(self, seconds: float, *, waiting: float, arrival_rate: float, wait_seconds: float) -> None:
        """Move the margin by what these seconds showed."""
        if arrival_rate <= 0:
            return
        error = min(_share_late(waiting / arrival_rate / wait_seconds) / _AIM - 1, _LARGEST_ERROR)
        if error < 0 and self.margin <= 0:
            error *= _THRIFT
        self.margin = min(max(self.margin + _MARGIN_PER_SECOND * error * seconds, LEAST_MARGIN), MOST_MARGIN)


def _share_late(mean_wait: float) -> float:
    """The most that can be late at this mean wait, in units of the target, if waits are exponential."""
    return mean_wait / math.e if mean_wait <= 1 else math.exp(-1 / mean_wait)
