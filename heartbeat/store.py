"""Heartbeats and findings in Redis. Their age is told by Redis's clock alone."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from redis.asyncio import Redis
from redis.asyncio.client import Pipeline
from redis.exceptions import NoScriptError

from heartbeat.connection import load_script
from heartbeat.keys import KEY_TTL_SECONDS, Keys
from heartbeat.models import FINDINGS, HEARTBEAT, STALE_SECONDS, Findings, Heartbeat

T = TypeVar("T")

_PAGE = 100
"""Items in one command, which then takes Redis well under a millisecond."""


def batches(items: Sequence[T], size: int = _PAGE) -> Iterator[Sequence[T]]:
    """Cut items into pieces small enough that one command holds up neither Redis nor our event loop."""
    return (items[start : start + size] for start in range(0, len(items), size))


class HeartbeatStore:
    """Writes and reads the heartbeats and the findings."""

    def __init__(self, redis: Redis, keys: Keys) -> None:
        self._redis = redis
        self._keys = keys
        self._beat = load_script(redis, "heartbeat", "beat.lua")

    async def beat(self, heartbeat: Heartbeat, pipeline: Pipeline) -> tuple[Findings | Exception, list[Any]]:
        """Publish, in the one round trip of a pipeline that may hold other commands.

        Returns the pod's findings or Redis's refusal, and the other commands' replies or refusals. With no
        aggregator there are no findings.
        """
        keys = [self._keys.heartbeats, self._keys.seen, self._keys.findings, self._keys.findings_fresh]
        text = HEARTBEAT.dump_json(heartbeat, exclude_defaults=True)
        arguments: list[Any] = [heartbeat.pod.id, text, KEY_TTL_SECONDS]
        pipeline.evalsha(self._beat.sha, len(keys), *keys, *arguments)
        *replies, reply = await pipeline.execute(raise_on_error=False)
        if isinstance(reply, NoScriptError):
            reply = await self._beat(keys, arguments)
        if isinstance(reply, Exception):
            return reply, replies
        try:
            return FINDINGS.validate_json(reply or "{}"), replies
        except ValueError:
            return ValueError("the aggregator's findings are unreadable: is it much newer?"), replies

    async def now(self) -> float:
        """Redis's time, in seconds since 1970."""
        seconds, microseconds = await self._redis.time()
        return seconds + microseconds / 1e6

    async def beats_between(self, since: float, until: float) -> AsyncIterator[tuple[bytes, float, bytes]]:
        """The pod id, time and unvalidated text of each heartbeat stored in that time."""
        start: float | str = since
        while True:
            seen: list[tuple[bytes, float]] = await self._redis.zrangebyscore(  # type: ignore[assignment]
                self._keys.seen, start, until, start=0, num=_PAGE, withscores=True
            )
            texts = (
                await self._redis.hmget(self._keys.heartbeats, [pod_id for pod_id, _ in seen]) if seen else []
            )
            for (pod_id, at), text in zip(seen, texts, strict=True):
                if isinstance(text, bytes):
                    yield pod_id, at, text
            if len(seen) < _PAGE:
                return
            start = f"({seen[-1][1]!r}"  # A script takes longer than the microsecond in which times are told.

    async def forget(self, *, silent_since: float) -> None:
        """Remove a page of the pods that have been silent since then."""
        pod_ids: list[bytes] = await self._redis.zrangebyscore(  # type: ignore[assignment]
            self._keys.seen, "-inf", silent_since, start=0, num=100
        )
        if pod_ids:
            pipeline = self._redis.pipeline()
            pipeline.zrem(self._keys.seen, *pod_ids)
            pipeline.hdel(self._keys.heartbeats, *pod_ids)
            pipeline.hdel(self._keys.findings, *pod_ids)
            await pipeline.execute()

    async def findings_are_fresh(self) -> bool:
        """Whether an aggregator has kept the findings up to date lately."""
        return bool(await self._redis.exists(self._keys.findings_fresh))

    async def leave_findings(self, changed: Mapping[str, Findings]) -> None:
        """Store the changes, and vouch for all findings until a sidecar would be called stale."""
        pipeline = self._redis.pipeline(transaction=False)
        for batch in batches(list(changed.items())):
            pipeline.hset(self._keys.findings, mapping={pod: FINDINGS.dump_json(new) for pod, new in batch})
        pipeline.expire(self._keys.findings, KEY_TTL_SECONDS)
        pipeline.set(self._keys.findings_fresh, 1, ex=int(STALE_SECONDS))
        await pipeline.execute()
