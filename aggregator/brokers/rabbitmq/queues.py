"""Counts the tasks in RabbitMQ's queues."""

from collections import deque
from collections.abc import Collection, Mapping
from functools import partial
from itertools import islice
from types import MappingProxyType

from aggregator.brokers.rabbitmq.connection import AmqpConnection
from aggregator.brokers.rabbitmq.depths import Depth, Depths
from aggregator.brokers.rabbitmq.management import LAG_SECONDS, Management, Statistics
from aggregator.brokers.samples import Horizon, QueueSample, Totals
from aggregator.brokers.sightings import Sighting

_WATCHED_AT_ONCE = 20
"""Idle queues to check at one look. Each costs a round trip, so more take turns."""


class RabbitQueues:
    """The QueueReader for RabbitMQ."""

    caught_up = True
    sightings: Mapping[str, Sighting] = MappingProxyType({})

    def __init__(self, connection: AmqpConnection, management: Management | None) -> None:
        self._connection = connection
        self._management = management
        self._depths = Depths()
        self._last: dict[str, Depth] = {}
        self._blank: set[str] = set()
        self._turns: deque[str] = deque()

    async def sample(self, queues: Collection[str], horizon: Horizon) -> dict[str, QueueSample]:
        """Each queue's depth, with whatever the management API adds."""
        statistics = await self._management.read(queues) if self._management else {}
        busy = self._blank | {queue for queue, depth in self._last.items() if depth.ready and depth.consumers}
        self._last = await self._connection.call(partial(self._depths.read, queues))
        self._blank = {queue for queue in busy if self._last.get(queue) == Depth(exists=True)}
        warning = self._management.outage.description if self._management else None
        return {
            queue: _sample_of(
                depth, statistics.get(queue, Statistics()), warning, is_blank=queue in self._blank
            )
            for queue, depth in self._last.items()
        }

    async def has_grown(self, queues: Collection[str]) -> bool:
        """Whether one of the queues whose turn it is has grown since the last sample."""
        if set(self._turns) != set(queues):
            self._turns = deque(queues)
        self._turns.rotate(_WATCHED_AT_ONCE)
        depths = await self._connection.call(
            partial(self._depths.read, list(islice(self._turns, _WATCHED_AT_ONCE)))
        )
        return any(depth.ready > self._last.get(queue, depth).ready for queue, depth in depths.items())


def _sample_of(depth: Depth, statistics: Statistics, warning: str | None, *, is_blank: bool) -> QueueSample:
    unacknowledged = statistics.unacknowledged if depth.exists else 0
    return QueueSample(
        queued=depth.ready,
        declared=depth.exists or depth.refusal is not None,
        totals=Totals(
            depth.consumers, unacknowledged, statistics.rates, LAG_SECONDS, is_blank, statistics.limit
        ),
        doubt=depth.refusal and f"RabbitMQ does not tell this queue's depth: {depth.refusal}",
        warning=warning,
    )
