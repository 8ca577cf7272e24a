"""The queues in which events and replies reach us, and what is in their messages."""

import uuid
from typing import Any

from kombu import Exchange, Queue

from aggregator.brokers.kombu_format import MAX_EVENT_BYTES
from aggregator.brokers.protocols import MalformedError, UnreadableError
from aggregator.brokers.rabbitmq.connection import Channel

_MOST_MESSAGES = 50_000
"""The length limit of our own queues: a heartbeat from each worker that we can follow. Older ones go."""


def declare_own_queue(
    channel: Channel,
    exchange: Exchange,
    *,
    routing_keys: tuple[str, ...] = (),
    prefix: str,
    keep_seconds: float,
) -> str:
    """Declare and bind a queue of our own, and return its name.

    It is exclusive, so it goes with our connection. RabbitMQ 4.3 takes no other transient queue.
    """
    name = f"{prefix[:50]}.{uuid.uuid4()}"
    queue = Queue(
        name,
        channel=channel,
        exclusive=True,
        durable=False,
        message_ttl=keep_seconds,
        max_length=_MOST_MESSAGES,
    )
    exchange(channel).declare()
    queue.queue_declare()
    for routing_key in routing_keys or (name,):
        queue.bind_to(exchange, routing_key)
    return name


def body_of(message: Any) -> bytes:
    """The JSON that an event or a reply carries. Any other type raises MalformedError."""
    if (kind := message.properties.get("content_type")) != "application/json":
        raise UnreadableError if kind else MalformedError
    if len(message.body) > MAX_EVENT_BYTES:
        raise MalformedError
    return message.body.encode() if isinstance(message.body, str) else bytes(message.body)
