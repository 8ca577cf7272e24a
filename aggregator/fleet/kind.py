"""The seam for a kind of worker: how the aggregator hears from the workers themselves.

The other half of a kind is its broker, which says where its queues are. `aggregator/kinds.py` pairs the two.
"""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Protocol

from aggregator.brokers.samples import QueueSample
from aggregator.model.account import Success
from aggregator.model.pod import SeenPod
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import Worker
from heartbeat.activity import Row
from heartbeat.kinds import Terms
from heartbeat.outages import Outage


class HeardTasks(NamedTuple):
    """What workers with no tap have told of their tasks."""

    rows: Sequence[Row] = ()
    """The tasks that have started and ended since the last sample."""
    running: Mapping[tuple[str, str], int] = MappingProxyType({})
    """The tasks that run now, by queue and name."""
    oldest_seconds: Mapping[tuple[str, str], float] = MappingProxyType({})
    """How long the oldest of those has run."""
    successes: Sequence[Success] = ()
    """The latest, which several samples in a row have."""


class TaskSource(Protocol):
    """Hears of single tasks from the workers themselves, where they tell."""

    outage: Outage

    async def listen(self) -> None:
        """Hear them for a while. It is called again whenever it ends."""

    def take(self, workers: Sequence[Worker], samples: Mapping[str, QueueSample], now: float) -> HeardTasks:
        """What has been heard since the last call."""


class WorkerKind(Protocol):
    """Knows what the workers of one kind say about themselves, beside what their sidecars report."""

    terms: Terms
    listening: Outage
    """Why the workers cannot be heard, while they cannot."""
    subscription: object | None
    """A new value each time that listening begins, and None while it fails."""
    expects_replies: bool
    """Whether workers have just been asked something, so that the next sample should come soon."""

    @property
    def tasks(self) -> TaskSource:
        """The source of figures by task name, for workers with no tap."""

    async def listen(self) -> None:
        """Hear the workers until the connection fails."""

    async def workers(
        self, pods: Sequence[SeenPod], now: float, *, last: Snapshot, is_leader: bool
    ) -> Sequence[Worker]:
        """Every worker, once: those that these pods report, and those that are only heard."""

    def has_heard_all(self, now: float) -> bool:
        """Whether every worker has had the time to say all that it will."""
