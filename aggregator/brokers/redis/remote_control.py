"""Celery's remote control, in a form that leaves nothing behind if the asker dies.

A worker finds our reply list through a binding, and pushes to it. The binding expires first, and until
then a placeholder keeps the list, and so its expiry, in being. A late reply thus finds no route, instead
of creating a list that would never expire.
"""

import json
from collections.abc import Collection, Mapping

from aggregator.brokers.kombu_format import MOST_REPLIES, NOT_JSON, command_of, parsing, replies_in
from aggregator.brokers.protocols import MalformedError, Reply, UnreadableError
from aggregator.brokers.redis.layout import Layout
from aggregator.brokers.redis.messages import body_in, wrap
from aggregator.runtime.store import StateStore

_ROUTE_SECONDS = 30
"""How long replies are still taken after our last call, which covers a retry."""
_PLACEHOLDER = b"-"


class RedisRemoteControl:
    """The RemoteControl for Redis."""

    def __init__(self, store: StateStore, layout: Layout, exchange: str) -> None:
        self._redis, keys, self._malformed = store
        self._layout = layout
        self._exchange = f"{exchange}.pidbox"
        # A worker splits the binding at the separator, which may be the colon in our own names.
        self._reply_to = keys.replies.replace(layout.options.sep, "_" if layout.options.sep == "-" else "-")
        self._list = layout.list_for(self._reply_to)

    async def ask(self, nodes: Collection[str], commands: Mapping[str, Mapping[str, object]]) -> None:
        """Send these commands to these workers."""
        await self._keep_route_open()
        for command, arguments in commands.items():
            body = command_of(command, arguments, nodes, exchange=self._reply_to, routing_key="reply")
            message = wrap(body, exchange=self._exchange)
            for channel in self._layout.channels(self._exchange):
                await self._redis.publish(channel, message)

    async def replies(self) -> list[Reply]:
        """The replies that have come since the last call."""
        await self._keep_route_open()
        count = min(await self._redis.llen(self._list) - 1, MOST_REPLIES)
        texts = await self._redis.lpop(self._list, count) if count > 0 else None
        return [reply for text in texts or () if isinstance(text, bytes) for reply in self._parse(text)]

    async def _keep_route_open(self) -> None:
        binding = self._layout.bindings(self._reply_to)
        pipeline = self._redis.pipeline()
        pipeline.lrem(self._list, -1, _PLACEHOLDER)  # type: ignore[arg-type]
        pipeline.rpush(self._list, _PLACEHOLDER)
        pipeline.expire(self._list, 2 * _ROUTE_SECONDS)
        pipeline.sadd(binding, self._layout.options.sep.join(("reply", "", self._reply_to)))
        pipeline.expire(binding, _ROUTE_SECONDS)
        await pipeline.execute()

    def _parse(self, text: bytes) -> list[Reply]:
        try:
            body = body_in(text)
            with parsing():
                return replies_in(json.loads(text).get("headers") or {}, body)
        except UnreadableError:
            self._malformed.note("reply", NOT_JSON)
        except MalformedError:
            self._malformed.note("reply", f"in the list {self._list!r}")
        return []
