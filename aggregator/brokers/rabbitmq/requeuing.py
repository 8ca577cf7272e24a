"""Publishes a parked task again, from the tap's copy of it."""

from base64 import b64decode
from contextlib import closing
from functools import partial
from typing import NamedTuple

from amqp import Message
from kombu.utils import json

from aggregator.brokers.kombu_format import identity_of, parsing
from aggregator.brokers.protocols import Envelope, MalformedError, RefusedError
from aggregator.brokers.rabbitmq.address import RabbitAddress
from aggregator.brokers.rabbitmq.connection import AmqpConnection, Channel, RabbitError, ping


def message_of(copy: bytes) -> Message:
    """An AMQP message from the tap's copy of one. Raises MalformedError."""
    with parsing():
        parsed = json.loads(copy)  # kombu's, which gives a header's datetime back.
        if "delivery_info" in parsed["properties"]:
            raise MalformedError  # It was parked from a Redis broker.
        # RabbitMQ refuses a user_id other than the connection's own.
        properties = {name: value for name, value in parsed["properties"].items() if name != "user_id"}
        return Message(b64decode(parsed["body"]), **properties, application_headers=parsed["headers"])


def _publish(message: Message, queue: str, channel: Channel) -> None:
    channel.queue_declare(queue, passive=True)
    channel.basic_publish(message, routing_key=queue, mandatory=True)


class RabbitRequeuer(NamedTuple):
    """Publishes parked tasks to the tail of their queues."""

    address: RabbitAddress

    def envelope_of(self, message: bytes, queue: str) -> Envelope:
        """The task's id, and whether the message is whole."""
        return Envelope(*identity_of(message), list_key=None)

    async def requeue(self, message: bytes, *, queue: str, ticket: str) -> None:
        """Publish a parked task, and wait for RabbitMQ to confirm it.

        RabbitMQ keeps no tickets: should we die before the task is unparked, it is published twice.
        """
        publish = partial(_publish, message_of(message), queue)
        # On a connection of its own, since RabbitMQ closes or blocks one over what it publishes.
        with closing(AmqpConnection(self.address)) as connection:
            await connection.call(ping)
            try:
                await connection.call(publish)
            except RabbitError as error:
                raise RefusedError(str(error)) from None
