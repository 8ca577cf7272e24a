"""A pod as the snapshot has it, and what is remembered about its pool."""

import math
from dataclasses import dataclass
from statistics import median_low
from typing import NamedTuple

from heartbeat.models import STALE_SECONDS, Heartbeat, Outcome
from heartbeat.readings import Name, Record, Seconds

GRACE_MARGIN = 1.5
"""The advised grace period, in multiples of the longest task: the next task may be longer still."""


class SeenPod(Record, frozen=True):
    """A pod's latest heartbeat, and when Redis received it."""

    id: str
    heartbeat: Heartbeat
    at: float

    def is_stale(self, now: float) -> bool:
        """Whether its sidecar has fallen silent."""
        return abs(now - self.at) > STALE_SECONDS

    def remembers(self, when: float) -> bool:
        """Whether its run directory, which a reboot of its node empties, was there at that time."""
        return self.at - self.heartbeat.age_seconds <= when


class Stranger(NamedTuple):
    """A worker on another broker or database than this aggregator's."""

    pod: SeenPod
    broker: str


@dataclass(frozen=True, slots=True)
class PastDrain:
    """A drain that has ended, or reached its deadline."""

    id: str
    pod: Name
    began_at: Seconds
    seconds: Seconds
    outcome: Outcome


@dataclass(frozen=True, slots=True)
class Pool:
    """What is remembered about a pool, even while it has no pods. Stored data."""

    seen_at: Seconds = 0
    queues: tuple[Name, ...] = ()
    slots_per_pod: int | None = None
    grace_seconds: Seconds | None = None
    starts: tuple[tuple[str, Seconds], ...] = ()
    """For its latest pods: the id, and the seconds from the sidecar's start until it was ready."""
    longest_seconds: Seconds = 0
    """The longest drain or task that has been seen."""
    longest_at: Seconds = 0
    drains: tuple[PastDrain, ...] = ()
    is_tapped: bool | None = None
    """Whether all of its ready workers last had the tap."""
    runs_beat: bool = False
    """Whether its pods last sent the periodic schedule, as only one should."""

    @property
    def start_seconds(self) -> float | None:
        """How long its pods usually take to become ready, if any has been seen to."""
        return median_low(seconds for _, seconds in self.starts) if self.starts else None

    @property
    def recommended_grace_seconds(self) -> int | None:
        """A grace period that would outlast its longest task or drain."""
        return math.ceil(GRACE_MARGIN * self.longest_seconds) or None
