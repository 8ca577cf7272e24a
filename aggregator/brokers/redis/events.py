"""Celery's events, as kombu publishes them on Redis.

A large fleet sends thousands each second. A subscription has a socket of its own, which is read in bursts:
redis-py would wake the event loop for each message, and has no public way not to.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing, suppress
from typing import Any, cast

import hiredis
from redis import exceptions
from redis.asyncio import UnixDomainSocketConnection

from aggregator.brokers.protocols import MalformedError, UnreadableError
from aggregator.brokers.redis.layout import Layout
from aggregator.brokers.redis.messages import body_in
from aggregator.runtime.malformed import NOT_JSON_EVENT
from aggregator.runtime.store import StateStore

_SILENCE_SECONDS = 2.0
"""A subscription that is silent for this long is pinged, and after as long again given up."""
_READ_BYTES = 2**16
"""The most to take in before the event loop gets a turn: about 70 heartbeats."""
_REST_SECONDS = 0.05
"""The pause between bursts, in which new events stay in the kernel and wake nobody."""


class RedisEvents:
    """An EventStream of some of Celery's events, by pub/sub."""

    def __init__(self, store: StateStore, layout: Layout, exchange: str, events: Iterable[str]) -> None:
        self._redis, _, self._malformed = store
        self._channels = {name for event in events for name in layout.channels(exchange, event)}

    async def listen(self, *, on_start: Callable[[], object], on_event: Callable[[bytes], None]) -> None:
        """Pass on each event's body, until the connection fails."""
        # The pool knows the present master. It closes this connection when it moves to another.
        pooled = await self._redis.connection_pool.get_connection()  # type: ignore[no-untyped-call]
        try:
            # By exact name: managed services often deny PSUBSCRIBE.
            async with aclosing(_replies(pooled, ("SUBSCRIBE", *self._channels))) as bursts:
                async for replies in bursts:
                    for reply in replies:
                        if reply[0] == b"message":
                            self._pass_on(reply[2], on_event)
                        elif reply[0] == b"subscribe":
                            on_start()
        finally:
            await self._redis.connection_pool.release(pooled)

    def _pass_on(self, text: bytes, on_event: Callable[[bytes], None]) -> None:
        try:
            body = body_in(text)
        except MalformedError as error:
            is_unreadable = isinstance(error, UnreadableError)
            self._malformed.note("event", NOT_JSON_EVENT if is_unreadable else "on Celery's event channel")
        else:
            on_event(body)


async def _replies(pooled: Any, command: tuple[str, ...]) -> AsyncGenerator[list[Any]]:
    """Send a command to a pooled connection's server, on another socket, and give each burst of replies."""
    reader, writer = await _connect_like(pooled)
    parser = hiredis.Reader(replyError=exceptions.ResponseError, protocolError=exceptions.InvalidResponse)
    transport = cast(asyncio.Transport, writer.transport)
    pinged = False
    try:
        if pooled.credential_provider:
            writer.write(_packed("AUTH", *await pooled.credential_provider.get_credentials_async()))
        writer.write(_packed(*command))
        while pooled.is_connected:
            try:
                data = await asyncio.wait_for(reader.read(_READ_BYTES), _SILENCE_SECONDS)
            except TimeoutError:
                if pinged:
                    raise exceptions.TimeoutError("the subscription does not answer") from None
                writer.write(_packed("PING"))
                pinged = True
                continue
            if not data:
                break
            parser.feed(data)
            replies, pinged = list(iter(parser.gets, False)), False
            if refusal := next((each for each in replies if isinstance(each, Exception)), None):
                raise refusal
            yield replies
            if len(data) < _READ_BYTES and transport.is_reading():
                transport.pause_reading()
                await asyncio.sleep(_REST_SECONDS)
                with suppress(AttributeError):  # Raised by a TLS transport that has been reset meanwhile.
                    transport.resume_reading()
        raise exceptions.ConnectionError("the subscription has been closed")
    finally:
        transport.abort()


async def _connect_like(pooled: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    async with asyncio.timeout(pooled.socket_connect_timeout):
        if isinstance(pooled, UnixDomainSocketConnection):
            return await asyncio.open_unix_connection(pooled.path)
        return await asyncio.open_connection(pooled.host, pooled.port, ssl=pooled.ssl_context.get())


def _packed(*words: str) -> bytes:
    return bytes(hiredis.pack_command(cast(Any, words)))
