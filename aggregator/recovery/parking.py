"""Parked tasks. They are stored data, and the only record of their messages, so they never expire."""

from dataclasses import dataclass
from heapq import nlargest
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from aggregator.runtime.store import StateStore
from heartbeat.connection import load_script
from heartbeat.in_flight import KEEP_SECONDS
from heartbeat.readings import Seconds

MAX_PARKED = 10_000
"""The most tasks to keep parked. They never expire, so they could otherwise fill Redis."""
MAX_PARKED_BYTES = 256 * 2**20
"""The most that all the parked messages may take together."""
_PAGE = 200
"""Records to read in one command, so that none holds Redis up."""


@dataclass(frozen=True, slots=True)
class Parked:
    """A task that was cut off: what it was, when, where and why. Stored data."""

    version: Literal[1]
    task_id: str
    name: str
    queue: str
    parked_at: Seconds
    why: str
    pod: str
    node: str
    size_bytes: int
    """The size of its message, or 0 if that was too large to keep."""
    list_key: str | None
    """Where it goes back to, if the broker is this same Redis."""


PARKED = TypeAdapter(Parked)


class Parking:
    """The parked tasks in Redis. Each is known by a ticket, since task ids can repeat."""

    def __init__(self, store: StateStore) -> None:
        self._redis = store.redis
        self._keys = keys = store.keys
        self._shared_keys = [keys.parked, keys.parked_messages, keys.parked_bytes, keys.to_requeue]
        self._park = load_script(store.redis, __package__, "park.lua")
        self._drop = load_script(store.redis, __package__, "drop.lua")

    async def park(self, ticket: str, task: Parked, message: bytes, *, requeue: bool) -> bool:
        """Park a task once for each ticket, and with `requeue` ask to requeue it. False with no room."""
        limits = (MAX_PARKED, MAX_PARKED_BYTES, KEEP_SECONDS)
        has_room = await self._park(
            [*self._shared_keys, f"{self._keys.parked_once}:{ticket}"],
            [ticket, PARKED.dump_json(task), message, int(requeue), *limits],
        )
        return bool(has_room)

    async def drop(self, ticket: str) -> None:
        """Forget a parked task."""
        await self._drop(self._shared_keys, [ticket])

    async def count(self) -> int:
        """How many tasks are parked."""
        return await self._redis.hlen(self._keys.parked)

    async def all(self) -> dict[str, Parked | None]:
        """Every parked task by its ticket, or None for one in a format that this release does not know."""
        texts = self._redis.hscan_iter(self._keys.parked, count=_PAGE)
        return {ticket.decode(errors="replace"): _parse(text) async for ticket, text in texts}

    async def some(self, count: int) -> list[Parked]:
        """The newest parked tasks of one page, which is all of them unless there are hundreds."""
        page: Any = await self._redis.hscan(self._keys.parked, count=_PAGE)
        return nlargest(count, filter(None, map(_parse, page[1].values())), key=lambda task: task.parked_at)

    async def get(self, ticket: str) -> tuple[Parked | None, bytes | None]:
        """A parked task and its message. Either is None if it is missing."""
        pipeline = self._redis.pipeline()
        pipeline.hget(self._keys.parked, ticket)
        pipeline.hget(self._keys.parked_messages, ticket)
        text, message = await pipeline.execute()
        return text and _parse(text), message or None

    async def ask_to_requeue(self, ticket: str) -> None:
        """Have the lease holder requeue a task."""
        await self._redis.sadd(self._keys.to_requeue, ticket)

    async def asked_to_requeue(self) -> list[str]:
        """The tickets that wait to be requeued."""
        tickets = self._redis.sscan_iter(self._keys.to_requeue, count=_PAGE)
        return [ticket.decode(errors="replace") async for ticket in tickets]

    async def refuse_to_requeue(self, ticket: str) -> None:
        """Withdraw the request to requeue a task. It stays parked."""
        await self._redis.srem(self._keys.to_requeue, ticket)

    async def withdraw(self, ticket: str) -> None:
        """Forget a task that was parked too soon. It may be parked again, unless an operator has acted."""
        await self._drop([*self._shared_keys, f"{self._keys.parked_once}:{ticket}"], [ticket])


def _parse(text: bytes) -> Parked | None:
    try:
        return PARKED.validate_json(text)
    except ValidationError:
        return None
