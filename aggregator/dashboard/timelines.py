"""The last hour of each queue. It is in Redis, so every replica draws the same, after a restart too."""

import json
from collections.abc import Sequence
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError
from redis.asyncio import Redis

from aggregator.backstage import backstage
from aggregator.signals import signals_of
from aggregator.snapshot import Snapshot
from heartbeat.keys import Keys
from heartbeat.readings import Seconds

STEP_SECONDS = 5
QUIET_STEP_SECONDS = 60
"""While nothing changes."""
KEEP_SECONDS = 3600
MAX_QUEUES = 500

Row = list[float | None]
"""Stored data: the time, and then the queue's signals."""

_ROW: TypeAdapter[Row] = TypeAdapter(list[Seconds | None])
_ROWS = KEEP_SECONDS // STEP_SECONDS


class Timelines:
    def __init__(self, redis: Redis, keys: Keys) -> None:
        self._redis = redis
        self._prefix = keys.timelines
        self._written: dict[str, tuple[float, Row]] = {}

    async def record(self, snapshot: Snapshot) -> None:
        if snapshot.warming_up:
            return
        pipeline, written = self._redis.pipeline(transaction=False), {}
        for name, row in (await backstage(_rows_of, snapshot)).items():
            at, before = written[name] = self._written.get(name, (0.0, []))
            if row != before or abs(snapshot.now - at) >= QUIET_STEP_SECONDS:
                written[name] = snapshot.now, row
                key = f"{self._prefix}:{name}"
                pipeline.rpush(key, json.dumps([round(snapshot.now), *row], separators=(",", ":")))
                pipeline.ltrim(key, -_ROWS, -1)
                pipeline.expire(key, KEEP_SECONDS)
        self._written = written
        await pipeline.execute()

    async def read(self, queue: str, now: float) -> Sequence[Row]:
        rows = []
        for text in await self._redis.lrange(f"{self._prefix}:{queue}", -_ROWS, -1):
            with suppress(ValidationError):
                rows.append(_ROW.validate_json(text))
        return [row for row in rows if row and row[0] and 0 <= now + 1 - row[0] <= KEEP_SECONDS]


def _rows_of(snapshot: Snapshot) -> dict[str, Row]:
    return {
        name: [value and round(value, 2) for value in signals_of(name, snapshot)]
        for name in snapshot.foremost_queues(MAX_QUEUES)
    }
