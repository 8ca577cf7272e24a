"""Puts the capabilities of a RabbitMQ broker together."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing, nullcontext

from aggregator.brokers.kombu_format import CeleryBroker, Exchanges
from aggregator.brokers.rabbitmq.address import ManagementAddress, RabbitAddress
from aggregator.brokers.rabbitmq.connection import AmqpConnection
from aggregator.brokers.rabbitmq.events import RabbitEvents
from aggregator.brokers.rabbitmq.management import Management
from aggregator.brokers.rabbitmq.queues import RabbitQueues
from aggregator.brokers.rabbitmq.remote_control import RabbitRemoteControl
from aggregator.brokers.rabbitmq.requeuing import RabbitRequeuer
from aggregator.runtime.malformed import MalformedInput


@asynccontextmanager
async def open_rabbitmq(
    address: RabbitAddress,
    management: ManagementAddress | None,
    exchanges: Exchanges,
    malformed: MalformedInput,
    *,
    prefix: str,
) -> AsyncIterator[CeleryBroker]:
    """A Celery broker on RabbitMQ. The names of our own queues begin with `prefix`."""
    # Listening keeps a connection's thread busy, so it has a connection of its own.
    with closing(AmqpConnection(address)) as shared, closing(AmqpConnection(address)) as listening:
        async with aclosing(Management(management, address)) if management else nullcontext() as api:
            yield CeleryBroker(
                queues=RabbitQueues(shared, api),
                requeuer=RabbitRequeuer(address),
                heartbeats=RabbitEvents(listening, malformed, exchange=exchanges.events, prefix=prefix),
                control=RabbitRemoteControl(shared, malformed, exchange=exchanges.control, prefix=prefix),
            )
