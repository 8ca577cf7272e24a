"""Celery's events, as kombu publishes them on Redis."""

import asyncio
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import cast

from redis import exceptions
from redis.asyncio import Connection

from aggregator.brokers.protocols import MalformedError, UnreadableError
from aggregator.brokers.redis.layout import Layout
from aggregator.brokers.redis.messages import unwrap
from aggregator.runtime.malformed import NOT_JSON_EVENT
from aggregator.runtime.store import StateStore
from heartbeat.connection import replies_at_hand, rest

_SILENCE_SECONDS = 2.0
"""A subscription that is silent for this long is pinged, and after as long again given up."""
_BURST = 20
"""With this many events in one read, more are likely waiting. A read holds about 70 at most."""
_REST_SECONDS = 0.05
"""The pause between reads. A large fleet would otherwise wake us thousands of times a second."""


class RedisEvents:
    """An EventStream of some of Celery's events, by pub/sub."""

    def __init__(self, store: StateStore, layout: Layout, exchange: str, events: Iterable[str]) -> None:
        self._redis, _, self._malformed = store
        self._channels = {name for event in events for name in layout.channels(exchange, event)}

    async def listen(self, *, on_start: Callable[[], object], on_event: Callable[[object], None]) -> None:
        """Pass on each event's body, until the connection fails."""
        # By exact name: managed services often deny PSUBSCRIBE.
        async with self._redis.pubsub() as subscription:
            await subscription.subscribe(*self._channels)
            connection, pinged = cast(Connection, subscription.connection), False
            while True:
                if not (replies := await _burst(connection)):
                    if pinged:
                        raise exceptions.TimeoutError("the subscription does not answer")
                    await subscription.ping()
                pinged = not replies
                for reply in replies:
                    if reply[0] == b"message":
                        self._pass_on(reply[-1], on_event)
                    elif reply[0] == b"subscribe":
                        on_start()
                has_more = len(replies) >= _BURST or await connection.can_read()
                await (asyncio.sleep(0) if has_more else rest(connection, _REST_SECONDS))

    def _pass_on(self, text: bytes, on_event: Callable[[object], None]) -> None:
        try:
            on_event(unwrap(text)[1])
        except MalformedError as error:
            is_unreadable = isinstance(error, UnreadableError)
            self._malformed.note("event", NOT_JSON_EVENT if is_unreadable else "on Celery's event channel")


async def _burst(connection: Connection) -> list[list[bytes]]:
    """The next reply, and those that have come with it."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_SILENCE_SECONDS):
            first = await connection.read_response(timeout=math.inf, disconnect_on_error=False)
            return [first, *replies_at_hand(connection)]
    return []
