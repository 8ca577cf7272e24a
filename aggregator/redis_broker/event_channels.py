"""Celery's events, as kombu publishes them on Redis."""

import asyncio
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import cast

from redis import exceptions
from redis.asyncio import Connection, Redis

from aggregator.broker import MalformedError
from aggregator.redis_broker.layout import Layout
from aggregator.redis_broker.messages import UnreadableError, unwrap
from aggregator.skips import Skips
from heartbeat.connection import rest

_SILENCE_SECONDS = 2.0
_BURST = 20
_REST_SECONDS = 0.05
"""A large fleet would otherwise wake us for each of thousands of heartbeats a second."""


class EventChannels:
    def __init__(self, redis: Redis, layout: Layout, skips: Skips, *, exchange: str) -> None:
        self._redis = redis
        self._layout = layout
        self._skips = skips
        self._exchange = exchange

    async def listen(
        self, events: Iterable[str], *, on_start: Callable[[], None], on_event: Callable[[object], None]
    ) -> None:
        channels = {name for event in events for name in self._layout.channels(self._exchange, event)}
        # By exact name: managed services often deny PSUBSCRIBE.
        async with self._redis.pubsub() as subscription:
            await subscription.subscribe(*channels)
            connection, pinged = cast(Connection, subscription.connection), False
            while True:
                if not (replies := await _burst(connection)):
                    if pinged:
                        raise exceptions.TimeoutError("the subscription does not answer")
                    await subscription.ping()
                pinged = not replies
                for kind, *_, text in replies:
                    if kind == b"subscribe":
                        on_start()
                    elif kind == b"message":
                        self._pass_on(text, on_event)
                await (asyncio.sleep(0) if len(replies) == _BURST else rest(connection, _REST_SECONDS))

    def _pass_on(self, text: bytes, on_event: Callable[[object], None]) -> None:
        try:
            on_event(unwrap(text)[1])
        except (MalformedError, UnreadableError):
            self._skips.note("event", "on Celery's event channel; event_serializer must be json")


async def _burst(connection: Connection) -> list[list[bytes]]:
    """The next reply, and those that have come with it. One timer for all costs far less than one each."""
    replies: list[list[bytes]] = []
    with suppress(TimeoutError):
        async with asyncio.timeout(_SILENCE_SECONDS):
            while not replies or (len(replies) < _BURST and await connection.can_read()):
                replies.append(await connection.read_response(timeout=math.inf, disconnect_on_error=False))
    return replies
