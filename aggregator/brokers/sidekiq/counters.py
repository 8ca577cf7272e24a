"""How many jobs Sidekiq has finished since the last look: by class from version 7, and otherwise in all.

Each process adds to these counters at its heartbeat. They know nothing of queues.
"""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from aggregator.brokers.redis.typed_reads import unless_wrong_type
from aggregator.runtime.store import StateStore
from heartbeat.histogram import bucket_of
from heartbeat.readings import MAX_NAME_LENGTH

ANY = ""
"""The class of jobs that are counted with no class."""

_BOUNDS_MS = (
    *(13, 20, 30, 45, 65, 100, 150, 225, 335, 500, 750, 1100, 1700, 2500),
    *(3800, 5750, 8500, 13000, 20000, 30000, 45000, 65000, 100000, 150000, 225000, 335000),
)
"""The lower bound of each of the 26 buckets of Sidekiq's histograms. The first has shorter jobs too."""
_MIDDLE = math.sqrt(1.5)
"""The factor from the lower bound of one of Sidekiq's buckets to its middle."""
_READ_SECONDS = 2.0
"""The time between reads of the counters. A process writes them only every 10 s."""


@dataclass(slots=True)
class Finished:
    """The jobs of one class that have ended."""

    jobs: int = 0
    failures: int = 0
    seconds: float = 0
    """The total run time of those that did not fail. `durations` leaves the failed ones out too."""
    durations: dict[int, int] = field(default_factory=dict)


class Counters:
    """Reads the counters, and gives their growth."""

    def __init__(self, store: StateStore, prefix: str) -> None:
        self._store, self._redis, self._prefix = store, store.redis, prefix
        self._total: int | None = None
        self._minutes: dict[str, dict[bytes, int]] | None = None
        self._histograms: dict[tuple[str, str], list[int]] = {}
        self._read_at = -math.inf

    async def read(self, now: float, *, by_class: bool) -> dict[str, Finished]:
        """What has ended since the last call. The first only finds where the counters stand."""
        if abs(now - self._read_at) < _READ_SECONDS:
            return {}
        before, self._read_at = self._total, now
        key = f"{self._prefix}stat:processed"
        self._total = _number(await unless_wrong_type(self._store, key, self._redis.get(key), None))
        classes = await self._read_minutes(now)
        growth = 0 if before is None else max(0, self._total - before)
        return classes if by_class else {ANY: Finished(growth)}

    async def _read_minutes(self, now: float) -> dict[str, Finished]:
        """The growth of Sidekiq's per-minute counters since the last read, by class.

        A pod's clock chooses the minute, so those on both sides of ours are read.
        """
        keys = dict(
            each for shift in (-60, 0, 60) for each in _keys_of(datetime.fromtimestamp(now + shift, UTC))
        )
        pipeline = self._redis.pipeline(transaction=False)
        for key in keys:
            pipeline.hgetall(self._prefix + key)
        replies = zip(keys, await pipeline.execute(raise_on_error=False), strict=True)
        minutes = {
            key: {name: _number(text) for name, text in found.items()}
            for key, found in replies
            if isinstance(found, dict)
        }
        is_first = self._minutes is None
        before = self._minutes or {}
        self._minutes = minutes
        finished: dict[str, Finished] = defaultdict(Finished)
        for key, counts in minutes.items():
            growth = {name: count - before.get(key, {}).get(name, 0) for name, count in counts.items()}
            for name in (
                name.removesuffix(b"|p")
                for name, count in growth.items()
                if name.endswith(b"|p") and count > 0
            ):
                text = name.decode(errors="replace")
                each = finished[text[:MAX_NAME_LENGTH]]
                each.jobs += growth[name + b"|p"]
                each.failures += growth.get(name + b"|f", 0)
                each.seconds += growth.get(name + b"|ms", 0) / 1000
                await self._add_durations(each, key, keys[key].format(text))
        self._histograms = {key: counts for key, counts in self._histograms.items() if key[0] in keys}
        return {} if is_first else finished

    async def _add_durations(self, finished: Finished, minute: str, key: str) -> None:
        gets = (word for index in range(len(_BOUNDS_MS)) for word in ("GET", "u16", f"#{index}"))
        reading = self._redis.execute_command("BITFIELD_RO", self._prefix + key, *gets)  # type: ignore[no-untyped-call]
        counts = await unless_wrong_type(self._store, self._prefix + key, reading, [0] * len(_BOUNDS_MS))
        before = self._histograms.get((minute, key), [0] * len(counts))
        self._histograms[minute, key] = counts
        grown = {
            bound: new - old for bound, new, old in zip(_BOUNDS_MS, counts, before, strict=True) if new > old
        }
        for bound, count in grown.items():
            # The mean is exact, and says more than a bucket that holds them all.
            seconds = (
                finished.seconds / max(1, finished.jobs - finished.failures)
                if len(grown) == 1
                else bound * _MIDDLE / 1000
            )
            finished.durations[bucket_of(seconds)] = finished.durations.get(bucket_of(seconds), 0) + count


def _keys_of(at: datetime) -> list[tuple[str, str]]:
    """A minute's hash, and the form of its histograms' keys, in Sidekiq 7 and in 8."""
    return [
        (f"j|{at:%Y%m%d}|{at.hour}:{at.minute}", f"{{}}-{at:%d-%H}:{at.minute}"),
        (f"j|{at:%y%m%d}|{at.hour}:{at:%M}", f"h|{{}}-{at.day}-{at.hour}:{at.minute}"),
    ]


def _number(text: Any) -> int:
    with suppress(TypeError, ValueError):
        return int(text)
    return 0
