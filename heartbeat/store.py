"""Heartbeats and findings in Redis. Their age is told by Redis's clock alone."""

import math
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from sys import intern
from typing import Any, TypeVar

from redis.asyncio import Redis
from redis.asyncio.client import Pipeline
from redis.exceptions import NoScriptError

from heartbeat.connection import load_script
from heartbeat.encoding import encode, findings_of
from heartbeat.keys import KEY_TTL_SECONDS, Keys
from heartbeat.models import STALE_SECONDS, Findings, Heartbeat, Stored

T = TypeVar("T")

_PAGE = 100
"""Items in one command, which then takes Redis well under a millisecond."""
_PODS_AT_ONCE = 250
"""Heartbeats to read in one command, which takes Redis about a millisecond."""


def batches(items: Sequence[T], size: int = _PAGE) -> Iterator[Sequence[T]]:
    """Cut items into pieces small enough that one command holds up neither Redis nor our event loop."""
    return (items[start : start + size] for start in range(0, len(items), size))


class HeartbeatStore:
    """Writes and reads the heartbeats and the findings."""

    def __init__(self, redis: Redis, keys: Keys) -> None:
        self._redis = redis
        self._keys = keys
        self._beat = load_script(redis, "heartbeat", "beat.lua")
        self.had_to_resend = False
        """Whether the last `beat` found the script or the heartbeat gone, and so sent both whole."""

    async def beat(
        self, heartbeat: Heartbeat, pipeline: Pipeline, *, unchanged_since: float | None = None
    ) -> tuple[Findings | Exception, list[Any]]:
        """Publish, in the one round trip of a pipeline that may hold other commands.

        Returns the pod's findings or Redis's refusal, and the other commands' replies or refusals. With no
        aggregator there are no findings. With `unchanged_since`, it only renews the heartbeat stored then.
        """
        ours = self._keys
        keys = [ours.heartbeats, ours.seen, ours.findings, ours.findings_fresh, ours.unchanged]
        arguments: list[Any] = [
            heartbeat.pod.id,
            "" if unchanged_since else encode(heartbeat),
            KEY_TTL_SECONDS,
            unchanged_since or "",
        ]
        pipeline.evalsha(self._beat.sha, len(keys), *keys, *arguments)
        *replies, reply = await pipeline.execute(raise_on_error=False)
        self.had_to_resend = isinstance(reply, NoScriptError) or reply == 0
        if self.had_to_resend:
            reply = await self._beat(keys, [heartbeat.pod.id, encode(heartbeat), KEY_TTL_SECONDS])
        if isinstance(reply, Exception):
            return reply, replies
        try:
            return findings_of(reply or "{}"), replies
        except ValueError:
            return ValueError("the aggregator's findings are unreadable: is it much newer?"), replies

    async def now(self) -> float:
        """Redis's time, in seconds since 1970."""
        seconds, microseconds = await self._redis.time()
        return seconds + microseconds / 1e6

    async def beats_between(
        self, since: float, until: float, *, has: Callable[[str, float], bool] = lambda *_: False
    ) -> AsyncIterator[list[Stored]]:
        """The pods last heard in that time, in pages. `has` says if a heartbeat stored then is known."""
        start: float | str = since
        while True:
            seen: list[tuple[bytes, float]] = await self._redis.zrangebyscore(  # type: ignore[assignment]
                self._keys.seen, start, until, start=0, num=_PODS_AT_ONCE, withscores=True
            )
            if seen:
                yield await self._read(seen, has)
            if len(seen) < _PODS_AT_ONCE:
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
            pipeline.hdel(self._keys.unchanged, *pod_ids)
            await pipeline.execute()

    async def findings_are_fresh(self) -> bool:
        """Whether an aggregator has kept the findings up to date lately."""
        return bool(await self._redis.exists(self._keys.findings_fresh))

    async def leave_findings(self, changed: Mapping[str, Findings]) -> None:
        """Store the changes, and vouch for all findings until a sidecar would be called stale."""
        pipeline = self._redis.pipeline(transaction=False)
        for batch in batches(list(changed.items())):
            pipeline.hset(self._keys.findings, mapping={pod: encode(new) for pod, new in batch})
        pipeline.expire(self._keys.findings, KEY_TTL_SECONDS)
        pipeline.set(self._keys.findings_fresh, 1, ex=int(STALE_SECONDS))
        await pipeline.execute()

    async def _read(self, seen: list[tuple[bytes, float]], has: Callable[[str, float], bool]) -> list[Stored]:
        notes = await self._redis.hmget(self._keys.unchanged, [name for name, _ in seen])
        found, wanted = [], []
        for (name, at), note in zip(seen, notes, strict=True):
            pod_id = intern(name.decode(errors="replace"))
            written_at = _written_at(note, at) if note else at
            found.append((pod_id, at, written_at))
            if not has(pod_id, written_at):
                wanted.append(name)
        replies: list[Any] = await self._redis.hmget(self._keys.heartbeats, wanted) if wanted else []
        texts = dict(zip(wanted, replies, strict=True))
        return [
            Stored(*each, texts.get(name))
            for each, (name, _) in zip(found, seen, strict=True)
            if texts.get(name, b"") is not None
        ]


def _written_at(note: bytes | str, at: float) -> float:
    """A note from before the pod was last heard is out of date. A later one came while we were reading."""
    with suppress(ValueError):
        noted_at, written_at = map(float, note.split())
        if 0 <= noted_at - at < STALE_SECONDS and math.isfinite(written_at):
            return min(written_at, at)
    return at
