"""Celery's remote control on RabbitMQ. The queue for the replies ends with our connection."""

import json
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from kombu import Producer
from kombu.pidbox import Mailbox

from aggregator.brokers.kombu_format import MOST_REPLIES, NOT_JSON, command_of, replies_in
from aggregator.brokers.protocols import MalformedError, Reply
from aggregator.brokers.rabbitmq.connection import AmqpConnection, Channel
from aggregator.brokers.rabbitmq.own_queues import body_of, declare_own_queue
from aggregator.runtime.malformed import MalformedInput

_KEEP_SECONDS = 30
"""How long RabbitMQ keeps an unread reply. By then its worker has been asked again."""


class RabbitRemoteControl:
    """The RemoteControl for RabbitMQ."""

    def __init__(
        self, connection: AmqpConnection, malformed: MalformedInput, *, exchange: str, prefix: str
    ) -> None:
        self._connection = connection
        self._malformed = malformed
        self._mailbox = Mailbox(exchange, type="fanout")
        self._prefix = prefix
        self._channel: Channel = None
        self._queue = ""

    async def ask(self, nodes: Collection[str], commands: Mapping[str, Mapping[str, object]]) -> None:
        """Send these commands to these workers."""
        await self._connection.call(partial(self._ask, nodes, commands))

    async def replies(self) -> list[Reply]:
        """The replies that have come since the last call."""
        return [
            reply for message in await self._connection.call(self._fetch) for reply in self._parse(message)
        ]

    def _ask(
        self, nodes: Collection[str], commands: Mapping[str, Mapping[str, object]], channel: Channel
    ) -> None:
        replies = self._mailbox.reply_exchange
        if channel is not self._channel:
            self._queue = declare_own_queue(channel, replies, prefix=self._prefix, keep_seconds=_KEEP_SECONDS)
            self._channel = channel
        producer = Producer(channel, self._mailbox.exchange)
        for name, arguments in commands.items():
            command = command_of(name, arguments, nodes, exchange=replies.name, routing_key=self._queue)
            producer.publish(
                json.dumps(command),
                content_type="application/json",
                content_encoding="utf-8",
                headers={"clock": 1, "expires": 0},
            )

    def _fetch(self, channel: Channel) -> list[Any]:
        messages: list[Any] = []
        while channel is self._channel and len(messages) < MOST_REPLIES:
            if (message := channel.basic_get(self._queue, no_ack=True)) is None:
                break
            messages.append(message)
        return messages

    def _parse(self, message: Any) -> list[Reply]:
        try:
            return replies_in(message.headers or {}, body_of(message))
        except MalformedError:
            self._malformed.note("reply", NOT_JSON)
            return []
