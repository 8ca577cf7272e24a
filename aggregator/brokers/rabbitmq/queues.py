"""Counts the tasks in RabbitMQ's queues."""

import asyncio
from collections import deque
from collections.abc import Collection, Mapping
from functools import partial
from itertools import islice
from types import MappingProxyType

from aggregator.brokers.held_totals import add_held_tasks
from aggregator.brokers.rabbitmq.blocking import BlockedWorkers
from aggregator.brokers.rabbitmq.connection import AmqpConnection
from aggregator.brokers.rabbitmq.depths import Depth, Depths
from aggregator.brokers.rabbitmq.management import LAG_SECONDS, Management, Statistics
from aggregator.brokers.samples import Horizon, QueueSample
from aggregator.brokers.sightings import BEFORE_WE_LOOKED, Sighting
from aggregator.model.fleet import Fleet

_WATCHED_AT_ONCE = 20
"""Idle queues to check at one look. Each costs a round trip, so more take turns."""

_NO_LEADER = "RabbitMQ shows neither its backlog nor its workers any more: check that the queue has a leader"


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
        """The queues that had a backlog and consumers and now show neither, as with no quorum leader."""
        self._turns: deque[str] = deque()
        self._blocked = BlockedWorkers()

    async def sample(self, queues: Collection[str], horizon: Horizon, fleet: Fleet) -> dict[str, QueueSample]:
        """Each queue's depth, with whatever the management API and its workers add."""
        statistics = await self._management.read(queues) if self._management else {}
        busy = self._blank | {queue for queue, depth in self._last.items() if depth.ready and depth.consumers}
        before, self._last = self._last, await self._connection.call(partial(self._depths.read, queues))
        self._blank = {queue for queue in busy if self._last.get(queue) == Depth(exists=True)}
        warning = self._management.outage.description if self._management else None
        told = {queue: statistics.get(queue, Statistics()) for queue in self._last}
        samples = {
            queue: _sample_of(depth, before.get(queue, depth), told[queue], warning)
            for queue, depth in self._last.items()
        }
        unacknowledged = {
            queue: told[queue].unacknowledged if depth.exists else 0 for queue, depth in self._last.items()
        }
        await asyncio.to_thread(self._blocked.mark, samples, unacknowledged, fleet, horizon.now)
        await asyncio.to_thread(add_held_tasks, samples, unacknowledged, fleet)
        for queue in self._blank:
            if any(each.setup.is_ready for each in fleet.groups_of([queue])):
                samples[queue].doubt = _NO_LEADER
        return samples

    async def has_grown(self, queues: Collection[str]) -> bool:
        """Whether one of the queues whose turn it is has grown since the last sample."""
        if set(self._turns) != set(queues):
            self._turns = deque(queues)
        self._turns.rotate(_WATCHED_AT_ONCE)
        depths = await self._connection.call(
            partial(self._depths.read, list(islice(self._turns, _WATCHED_AT_ONCE)))
        )
        return any(depth.ready > self._last.get(queue, depth).ready for queue, depth in depths.items())


def _sample_of(depth: Depth, before: Depth, statistics: Statistics, warning: str | None) -> QueueSample:
    return QueueSample(
        queued=depth.ready,
        delivered=max(0, before.ready - depth.ready),
        declared=depth.exists or depth.refusal is not None,
        shows_messages=False,
        queued_since=BEFORE_WE_LOOKED,
        consumers=depth.consumers,
        rates=statistics.rates,
        lag_seconds=LAG_SECONDS,
        limit=statistics.limit,
        doubt=depth.refusal and f"RabbitMQ does not tell this queue's depth: {depth.refusal}",
        warning=warning,
    )
