"""The tasks of a worker that is draining or dead, as its sidecar leaves them for the aggregator.

Stored data, under the same rule as heartbeats. For each worker there is a header, written last, a hash of its
tasks, and a hash of the messages that the broker no longer has.
"""

from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass
from typing import Literal

from pydantic import TypeAdapter
from redis.asyncio import Redis

from heartbeat.keys import Keys
from heartbeat.models import PodIdentity
from heartbeat.readings import Name, Seconds
from heartbeat.store import batches

KEEP_SECONDS = 7 * 86400
"""A record waits this long for an aggregator, which covers an outage over a holiday."""


@dataclass(frozen=True, slots=True)
class InFlightHeader:
    """Whose tasks a record holds, and what is known of that worker's end."""

    version: Literal[1]
    pod: PodIdentity
    node: Name
    pid: int
    is_dead: bool
    """Its sidecar saw it die."""
    deadline: Seconds | None
    """The deadline of its drain, by Redis's clock."""
    at: Seconds


@dataclass(frozen=True, slots=True)
class InFlightTask:
    """One task that the worker had."""

    tag: Name
    queue: Name
    name: Name
    received_at: Seconds
    """By the worker's clock, as the broker has it too. 0 once acknowledged."""
    is_running: bool
    has_message: bool


HEADER = TypeAdapter(InFlightHeader)
TASK = TypeAdapter(InFlightTask)


class InFlight:
    """One worker's record in Redis."""

    def __init__(self, redis: Redis, keys: Keys, worker: str) -> None:
        self.worker = worker
        self._redis = redis
        self._headers = keys.manifests
        self._tasks = f"{keys.in_flight}:{worker}"
        self._messages = f"{keys.in_flight_messages}:{worker}"

    async def add(self, tasks: Collection[tuple[str, InFlightTask]]) -> None:
        """Store these tasks, each under its name."""
        for batch in batches(list(tasks)):
            pipeline = self._redis.pipeline()
            pipeline.hset(self._tasks, mapping={name: TASK.dump_json(task) for name, task in batch})
            pipeline.expire(self._tasks, KEEP_SECONDS)
            await pipeline.execute()

    async def add_message(self, name: str, message: bytes) -> None:
        """Store a task's message."""
        pipeline = self._redis.pipeline()
        pipeline.hset(self._messages, name, message)
        pipeline.expire(self._messages, KEEP_SECONDS)
        await pipeline.execute()

    async def remove(self, names: Collection[str]) -> None:
        """Remove these tasks and their messages."""
        for batch in batches(list(names)):
            pipeline = self._redis.pipeline()
            pipeline.hdel(self._tasks, *batch)
            pipeline.hdel(self._messages, *batch)
            await pipeline.execute()

    async def write_header(self, header: InFlightHeader) -> int:
        """Store the header, which makes the record count. Returns how many tasks it has."""
        pipeline = self._redis.pipeline()
        pipeline.hset(self._headers, self.worker, HEADER.dump_json(header))
        pipeline.expire(self._headers, KEEP_SECONDS)
        pipeline.hlen(self._tasks)
        return int((await pipeline.execute())[-1])

    async def delete(self) -> None:
        """Remove the whole record."""
        pipeline = self._redis.pipeline()
        pipeline.hdel(self._headers, self.worker)
        pipeline.unlink(self._tasks, self._messages)
        await pipeline.execute()

    async def tasks(self) -> AsyncIterator[tuple[str, bytes]]:
        """Each task's name and unvalidated text."""
        async for name, text in self._redis.hscan_iter(self._tasks, count=100):
            yield name.decode(errors="replace"), text

    async def message(self, name: str) -> bytes | None:
        """A task's message, if it is stored."""
        message = await self._redis.hget(self._messages, name)
        return message if isinstance(message, bytes) else None
