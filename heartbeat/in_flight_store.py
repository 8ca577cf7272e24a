"""The record of each worker's tasks in Redis.

For each worker there is a header, written last, a hash of its tasks, and a hash of the messages that the
broker no longer has. The header of a dead or draining worker is in `manifests`, which is always read. That of
a worker in service is in `running-manifests`, and is read only once its time in `recorded-at` stands still.
"""

from collections.abc import AsyncIterator, Collection, Mapping

from redis.asyncio import Redis
from redis.asyncio.client import Pipeline

from heartbeat.in_flight import HEADER, KEEP_SECONDS, TASK, InFlightHeader, InFlightTask
from heartbeat.keys import Keys
from heartbeat.store import batches


class InFlight:
    """One worker's record in Redis. Writes are added to a pipeline, so that they can share a round trip."""

    def __init__(self, keys: Keys, worker: str) -> None:
        self.worker = worker
        self._keys = keys
        self._tasks = f"{keys.in_flight}:{worker}"
        self._messages = f"{keys.in_flight_messages}:{worker}"

    def add(
        self, pipeline: Pipeline, tasks: Mapping[str, InFlightTask], messages: Mapping[str, bytes]
    ) -> None:
        """Store these tasks and messages, each under its task's name."""
        for name, message in messages.items():
            pipeline.hset(self._messages, name, message)
        for batch in batches(list(tasks.items())):
            pipeline.hset(self._tasks, mapping={name: TASK.dump_json(task) for name, task in batch})
        for key, items in (self._messages, messages), (self._tasks, tasks):
            if items:
                pipeline.expire(key, KEEP_SECONDS)

    def remove(self, pipeline: Pipeline, names: Collection[str]) -> None:
        """Remove these tasks and their messages."""
        for batch in batches(list(names)):
            pipeline.hdel(self._tasks, *batch)
            pipeline.hdel(self._messages, *batch)

    def inspect(self, pipeline: Pipeline, header: InFlightHeader) -> None:
        """Ask for two replies: the number of tasks, and whatever is in this header's place."""
        pipeline.hlen(self._tasks)
        pipeline.hget(self._places(header)[0], self.worker)

    def write_header(
        self, pipeline: Pipeline, header: InFlightHeader, before: InFlightHeader | None = None
    ) -> None:
        """Store the header, which makes the record count.

        One in the other hash is removed only once this hash is known to have one. A full Redis would take
        the removal, and refuse the rest.
        """
        place, other = self._places(header)
        pipeline.hset(place, self.worker, HEADER.dump_json(header))
        pipeline.expire(place, KEEP_SECONDS)
        if before and before.is_in_service == header.is_in_service:
            pipeline.hdel(other, self.worker)
        if header.is_in_service:
            pipeline.zadd(self._keys.recorded_at, {self.worker: header.at})
            pipeline.expire(self._keys.recorded_at, KEEP_SECONDS)

    def delete(self, pipeline: Pipeline) -> None:
        """Remove the whole record."""
        pipeline.hdel(self._keys.manifests, self.worker)
        pipeline.hdel(self._keys.running_manifests, self.worker)
        pipeline.unlink(self._tasks, self._messages)

    async def tasks(self, redis: Redis) -> AsyncIterator[tuple[str, bytes]]:
        """Each task's name and unvalidated text."""
        async for name, text in redis.hscan_iter(self._tasks, count=100):
            yield name.decode(errors="replace"), text

    async def message(self, redis: Redis, name: str) -> bytes | None:
        """A task's message, if it is stored."""
        message = await redis.hget(self._messages, name)
        return message if isinstance(message, bytes) else None

    def _places(self, header: InFlightHeader) -> tuple[str, str]:
        """The hash for this header, and the other one."""
        running, at_risk = self._keys.running_manifests, self._keys.manifests
        return (running, at_risk) if header.is_in_service else (at_risk, running)
