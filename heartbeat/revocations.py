"""The tasks that have been revoked lately, kept for workers that start later.

A worker knows of a revocation only from its broadcast or from another worker, so a pool that goes to zero
would forget them all. Stored data: a sorted set of JSON texts, each scored by the time at which it lapses. A
text is a task's id, or an object that maps stamped headers to their values.
"""

from collections.abc import Mapping

from redis.asyncio import Redis

from heartbeat.keys import Keys
from heartbeat.store import batches

REMEMBER_SECONDS = 3 * 3600
"""From when the task is due, or else is revoked. A Celery worker remembers for as long."""
MAX_REVOCATIONS = 50_000
"""As many as a Celery worker remembers."""
_KEY_SECONDS = 30 * 86400
"""The whole set goes this long after the last revocation."""
_PAGE = 1000
"""Texts in one reply."""


class Revocations:
    """The revocations in Redis. Every time is on its clock."""

    def __init__(self, redis: Redis, keys: Keys) -> None:
        self._redis = redis
        self._key = keys.revoked

    async def add(self, due_times: Mapping[str, float]) -> None:
        """Store these texts, each with the time from which its task may run."""
        pipeline = self._redis.pipeline(transaction=False)
        for batch in batches(list(due_times.items())):
            pipeline.zadd(self._key, {text: at + REMEMBER_SECONDS for text, at in batch}, gt=True)
        pipeline.expire(self._key, _KEY_SECONDS)
        await pipeline.execute()

    async def read(self, now: float, *, most: int = MAX_REVOCATIONS) -> list[bytes]:
        """The texts that have not lapsed."""
        texts: list[bytes] = []
        for start in range(0, most, _PAGE):
            page: list[bytes] = await self._redis.zrangebyscore(  # type: ignore[assignment]
                self._key, now, "+inf", start=start, num=min(most, _PAGE)
            )
            texts += page
            if len(page) < _PAGE:
                break
        return texts

    async def trim(self) -> None:
        """Keep to the limit, by removing those that lapse first."""
        await self._redis.zremrangebyrank(self._key, 0, -MAX_REVOCATIONS - 1)
