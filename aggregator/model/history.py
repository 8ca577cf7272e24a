"""What a queue or a pool did over some time, and the summary of its recent waits."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from aggregator.model.moments import Moments
from heartbeat.readings import Seconds

RECENT_SECONDS = 300
"""The span of the measured wait, and of the figures for each task name."""
KEEP_SECONDS = 30 * 86400
"""How far back the history reaches."""
WAIT_SHARE = 0.95
"""The share of tasks that a wait target is for."""
METRIC_BUCKETS = (0.1, 0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 14400)
"""The upper bounds of Prometheus's histograms, in seconds. The usual targets are among them."""


class Cause(StrEnum):
    """Why tasks were waiting."""

    MAXIMUM = "at its maximum"
    PAUSED = "scaling paused"
    NOT_SCALED = "nothing scales it"
    UNSERVED = "no worker consumes it"
    THROTTLED = "held beside free slots"
    STARTING = "pods starting"
    SATURATED = "saturated"
    PREFETCH = "held in prefetch"
    TOO_FEW = "too few pods asked for"


class MeasuredWait(NamedTuple):
    """Percentiles of the wait in seconds, over the tasks that started in the last RECENT_SECONDS."""

    p50: float
    p95: float
    p99: float
    tasks: int
    estimated: bool


class Cumulative(NamedTuple):
    """A histogram for Prometheus, which only ever grows."""

    counts: tuple[float, ...] = (0,) * (len(METRIC_BUCKETS) + 1)
    """One for each of METRIC_BUCKETS, and one for all that are longer."""
    seconds: float = 0


@dataclass(frozen=True, slots=True)
class RecentWaits:
    """What the lease holder has measured of one queue, for every replica to show. Stored data."""

    at: Seconds
    measured: MeasuredWait | None = None
    cause: Cause | None = None
    """Why tasks have mostly been waiting."""
    waits: Cumulative = field(default_factory=Cumulative)
    durations: Cumulative = field(default_factory=Cumulative)
    late: float = 0
    """The tasks that have ever started later than the target."""
    moments: Moments = field(default_factory=Moments)
    """Of the latest durations."""
    backlog: tuple[tuple[Seconds, float], ...] = ()
    """Since when how many tasks have waited, oldest first. A replica that starts afresh takes it up."""
