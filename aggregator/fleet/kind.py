"""The seam for a kind of worker: how the aggregator hears from the workers themselves.

The other half of a kind is its broker, which says where its queues are. `aggregator/kinds.py` pairs the two.
"""

from collections.abc import Sequence
from typing import Protocol

from aggregator.model.pod import SeenPod
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import Worker
from heartbeat.outages import Outage


class WorkerKind(Protocol):
    """Knows what the workers of one kind say about themselves, beside what their sidecars report."""

    listening: Outage
    """Why the workers cannot be heard, while they cannot."""
    subscription: object | None
    """A new value each time that listening begins, and None while it fails."""
    expects_replies: bool
    """Whether workers have just been asked something, so that the next sample should come soon."""

    async def listen(self) -> None:
        """Hear the workers until the connection fails."""

    async def workers(
        self, pods: Sequence[SeenPod], now: float, *, last: Snapshot, is_leader: bool
    ) -> Sequence[Worker]:
        """Every worker, once: those that these pods report, and those that are only heard."""

    def has_heard_all(self, now: float) -> bool:
        """Whether every worker has had the time to say all that it will."""
