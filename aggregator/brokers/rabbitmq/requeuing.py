"""Publishes a parked task again, from the tap's copy of it."""

from base64 import b64decode
from contextlib import closing
from functools import partial
from typing import NamedTuple

from amqp import Message
from kombu.utils import json

from aggregator.brokers.kombu_format import envelope_of, parsing
from aggregator.brokers.protocols import Envelope, MalformedError, RefusedError
from aggregator.brokers.rabbitmq.address import RabbitAddress
from aggregator.brokers.rabbitmq.connection import AmqpConnection, Channel, RabbitError, ping
from aggregator.brokers.rabbitmq.management import Management

_LEFT_OUT = ("user_id", "expiration", "CC", "x-delivery-count", "x-acquired-count")
"""With these RabbitMQ would refuse the message, expire it, copy it to other queues, or count it as worn."""


def message_of(copy: bytes) -> Message:
    """An AMQP message from the tap's copy of one. Raises MalformedError."""
    with parsing():
        parsed = json.loads(copy)  # kombu's, which gives a header's datetime back.
        if "delivery_info" in parsed["properties"]:
            raise MalformedError  # It was parked from a Redis broker.
        properties = {name: value for name, value in parsed["properties"].items() if name not in _LEFT_OUT}
        headers = {name: value for name, value in parsed["headers"].items() if name not in _LEFT_OUT}
        return Message(b64decode(parsed["body"]), **properties, application_headers=headers)


def _publish(message: Message, queue: str, most: int | None, channel: Channel) -> bool:
    """Publish a message, unless its queue is full and would drop another for it. Returns whether we did."""
    length = channel.queue_declare(queue, passive=True).message_count
    if has_room := most is None or length < most:
        channel.basic_publish(message, routing_key=queue, mandatory=True)
    return bool(has_room)


class RabbitRequeuer(NamedTuple):
    """Publishes parked tasks to the tail of their queues."""

    address: RabbitAddress
    management: Management | None

    def envelope_of(self, message: bytes, queue: str) -> Envelope:
        """What parking needs to know of a message."""
        return envelope_of(message)

    async def requeue(self, message: bytes, *, queue: str, ticket: str) -> None:
        """Publish a parked task, and wait for RabbitMQ to confirm it.

        RabbitMQ keeps no tickets: should we die before the task is unparked, it is published twice.
        """
        most = self.management.most_messages(queue) if self.management else None
        publish = partial(_publish, message_of(message), queue, most)
        # On a connection of its own, since RabbitMQ closes or blocks one over what it publishes.
        with closing(AmqpConnection(self.address)) as connection:
            await connection.call(ping)
            try:
                if not await connection.call(publish):
                    raise RefusedError(
                        f"the queue {queue} is at its length limit, and would drop a task for it"
                    )
            except RabbitError as error:
                raise RefusedError(str(error)) from None
