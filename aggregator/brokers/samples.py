"""What one reading of the broker says about one queue, in the same form for every broker."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct, field

from aggregator.brokers.sightings import Sighting

MAX_SAMPLED_QUEUES = 10_000
"""The most queues that one sample reads, which bounds its time. Those that triggers name come first."""


class Rates(NamedTuple):
    """Tasks a second into and out of a queue, as the broker measures them."""

    published: float
    delivered: float


class Imminent(NamedTuple):
    """Scheduled tasks of one name that are about to fall due."""

    name: str
    tasks: float
    is_held: bool
    notice_seconds: float
    """For how long each counts as imminent."""


class QueueSample(Struct):
    """One queue as the broker has it. A held task has gone to some worker, and is not yet acknowledged."""

    queued: float = 0
    unpromoted: float = 0
    """The queued tasks that have fallen due, and must yet be moved to where workers fetch."""
    queued_names: dict[str, int] = field(default_factory=dict)
    """The due tasks by name, as far as they have been read."""
    queued_scheduled: float = 0
    queued_expired: float = 0
    """Tasks past their `expires`, which are in none of the other counts."""
    imminent: list[Imminent] = field(default_factory=list)
    """The scheduled tasks, queued or held, that are about to fall due."""
    held: dict[str, int] = field(default_factory=dict)
    """The held tasks that are due, by name. The empty name stands for any."""
    held_scheduled: float = 0
    held_for_eta: float = 0
    """The due tasks that a worker took before they were due."""
    retired: dict[str, int] = field(default_factory=dict)
    """By name: the due ETA tasks that have ceased to be held since the last sample."""
    held_lately: float = 0
    """The held tasks that may have come too recently for a sidecar to have reported them."""
    held_long: float = 0
    """The held tasks that have been due for at least the horizon's `long_seconds`."""
    held_expired: float = 0
    """The held tasks past the visibility timeout, which any live worker would put back in the queue."""
    at_risk: str | None = None
    """A warning, if the broker is about to deliver a held task a second time."""
    published: int = 0
    """The tasks seen to arrive since the last sample. One that is taken at once is not seen."""
    delivered: int = 0
    """The tasks seen to leave for a worker since the last sample."""
    shows_messages: bool = True
    """Whether single messages can be seen. Otherwise the held tasks are worked out from the workers."""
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
    consumers: int | None = None
    rates: Rates | None = None
    lag_seconds: float = 0
    """How old the broker's own rates and its count of held tasks may be."""
    keeps_order: bool = False
    """Whether the broker gives out no task while an earlier one of the same group is held."""
    queued_lag_seconds: float = 0
    """How old even its count of queued tasks may be."""
    limit: str | None = None
    """A setting of the queue's policy by which it may drop tasks."""
    blocked: tuple[tuple[str, str], ...] = ()
    """The pod and key of each worker that takes nothing, because scheduled tasks fill its prefetch."""
    may_be_deleted: bool = False
    """The broker no longer shows it, and no worker consumes it."""
    guessed_starts: float = 0
    """Those of its latest starts that may have been another queue's."""
    needs_holder: bool = False
    """A pod must stay: tasks may run unseen, or scheduled ones would be queued again without it."""
    declared: bool = False
    estimated: bool = False
    doubt: str | None = None
    """Why this queue could not be read, or not yet to its end."""
    warning: str | None = None

    @property
    def held_due(self) -> int:
        """All the held tasks that are due."""
        return sum(self.held.values())


Samples = Mapping[str, QueueSample]


@dataclass(frozen=True, slots=True)
class Horizon:
    """The times against which a sample sorts tasks into due, imminent and scheduled."""

    now: float
    lead_seconds: Callable[[str], float]
    """For a queue's name, how soon a scheduled task must fall due to be imminent."""
    long_seconds: float
