"""The last hour of each queue. It is in Redis, so every replica draws the same, after a restart too."""

import json
from collections.abc import Sequence
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from aggregator.model.snapshot import Snapshot
from aggregator.runtime.store import StateStore
from aggregator.runtime.view_thread import in_view_thread
from aggregator.web.queue_figures import figures_of
from heartbeat.readings import Seconds

STEP_SECONDS = 5
"""The time between a timeline's rows: about a pixel of an hour's chart."""
QUIET_STEP_SECONDS = 60
"""The time between a timeline's rows while its figures do not change."""
KEEP_SECONDS = 3600
"""The span of the charts."""
MAX_CHARTED_QUEUES = 500
"""The most queues that have a timeline, which bounds the charts' memory in Redis to about 20 MB."""

Point = list[float | None]
"""Stored data: the time, and then the queue's figures. A time alone is where recording stopped."""
_GAP_SECONDS = 3 * STEP_SECONDS
"""A longer time between two passes is a gap. A change of lease holder takes less."""

_POINT: TypeAdapter[Point] = TypeAdapter(list[Seconds | None])
_ROWS = KEEP_SECONDS // STEP_SECONDS


class Timelines:
    """Writes and reads the rows of each queue's charts."""

    def __init__(self, store: StateStore) -> None:
        self._redis = store.redis
        self._prefix = store.keys.timelines
        self._recorded_at = f"{self._prefix}-recorded-at"
        self._written: dict[str, tuple[float, Point]] = {}

    async def record(self, snapshot: Snapshot) -> None:
        """Add a row for each queue whose figures have changed."""
        if snapshot.warming_up:
            return
        pipeline, written = self._redis.pipeline(transaction=False), {}
        gap = await self._gap(snapshot.now)
        pipeline.set(self._recorded_at, round(snapshot.now), ex=KEEP_SECONDS)
        for name, row in (await in_view_thread(_rows_of, snapshot)).items():
            at, before = written[name] = self._written.get(name, (0.0, []))
            if gap or row != before or abs(snapshot.now - at) >= QUIET_STEP_SECONDS:
                written[name] = snapshot.now, row
                key = f"{self._prefix}:{name}"
                rows = [*gap, [round(snapshot.now), *row]]
                pipeline.rpush(key, *(json.dumps(each, separators=(",", ":")) for each in rows))
                pipeline.ltrim(key, -_ROWS, -1)
                pipeline.expire(key, KEEP_SECONDS)
        self._written = written
        await pipeline.execute()

    async def read(self, queue: str, now: float) -> Sequence[Point]:
        """A queue's rows of the last hour, oldest first."""
        rows = []
        for text in await self._redis.lrange(f"{self._prefix}:{queue}", -_ROWS, -1):
            with suppress(ValidationError):
                rows.append(_POINT.validate_json(text))
        rows += await self._gap(now) if rows else []
        return [row for row in rows if row and row[0] and 0 <= now + 1 - row[0] <= KEEP_SECONDS]

    async def _gap(self, now: float) -> list[Point]:
        """The row that says when recording stopped, if it has."""
        text = await self._redis.get(self._recorded_at)
        return [[int(text)]] if text and text.isdigit() and now - int(text) > _GAP_SECONDS else []


def _rows_of(snapshot: Snapshot) -> dict[str, Point]:
    return {
        name: [value and round(value, 2) for value in figures_of(name, snapshot)]
        for name in snapshot.foremost_queues(MAX_CHARTED_QUEUES)
    }
