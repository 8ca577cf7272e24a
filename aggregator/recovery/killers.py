"""Counts the workers and pool processes that each task has killed, and lists the tasks to be stopped.

Where the broker or Celery has already requeued such a task, only the tap that receives it next can park it.
"""

from aggregator.runtime.store import StateStore
from heartbeat.in_flight import MAX_DEATHS

_DEATHS_SECONDS = 3600
"""How long a death counts against a task. Deaths further apart are taken to have other causes."""
_PARKED_SECONDS = 10
"""A death that is counted this soon after its task was parked is taken to be from before."""


class Killers:
    """The counts and the list in Redis. Each sidecar reads the list with its heartbeat."""

    def __init__(self, store: StateStore) -> None:
        self._redis, self._keys = store.redis, store.keys

    async def count(self, task_id: str, ticket: str, now: float) -> bool:
        """Count one death, once for each ticket. Returns whether the task is now to be stopped."""
        key, pipeline = f"{self._keys.deaths}:{task_id}", self._redis.pipeline()
        pipeline.sadd(key, ticket)
        pipeline.expire(key, _DEATHS_SECONDS)
        pipeline.scard(key)
        pipeline.exists(f"{self._keys.just_parked}:{task_id}")
        *_, deaths, is_parked = await pipeline.execute()
        if deaths >= MAX_DEATHS and not is_parked:
            pipeline.zadd(self._keys.killers, {task_id: now + _DEATHS_SECONDS})
            pipeline.expire(self._keys.killers, _DEATHS_SECONDS)
            await pipeline.execute()
        return bool(deaths >= MAX_DEATHS)

    async def pardon(self, task_id: str) -> None:
        """Take a parked task off the list, so that it runs if requeued. One more death parks it again."""
        await self._redis.set(f"{self._keys.just_parked}:{task_id}", 1, ex=_PARKED_SECONDS)
        await self._redis.zrem(self._keys.killers, task_id)
