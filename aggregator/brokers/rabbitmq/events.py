"""Celery's events, from its event exchange."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from kombu import Exchange

from aggregator.brokers.protocols import MalformedError, UnreadableError
from aggregator.brokers.rabbitmq.connection import AmqpConnection, Channel, ping
from aggregator.brokers.rabbitmq.own_queues import body_of, declare_own_queue
from aggregator.runtime.malformed import NOT_JSON_EVENT, MalformedInput
from heartbeat.models import BEAT_SECONDS

_BATCH_SECONDS = 0.2
"""Events are passed on in batches, so that each does not cost a switch of threads."""
_PING_SECONDS = 2.0
"""A dead connection is as silent as an idle one, so it is tested this often."""


@dataclass
class RabbitEvents:
    """An EventStream of some of Celery's events, through a queue of our own."""

    connection: AmqpConnection
    events: tuple[str, ...]
    malformed: MalformedInput
    exchange: Exchange
    prefix: str
    _pinged_at: float = 0

    async def listen(self, *, on_start: Callable[[], object], on_event: Callable[[bytes], None]) -> None:
        """Pass on each event's body, until the connection fails. Our queue goes when this ends."""
        inbox: list[Any] = []
        try:
            await self.connection.call(partial(self._subscribe, inbox))
            on_start()
            while True:
                await self.connection.call(self._receive)
                for message in inbox:
                    try:
                        on_event(body_of(message))
                    except UnreadableError:
                        self.malformed.note("event", NOT_JSON_EVENT)
                    except MalformedError:
                        self.malformed.note("event", "on Celery's event exchange")
                inbox.clear()
        finally:
            self.connection.disconnect()

    def _subscribe(self, inbox: list[Any], channel: Channel) -> None:
        queue = declare_own_queue(
            channel, self.exchange, routing_keys=self.events, prefix=self.prefix, keep_seconds=BEAT_SECONDS
        )
        channel.basic_consume(queue, no_ack=True, callback=inbox.append)

    def _receive(self, channel: Channel) -> None:
        if time.monotonic() - self._pinged_at > _PING_SECONDS:
            ping(channel)
            self._pinged_at = time.monotonic()
        ends_at = time.monotonic() + _BATCH_SECONDS
        with suppress(TimeoutError):
            while (seconds := ends_at - time.monotonic()) > 0:
                channel.connection.drain_events(timeout=seconds)
