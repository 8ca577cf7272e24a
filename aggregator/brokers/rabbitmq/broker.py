"""Puts the capabilities of a RabbitMQ broker together."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing
from functools import partial

from kombu import Exchange
from kombu.pidbox import Mailbox

from aggregator.brokers.kombu_format import (
    TASK_EVENTS,
    WORKER_EVENTS,
    Broadcasts,
    CeleryBroker,
    Exchanges,
)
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
    async with AsyncExitStack() as stack:
        # Listening keeps a connection's thread busy, so each stream of events has one of its own.
        shared, *listening = (stack.enter_context(closing(AmqpConnection(address))) for _ in range(4))
        api = (
            await stack.enter_async_context(aclosing(Management(management, address))) if management else None
        )
        topic = Exchange(exchanges.events, type="topic")
        pidbox = Mailbox(exchanges.control, type="fanout").exchange
        events = partial(RabbitEvents, malformed=malformed, exchange=topic, prefix=prefix)
        # A command in another serializer is none of our business, and is not counted.
        commands = events(listening[2], (), malformed=MalformedInput(is_quiet=True), exchange=pidbox)
        yield CeleryBroker(
            broadcasts=(broadcasts := Broadcasts(commands)),
            revocations=broadcasts,
            transport="amqp",
            queues=RabbitQueues(shared, api),
            requeuer=RabbitRequeuer(address, api),
            heartbeats=events(listening[0], WORKER_EVENTS),
            task_events=events(listening[1], TASK_EVENTS),
            control=RabbitRemoteControl(shared, malformed, exchange=exchanges.control, prefix=prefix),
        )
