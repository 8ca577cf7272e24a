"""Which delivery tags are in `unacked`, found without listing them all on every sample.

The index is cut into spans of delivery time. Tasks join in the newest span, so an older span whose count
is unchanged is taken to be unchanged. One span in turn is listed anyway, which catches the rare join
(from a worker with a slow clock) that hides behind a departure.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from redis.asyncio import Redis

from heartbeat.connection import load_script

_SPAN_TAGS = 500
"""Tags in one span: listing that many holds Redis up for about a millisecond."""


class DatedTag(NamedTuple):
    """A delivery tag, with the time of its delivery."""

    at: float
    """By the clock of the worker that took it."""
    tag: bytes


@dataclass(slots=True)
class _Span:
    start: float
    count: int = 0
    deliveries: set[DatedTag] = field(default_factory=set)


class HeldIndex:
    """Follows kombu's `unacked_index`."""

    def __init__(self, redis: Redis, *, index_key: str, hash_key: str) -> None:
        self._redis = redis
        self._list_held = load_script(redis, __package__, "list_held.lua")
        self._keys = [index_key, hash_key]
        self._spans = [_Span(-math.inf)]
        self._turn = 0

    async def changes(self) -> tuple[set[DatedTag], set[DatedTag]]:
        """The deliveries that have come, and those that have gone, since the last call."""
        self._turn = (self._turn + 1) % len(self._spans)
        suspects = await self._miscounted() | {self._turn, len(self._spans) - 1}
        spans: list[_Span] = []
        came: set[DatedTag] = set()
        gone: set[DatedTag] = set()
        for position, (span, end) in enumerate(self._with_ends()):
            if position not in suspects:
                spans.append(span)
                continue
            parts = await self._list(span.start, end)
            found = set().union(*(part.deliveries for part in parts))
            came |= found - span.deliveries
            gone |= span.deliveries - found
            if spans and spans[-1].count + parts[0].count <= _SPAN_TAGS:
                first = parts.pop(0)
                spans[-1] = _Span(
                    spans[-1].start, spans[-1].count + first.count, spans[-1].deliveries | first.deliveries
                )
            spans += parts
        self._spans = spans
        return came, gone

    def _with_ends(self) -> list[tuple[_Span, float]]:
        return list(zip(self._spans, [span.start for span in self._spans[1:]] + [math.inf], strict=True))

    async def _miscounted(self) -> set[int]:
        older, index = self._with_ends()[:-1], self._keys[0]
        expected = sum(span.count for span, _ in older)
        if not older or await self._redis.zcount(index, "-inf", f"({older[-1][1]!r}") == expected:
            return set()
        pipeline = self._redis.pipeline(transaction=False)
        for span, end in older:
            pipeline.zcount(index, span.start, f"({end!r}")
        counts = await pipeline.execute()
        return {position for position, (span, _) in enumerate(older) if counts[position] != span.count}

    async def _list(self, start: float, end: float) -> list[_Span]:
        """List one span afresh, and cut it up if it has grown. Equal times stay together."""
        parts = [_Span(start)]
        last, ties = start, 0
        while True:
            page = await self._list_held(self._keys, [last, ties, _SPAN_TAGS + 1])
            for tag, score, is_held in page:
                at = float(score)
                if at >= end:
                    return parts
                if at != last and parts[-1].count >= _SPAN_TAGS:
                    parts.append(_Span(at))
                last, ties = at, ties + 1 if at == last else 1
                parts[-1].count += 1
                if is_held:
                    parts[-1].deliveries.add(DatedTag(at, tag))
            if len(page) <= _SPAN_TAGS:
                return parts
