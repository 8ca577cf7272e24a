"""Counts the jobs in Sidekiq's `schedule` or `retry` by their queues.

The soonest are read at every sample, unless none is near its time. The rest are read a few pages at a
time, round and round.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from aggregator.brokers.protocols import MalformedError
from aggregator.brokers.redis.list_follower import PAGE_BYTES, PAGE_MESSAGES
from aggregator.brokers.redis.typed_reads import unless_wrong_type
from aggregator.brokers.samples import Horizon, Imminent, QueueSample
from aggregator.brokers.sidekiq.jobs import job_of
from aggregator.runtime.store import StateStore
from heartbeat.connection import load_script

_SOONEST = 600
"""How many of the soonest jobs are read at every sample."""
_LATER_AT_ONCE = 2000
"""How many of the later jobs are read in one sample, which takes Redis about 20 ms in calls of 2 ms."""
MAX_DEPTH = 200_000
"""How far into the set jobs are read. Later ones are taken to be like the others."""
_NEAR_SECONDS = 1000.0
"""A job that falls due within this long is near. No pool needs more notice of a scheduled job."""
_REST_SECONDS = 10.0
"""Between two rounds of the later jobs, unless their number changes by a tenth."""


class _TimedJob(NamedTuple):
    at: float
    queue: str
    name: str


class JobSet:
    """Follows one of Sidekiq's two sorted sets, `schedule` or `retry`."""

    def __init__(self, key: str, store: StateStore) -> None:
        self._key, self._store = key, store
        self._read_set = load_script(store.redis, __package__, "summary.lua", "read_set.lua")
        self._size = 0
        self._soonest: list[_TimedJob] = []
        self._soonest_at = -math.inf
        self._later: Mapping[str, list[float]] = {}
        """By queue: the times of the later jobs at the last whole round, in order."""
        self._round: dict[str, list[float]] = defaultdict(list)
        self._rank = _SOONEST
        self._last_round = (-math.inf, 0)
        """When the last whole round of the later jobs ended, and the set's size then."""
        self.caught_up = False

    async def refresh(self, now: float) -> None:
        """Read the soonest jobs, and go on with the round of the others."""
        redis = self._store.redis
        self._size = size = await unless_wrong_type(self._store, self._key, redis.zcard(self._key), 0)
        if (
            len(self._soonest) != min(size, _SOONEST)
            or abs(now - self._soonest_at) > _REST_SECONDS
            or (size and self._soonest[0].at < now + _NEAR_SECONDS)
            or (size and await redis.zcount(self._key, "-inf", now + _NEAR_SECONDS))
        ):
            self._soonest, self._soonest_at = await self._read(0, min(size, _SOONEST)), now
        ended_at, size_then = self._last_round
        if size <= _SOONEST:
            self._later, self._round, self._rank, self.caught_up = {}, defaultdict(list), _SOONEST, True
        elif self._round or now - ended_at > _REST_SECONDS or abs(size - size_then) > size / 10:
            stop = min(size, MAX_DEPTH, self._rank + _LATER_AT_ONCE)
            for entry in await self._read(self._rank, stop):
                self._round[entry.queue].append(entry.at)
            self._rank = stop
            if stop >= min(size, MAX_DEPTH):
                self._later = {queue: sorted(times) for queue, times in self._round.items()}
                self._round, self._rank, self._last_round = defaultdict(list), _SOONEST, (now, size)
            # What is still to be read matters only if it may be due soon.
            self.caught_up |= bool(self._later) or not self._soonest or self._soonest[-1].at > now

    def add_to(self, samples: Mapping[str, QueueSample], horizon: Horizon) -> None:
        """Add these jobs to their queues' samples. A due one is queued, though no worker can fetch it yet."""
        now, imminent = horizon.now, Counter[tuple[str, str]]()
        for entry in self._soonest:
            if sample := samples.get(entry.queue):
                _add(sample, due=int(entry.at <= now), scheduled=int(entry.at > now))
                sample.queued_since = min(sample.queued_since, entry.at if entry.at <= now else math.inf)
                imminent[entry.queue, entry.name] += now < entry.at <= now + horizon.lead_seconds(entry.queue)
        after, later = self._soonest[-1].at if self._soonest else math.inf, self._later or self._round
        # Those before `after` have been promoted or counted since the round. Many may share its time.
        firsts = {queue: bisect_right(times, math.nextafter(after, 0)) for queue, times in later.items()}
        known = sum(len(times) - firsts[queue] for queue, times in later.items())
        scale = max(0, self._size - _SOONEST) / (known or 1)
        for queue in later.keys() & samples.keys():
            times, first = later[queue], firsts[queue]
            due, soon = (
                max(first, bisect_right(times, at)) for at in (now, now + horizon.lead_seconds(queue))
            )
            _add(samples[queue], due=scale * (due - first), scheduled=scale * (len(times) - due))
            imminent[queue, ""] += round(scale * (soon - due))
            samples[queue].estimated |= scale != 1
        for (queue, name), count in (+imminent).items():
            samples[queue].imminent.append(Imminent(name, count, False, horizon.lead_seconds(queue)))

    async def _read(self, first: int, stop: int) -> list[_TimedJob]:
        entries = []
        while first < stop and (
            page := await self._read_set([self._key], [first, min(stop - first, PAGE_MESSAGES), PAGE_BYTES])
        ):
            for text, score in list(zip(page[::2], page[1::2], strict=True))[: stop - first]:
                try:
                    entries.append(_TimedJob(float(score), (job := job_of(text)).queue, job.name))
                except MalformedError:
                    self._store.malformed.note("message", f"in the set {self._key!r}")
            first += len(page) // 2
        return entries


def _add(sample: QueueSample, *, due: float, scheduled: float) -> None:
    sample.declared = True
    sample.queued += due
    sample.unpromoted += due
    sample.queued_scheduled += scheduled
