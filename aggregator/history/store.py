"""The history in Redis: 30 days of each queue and pool, at a falling resolution.

Each queue or pool is a series. Its present minute is in the hash `open-history`. Its past is in one hash for
each tier, used as a ring: a period's field is its number modulo the ring's size, so nothing needs trimming.
"""

import asyncio
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError
from redis import ResponseError

from aggregator.model.history import KEEP_SECONDS, RECENT_SECONDS, RecentWaits
from aggregator.queues.periods import NameFigures, Period
from aggregator.runtime.store import Records, StateStore, is_wrong_type
from aggregator.runtime.view_thread import in_view_thread
from heartbeat.activity import OTHER
from heartbeat.histogram import MAX_BUCKET, Histogram
from heartbeat.store import batches

MINUTE = 60
MAX_ROW_BYTES = 1536
"""The largest stored period. A larger one gives up detail until it fits, which bounds the memory."""
_NAMES_KEPT = 10
"""Past the last few minutes, a period keeps only its foremost names, and those without their histograms."""
_DETAILS = (
    (_NAMES_KEPT, 1),
    (_NAMES_KEPT, 3),
    (_NAMES_KEPT // 2, 3),
    (_NAMES_KEPT // 2, 6),
    (0, 12),
    (0, MAX_BUCKET),
)
"""How many task names to keep, and how many of a histogram's buckets to join, from most detail to least.

Joining three buckets leaves a percentile within 10%.
"""
_ROWS_AT_ONCE = 200
"""Periods to read in one command, so that none holds Redis up."""


class Tier(NamedTuple):
    """One resolution of the history."""

    name: str
    period_seconds: int
    step_seconds: int
    """The resolution of the arrivals within a period."""
    rows: int

    @property
    def seconds(self) -> int:
        """How far back it is sure to reach."""
        return self.period_seconds * (self.rows - 1)

    def field_of(self, at: int) -> str:
        """The place in the ring of the period that holds this time."""
        return str(at // self.period_seconds % self.rows)


TIERS = (
    Tier("1m", MINUTE, 5, 6 * 60 + 1),
    Tier("15m", 900, 15, 8 * 96 + 1),
    Tier("3h", 10800, 300, 30 * 8 + 1),
)
"""The resolutions kept: six hours for an incident, eight days for a trace of last week, and the month."""
BY_NAME = Tier("names", MINUTE, 5, RECENT_SECONDS // MINUTE)
"""The last few minutes of a queue, with every name in full."""


@dataclass(slots=True)
class OpenHistory:
    """The part of a series that is still being added to. Stored data."""

    minute: Period
    recent: list[Period] = field(default_factory=list)
    """For a queue: its waits over the last RECENT_SECONDS, in short periods."""


_PERIOD = TypeAdapter(Period)


def queue_series(queue: str) -> str:
    """The name of a queue's series."""
    return f"queue:{queue}"


def pool_series(pool: str) -> str:
    """The name of a pool's series."""
    return f"pool:{pool}"


class History:
    """Reads and writes the series."""

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self.open = Records(store, store.keys.open_history, OpenHistory, ttl_seconds=KEEP_SECONDS)
        self.recent_waits = Records(store, store.keys.recent_waits, RecentWaits, ttl_seconds=KEEP_SECONDS)

    async def close_minutes(self, minutes: Mapping[str, Period]) -> None:
        """Add a finished minute of each series to every tier. Adding one twice changes nothing."""
        places = [(series, tier) for series in minutes for tier in TIERS]
        reads = self._store.redis.pipeline(transaction=False)
        for series, tier in places:
            reads.hget(self._key(series, tier), tier.field_of(minutes[series].start))
        texts = await reads.execute(raise_on_error=False)
        rows = await asyncio.to_thread(
            list,
            (
                self._with_minute(text, minutes[series], tier)
                for (series, tier), text in zip(places, texts, strict=True)
            ),
        )
        named = {series: minute for series, minute in minutes.items() if minute.names}
        places += [(series, BY_NAME) for series in named]
        rows += await asyncio.to_thread(list, map(_encode, named.values()))
        for batch in batches(list(zip(places, rows, strict=True))):
            writes = self._store.redis.pipeline(transaction=False)
            for (series, tier), row in batch:
                writes.hset(self._key(series, tier), tier.field_of(minutes[series].start), row)
                writes.expire(self._key(series, tier), tier.period_seconds * tier.rows)
            for answer in await writes.execute(raise_on_error=False):
                self._allow_wrong_type(answer)

    async def forget(self, series: str) -> None:
        """Remove a series' past."""
        await self._store.redis.unlink(*(self._key(series, tier) for tier in (*TIERS, BY_NAME)))

    async def read(
        self, series: str, present: OpenHistory | None, *, since: float, now: float
    ) -> list[Period]:
        """A series' periods that end after `since`, oldest first, each from the finest tier that has it."""
        periods: list[Period] = []
        until = int(now) + 1
        for tier, coarser in zip(TIERS, (*TIERS[1:], TIERS[-1]), strict=True):
            reach = math.ceil((now - tier.seconds) / coarser.period_seconds) * coarser.period_seconds
            periods[:0] = await self._read(series, tier, max(reach, int(since)), until)
            until = reach
        return _with_present(periods, present, since)

    async def read_coarsely(
        self, series: str, present: OpenHistory | None, *, since: float, now: float
    ) -> list[Period]:
        """A series' periods since a time up to eight days ago, in quarters of an hour: fewer to read."""
        return _with_present(await self._read(series, TIERS[1], int(since), int(now) + 1), present, since)

    async def read_by_name(self, queue: str, present: OpenHistory | None, *, now: float) -> list[Period]:
        """A queue's minutes that lie within the last RECENT_SECONDS, with every name."""
        since = math.ceil((now - RECENT_SECONDS) / MINUTE) * MINUTE
        return _with_present(
            await self._read(queue_series(queue), BY_NAME, since, int(now) + 1), present, since
        )

    async def _read(self, series: str, tier: Tier, since: int, until: int) -> list[Period]:
        starts = (
            range(since // tier.period_seconds * tier.period_seconds, until, tier.period_seconds)
            if since < until
            else range(0)
        )
        texts: list[Any] = []
        for batch in batches(starts, _ROWS_AT_ONCE):
            try:
                texts += await self._store.redis.hmget(
                    self._key(series, tier), list(map(tier.field_of, batch))
                )
            except ResponseError as error:
                self._allow_wrong_type(error)
        periods = await in_view_thread(list, map(self._decode, texts)) if any(texts) else []
        return [each for each in periods if each and each.start in starts]

    def _with_minute(self, text: object, minute: Period, tier: Tier) -> bytes:
        start = minute.start // tier.period_seconds * tier.period_seconds
        stored = self._decode(text)
        period = (
            stored
            if stored and stored.start == start
            else Period(start, start, step_seconds=tier.step_seconds)
        )
        if minute.until > period.until:
            names = {name: _in_brief(each) for name, each in minute.names.items()}
            period.add(replace(minute, names=names))
        return _encode_to_fit(period)

    def _decode(self, text: object) -> Period | None:
        if isinstance(text, bytes):
            try:
                return _PERIOD.validate_json(zlib.decompress(text))
            except (zlib.error, ValidationError):
                self._store.malformed.note("record", "in the history")
        return None

    def _allow_wrong_type(self, answer: object) -> None:
        """Raise an error that Redis answered, unless it is about one key that another program has written."""
        if isinstance(answer, Exception):
            if not is_wrong_type(answer):
                raise answer
            self._store.malformed.note("key", "of the history has another type")

    def _key(self, series: str, tier: Tier) -> str:
        return f"{self._store.keys.history}:{tier.name}:{series}"


def _with_present(periods: list[Period], present: OpenHistory | None, since: float) -> list[Period]:
    is_new = present and present.minute.until > max([since, *(each.until for each in periods[-1:])])
    return [*periods, present.minute] if present and is_new else periods


def _encode(period: Period) -> bytes:
    return zlib.compress(_PERIOD.dump_json(period, exclude_defaults=True))


def _encode_to_fit(period: Period) -> bytes:
    """Encode a period in MAX_ROW_BYTES: with coarser histograms if need be, and then with fewer names."""
    for names, width in _DETAILS:
        smaller = replace(
            period,
            names=_foremost(period.names, names),
            arrivals={step: round(count, 1) for step, count in period.arrivals.items() if count},
            waits=_coarser(period.waits, width),
            durations=_coarser(period.durations, width),
        )
        if len(text := _encode(smaller)) <= MAX_ROW_BYTES:
            break
    return text


def _coarser(histogram: Histogram, width: int) -> Histogram:
    merged: Histogram = {}
    for bucket, count in sorted(histogram.items()):
        place = round(bucket / width) * width
        merged[place] = round(merged.get(place, 0) + count, 2)
    return merged


def _foremost(names: Mapping[str, NameFigures], count: int) -> dict[str, NameFigures]:
    """The figures of `count` task names, with the rest added up under OTHER.

    Names are taken in turn by their slot time, their runs, their peak memory and what they leak.
    """
    own = sorted(names.keys() - {OTHER})
    sizes = {
        name: (each.seconds, each.started, each.peak_bytes or 0, each.growth_bytes)
        for name, each in names.items()
    }
    ranks = ([name for _, name in sorted((-sizes[name][by], name) for name in own)] for by in range(4))
    chosen = list(dict.fromkeys(chain(*zip(*ranks, strict=True))))[:count]
    kept = dict[str, NameFigures]()
    for name, figures in names.items():
        kept.setdefault(name if name in chosen else OTHER, NameFigures()).add(figures)
    return {name: _in_brief(each) for name, each in kept.items()}


def _in_brief(figures: NameFigures) -> NameFigures:
    """A name's figures without its histograms and outcomes."""
    sums = {name: round(getattr(figures, name), 2) for name in ("started", "seconds", "cpu_seconds")}
    return replace(figures, outcomes={}, waits={}, durations={}, **sums)
