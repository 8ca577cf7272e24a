"""The seam for a kind of worker: how its workers are heard, and said in the neutral form.

The other half of a kind is its broker, which says where its queues are. `aggregator/kinds.py` pairs the two.
"""

from collections.abc import Mapping
from typing import Protocol

from aggregator.brokers.samples import QueueSample
from aggregator.fleet.roster import Roster
from aggregator.model.fleet import Fleet
from aggregator.model.snapshot import Snapshot
from aggregator.runtime.jobs import Jobs
from heartbeat.kinds import Terms
from heartbeat.outages import Outage


class WorkerKind(Protocol):
    """Feeds a roster with what the workers of one kind say about themselves."""

    terms: Terms
    roster: Roster
    listening: Outage
    """Why the workers cannot be heard, while they cannot."""
    following_tasks: Outage
    """Why their single tasks cannot be followed, while they cannot."""
    subscription: object | None
    """A new value each time that listening begins, and None while it fails."""
    expects_replies: bool
    """Whether workers have just been asked something, so that the next sample should come soon."""

    def start(self, jobs: Jobs) -> None:
        """Start whatever listens to the workers between samples."""

    async def hear_workers(self, now: float, *, last: Snapshot, is_leader: bool) -> None:
        """Bring the roster up to date with what the workers have said."""

    def hear_tasks(self, fleet: Fleet, samples: Mapping[str, QueueSample], now: float) -> None:
        """Add to the roster's activity the tasks that no sidecar has told of."""

    def awaited(self, now: float) -> int:
        """How many workers have not yet had the time to say all that they will."""
