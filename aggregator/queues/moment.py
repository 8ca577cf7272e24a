"""What one sample shows of the whole fleet, which each queue's record is given beside its own figures."""

from collections.abc import Mapping, Set
from typing import NamedTuple

from aggregator.model.queue import Durations
from aggregator.queues.running import RunningTasks


class Moment(NamedTuple):
    """The time of a sample, and the figures that belong to no one queue."""

    now: float
    seconds: float
    """The time since the last sample."""
    observed_seconds: float
    """The same, or 0 if that was too long to have been observed."""
    is_warm: bool
    is_starting: bool
    """Whether any pod is starting, whose queues may not be known yet."""
    lag_seconds: float
    """How long after its start a task may be counted, on the slowest worker."""
    durations: Mapping[tuple[str, str], Durations]
    started: Mapping[str, float]
    """By queue: the tasks that have started since the last sample."""
    running: RunningTasks
    backed_up: Set[str]
    """The queues that have tasks in the broker."""
