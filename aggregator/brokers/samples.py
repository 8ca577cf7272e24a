"""What one reading of the broker says about one queue."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from aggregator.brokers.sightings import Sighting

MAX_SAMPLED_QUEUES = 10_000
"""The most queues that one sample reads, which bounds its time. Those that triggers name come first."""


class Rates(NamedTuple):
    """Tasks a second into and out of a queue, as the broker measures them."""

    published: float
    delivered: float


@dataclass(frozen=True, slots=True)
class Totals:
    """A queue's counts, from a broker that cannot show its messages."""

    consumers: int
    unacknowledged: int | None = None
    rates: Rates | None = None
    lag_seconds: float = 0
    """How old `unacknowledged` and `rates` may be."""
    has_gone_blank: bool = False
    """It had a backlog and consumers and now shows neither, as a quorum queue with no leader does."""
    limit: str | None = None
    """A setting of its policy by which it may drop tasks."""


class Imminent(NamedTuple):
    """Scheduled tasks of one name that are about to fall due."""

    name: str
    tasks: float
    is_held: bool
    notice_seconds: float
    """For how long each counts as imminent."""


@dataclass(slots=True)
class QueueSample:
    """One queue as the broker has it. A held task has gone to some worker, and is not yet acknowledged."""

    queued: float = 0
    unpromoted: float = 0
    """Those of the queued tasks that have fallen due, and must yet be moved to where workers fetch."""
    queued_scheduled: float = 0
    queued_expired: float = 0
    """Past their `expires`, and in none of the other counts."""
    imminent: list[Imminent] = field(default_factory=list)
    """Those of the scheduled tasks, queued or held, that are about to fall due."""
    held: Counter[str] = field(default_factory=Counter)
    """The held tasks that are due, by name."""
    held_scheduled: float = 0
    held_for_eta: float = 0
    """Those of the due tasks that a worker took before they were due."""
    retired: Counter[str] = field(default_factory=Counter)
    """By name: how many of those have ceased to be held since the last sample."""
    held_lately: float = 0
    """Held tasks that fell due too recently for a sidecar to have reported them."""
    held_long: float = 0
    """Held tasks that have been due for at least the horizon's `long_seconds`."""
    held_expired: float = 0
    """Held tasks past the visibility timeout, which any live worker would put back in the queue."""
    at_risk: str | None = None
    """A warning, if the broker is about to deliver a held task a second time."""
    published: int = 0
    """Tasks seen to arrive since the last sample. One that is taken at once is not seen."""
    started: int = 0
    """Tasks that have started since the last sample, where the broker shows that and workers do not."""
    delivered: int = 0
    """Tasks seen to leave for a worker since the last sample."""
    taken: list[Sighting] = field(default_factory=list)
    """The messages that workers have begun to hold since the last sample."""
    released: list[Sighting] = field(default_factory=list)
    """The messages that workers no longer hold."""
    dequeued: list[Sighting] = field(default_factory=list)
    """The messages that are no longer in the place in the queue where they were."""
    dequeued_unknown: int = 0
    """How many more have left the queue, which were not being followed."""
    queued_since: float = math.inf
    """The earliest `since` among the queued messages."""
    declared: bool = False
    estimated: bool = False
    totals: Totals | None = None
    doubt: str | None = None
    """Why this queue could not be read, or not yet to its end."""
    warning: str | None = None

    @property
    def messages(self) -> float:
        """All of the queue's tasks that the broker has, queued or held."""
        return (
            self.queued
            + self.queued_scheduled
            + self.queued_expired
            + self.held.total()
            + self.held_scheduled
        )


@dataclass(frozen=True, slots=True)
class Horizon:
    """The times against which a sample sorts tasks into due, imminent and scheduled."""

    now: float
    lead_seconds: Callable[[str], float]
    """For a queue's name, how soon a scheduled task must fall due to be imminent."""
    long_seconds: float
