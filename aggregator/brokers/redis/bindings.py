"""Which queue a held task came from. `unacked` records only its exchange and routing key."""

import re
from contextlib import suppress
from typing import NamedTuple

from redis.asyncio import Redis

from aggregator.brokers.redis.layout import Layout
from aggregator.brokers.redis.messages import Route

_DEFAULT_EXCHANGE = "celery"
_CACHE_SECONDS = 5.0
"""Bindings change only when a worker first declares a queue, so they are seldom read again."""


class _Binding(NamedTuple):
    routing_key: str
    pattern: str
    queue: str

    def matches(self, routing_key: str) -> bool:
        with suppress(re.error):
            return (
                bool(re.match(self.pattern, routing_key)) if self.pattern else routing_key == self.routing_key
            )
        return False


class Bindings:
    """kombu's bindings of queues to exchanges."""

    def __init__(self, redis: Redis, layout: Layout) -> None:
        self._redis = redis
        self._layout = layout
        self._cache: dict[str, list[_Binding]] = {}
        self._cached_at = 0.0
        self.with_other_sep: set[str] = set()
        """The queues that have a binding with another `sep` than ours, as their lists may then have."""

    def age(self, now: float) -> None:
        """Forget the cached bindings, if they are old."""
        if abs(now - self._cached_at) > _CACHE_SECONDS:
            self._cache, self._cached_at = {}, now

    async def queues_of(self, route: Route) -> list[str]:
        """The queues that a route leads to. With no binding that matches, the routing key is the queue."""
        bindings = await self._of(route.exchange) if route.exchange else []
        return sorted({each.queue for each in bindings if each.matches(route.routing_key)}) or [
            route.routing_key
        ]

    async def is_bound(self, queue: str) -> bool:
        """Whether a queue is bound to an exchange of its own name, or to Celery's default one.

        Other exchanges cannot be listed cheaply.
        """
        bindings = await self._of(queue) + await self._of(_DEFAULT_EXCHANGE)
        # One that our `sep` does not split is all routing key, and ends in its queue.
        unsplit = (each.routing_key for each in bindings if not each.queue)
        if any(each.endswith(queue) and not each.removesuffix(queue)[-1:].isalnum() for each in unsplit):
            self.with_other_sep.add(queue)
        return queue in self.with_other_sep or any(each.queue == queue for each in bindings)

    async def _of(self, exchange: str) -> list[_Binding]:
        if exchange not in self._cache:
            key = self._layout.bindings(exchange)
            members = [
                member.decode(errors="replace") async for member in self._redis.sscan_iter(key, count=500)
            ]
            self._cache[exchange] = [self._parse(member) for member in members]
        return self._cache[exchange]

    def _parse(self, member: str) -> _Binding:
        separator = self._layout.options.sep
        # A separator such as ":" may also be part of a name. A direct binding has no pattern between two.
        routing_key, is_direct, queue = member.partition(separator * 2)
        if is_direct:
            return _Binding(routing_key, "", queue)
        return _Binding(*[*member.split(separator, 2), "", ""][:3])
