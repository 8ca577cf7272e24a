"""The Broker interface, for RabbitMQ."""

from collections import deque
from collections.abc import Callable, Collection, Mapping
from functools import partial
from itertools import islice

from aggregator.broker import Envelope, Horizon, QueueSample, Reply, Totals
from aggregator.envelopes import identity_of
from aggregator.rabbit_broker.address import RabbitAddress
from aggregator.rabbit_broker.depths import Depth, Depths
from aggregator.rabbit_broker.events import Events
from aggregator.rabbit_broker.link import Link
from aggregator.rabbit_broker.management import LAG_SECONDS, Management, Statistics
from aggregator.rabbit_broker.remote_control import RemoteControl
from aggregator.rabbit_broker.returns import Returns
from aggregator.settings import AggregatorSettings
from aggregator.skips import Skips

_WATCHED_AT_ONCE = 20


class RabbitBroker:
    caught_up = True
    holdings = None

    def __init__(self, address: RabbitAddress, settings: AggregatorSettings, skips: Skips) -> None:
        prefix = settings.key_prefix
        self._link = Link(address)
        self._depths = Depths()
        self._events = Events(address, skips, exchange=settings.event_exchange, prefix=prefix)
        self._control = RemoteControl(self._link, skips, exchange=settings.control_exchange, prefix=prefix)
        self._returns = Returns(address)
        self._management = Management(settings.management, address) if settings.management else None
        self._last: dict[str, Depth] = {}
        self._blank: set[str] = set()
        self._turns: deque[str] = deque()

    async def aclose(self) -> None:
        self._link.close()
        self._events.close()
        if self._management:
            await self._management.aclose()

    async def sample(self, queues: Collection[str], horizon: Horizon) -> dict[str, QueueSample]:
        statistics = await self._management.read(queues) if self._management else {}
        busy = self._blank | {queue for queue, depth in self._last.items() if depth.ready and depth.consumers}
        self._last = await self._link.call(partial(self._depths.read, queues))
        self._blank = {queue for queue in busy if self._last.get(queue) == Depth(exists=True)}
        warning = self._management.outage.description if self._management else None
        return {
            queue: _sample_of(
                depth, statistics.get(queue, Statistics()), warning, is_blank=queue in self._blank
            )
            for queue, depth in self._last.items()
        }

    async def has_grown(self, queues: Collection[str]) -> bool:
        """Each queue costs a round trip, so many take turns."""
        if set(self._turns) != set(queues):
            self._turns = deque(queues)
        self._turns.rotate(_WATCHED_AT_ONCE)
        depths = await self._link.call(
            partial(self._depths.read, list(islice(self._turns, _WATCHED_AT_ONCE)))
        )
        return any(depth.ready > self._last.get(queue, depth).ready for queue, depth in depths.items())

    async def listen(self, *, on_start: Callable[[], None], on_event: Callable[[object], None]) -> None:
        await self._events.listen(on_start=on_start, on_event=on_event)

    async def ask(self, nodes: Collection[str], commands: Mapping[str, Mapping[str, object]]) -> None:
        await self._control.ask(nodes, commands)

    async def replies(self) -> list[Reply]:
        return await self._control.replies()

    def envelope_of(self, message: bytes, queue: str) -> Envelope:
        return Envelope(*identity_of(message), list_key=None)

    async def requeue(self, message: bytes, *, queue: str, ticket: str) -> None:
        """RabbitMQ keeps no tickets: should we die before the task is unparked, it is published twice."""
        await self._returns.publish(message, queue)


def _sample_of(depth: Depth, statistics: Statistics, warning: str | None, *, is_blank: bool) -> QueueSample:
    unacknowledged = statistics.unacknowledged if depth.exists else 0
    return QueueSample(
        queued=depth.ready,
        declared=depth.exists or depth.refusal is not None,
        totals=Totals(depth.consumers, unacknowledged, statistics.rates, LAG_SECONDS, is_blank),
        doubt=depth.refusal and f"RabbitMQ does not tell this queue's depth: {depth.refusal}",
        warning=warning,
    )
