"""Counts the jobs in Sidekiq's `schedule` or `retry` by their queues.

The first and the last of those that are due or nearly so are read at every sample. The others are read a few
pages at a time, round and round, and those that are near go first.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import NamedTuple

from aggregator.brokers.protocols import MalformedError
from aggregator.brokers.redis.list_follower import PAGE_BYTES, PAGE_MESSAGES
from aggregator.brokers.redis.typed_reads import unless_wrong_type
from aggregator.brokers.samples import Horizon, Imminent, QueueSample
from aggregator.brokers.sidekiq.jobs import job_of
from aggregator.runtime.store import StateStore
from heartbeat.connection import load_script

_END_JOBS = 600
"""How many jobs are read at every sample, at each end of those that are near."""
_ROUND_JOBS = 2000
"""How many of the other jobs are read in one sample, which takes Redis about 20 ms in calls of 2 ms."""
MAX_DEPTH = 200_000
"""The most jobs that one round reads. Any later ones are taken to be like those."""
_REST_SECONDS = 10.0
"""Between two readings of jobs that have not changed in number, and are not near."""


class _TimedJob(NamedTuple):
    at: float
    queue: str
    name: str


_Reader = Callable[[range], Awaitable[list[_TimedJob]]]


class _Stretch:
    """Some ranks of the set, which are read in rounds. The last round stands for whatever is there now."""

    def __init__(self, read: _Reader, *, tolerance: float) -> None:
        self._read = read
        self._tolerance = tolerance
        """The share by which its size may change without a new round."""
        self.size = 0
        self.whole: Mapping[str, list[float]] = {}
        """By queue: the times that the last whole round found, in order."""
        self._round: dict[str, list[float]] = defaultdict(list)
        self._done = 0
        self._last_round = (-math.inf, 0)
        """When the last whole round ended, and the size then."""

    async def go_on(self, ranks: range, now: float) -> bool:
        """Read some more of these ranks, unless it is resting. Returns whether it did."""
        (ended_at, size_then) = self._last_round
        self.size = len(ranks)
        ranks = ranks[:MAX_DEPTH]
        if not ranks:
            self.whole = {}
            self._round = defaultdict(list)
            self._done = 0
            self._last_round = (now, 0)
        is_resting = (
            now - ended_at < _REST_SECONDS and abs(self.size - size_then) <= self._tolerance * self.size
        )
        if not ranks or (is_resting and not self._done):
            return False
        for job in await self._read(ranks[self._done :][:_ROUND_JOBS]):
            self._round[job.queue].append(job.at)
        self._done += _ROUND_JOBS
        if self._done >= len(ranks):
            self.whole = {queue: sorted(times) for queue, times in self._round.items()}
            self._round = defaultdict(list)
            self._done = 0
            self._last_round = (now, self.size)
        return True

    def times_within(self, first: float, last: float) -> dict[str, tuple[list[float], range]]:
        """By queue: the known times, and the places of those between two others, which are still there."""
        for known in (self.whole, self._round):
            places = {
                queue: range(bisect_left(each, first), bisect_right(each, last))
                for queue, each in known.items()
            }
            if any(places.values()):
                return {queue: (known[queue], found) for queue, found in places.items() if found}
        return {}


class JobSet:
    """Follows one of Sidekiq's two sorted sets, `schedule` or `retry`."""

    def __init__(self, key: str, store: StateStore) -> None:
        self._key, self._store = key, store
        self._read_set = load_script(store.redis, __package__, "summary.lua", "read_set.lua")
        self._first: list[_TimedJob] = []
        self._last: list[_TimedJob] = []
        self._read_at = -math.inf
        self._near, self._far = _Stretch(self._read, tolerance=0), _Stretch(self._read, tolerance=0.1)
        self.left: Collection[_TimedJob] = ()
        """The first jobs that have fallen due and gone since the last refresh."""
        self.caught_up = False

    async def refresh(self, now: float, lead_seconds: float) -> None:
        """Read the ends of the jobs that fall due within this time, and go on with the rounds of the rest."""
        redis, before, near = self._store.redis, self._first, 0
        if size := await unless_wrong_type(self._store, self._key, redis.zcard(self._key), 0):
            near = min(size, await redis.zcount(self._key, "-inf", now + lead_seconds + _REST_SECONDS))
        first = range(min(size, _END_JOBS))
        last = range(max(first.stop, near - _END_JOBS), max(first.stop, near))
        is_stale = len(before) != len(first) or abs(now - self._read_at) > _REST_SECONDS
        if near or is_stale or (before and before[0].at <= now):
            self._first, self._read_at = await self._read(first), now
        self._last = await self._read(last)
        self.left = {each for each in before if each.at <= now}.difference(self._first)
        far = range(last.stop, size)
        if await self._near.go_on(range(first.stop, last.start), now) and not self._near.whole:
            self._far.size = len(far)
        else:
            await self._far.go_on(far, now)
        self.caught_up |= bool(self._near.whole) or not self._near.size

    def add_to(self, samples: Mapping[str, QueueSample], horizon: Horizon) -> None:
        """Add these jobs to their queues' samples. A due one is queued, though no worker can fetch it yet."""
        now = horizon.now
        imminent = Counter[tuple[str, str]]()
        ends = [*self._first, *self._last]
        for job in ends:
            if sample := samples.get(job.queue):
                _add(sample, due=int(job.at <= now), scheduled=int(job.at > now))
                sample.queued_since = min(sample.queued_since, job.at if job.at <= now else math.inf)
                imminent[job.queue, job.name] += now < job.at <= now + horizon.lead_seconds(job.queue)
        between = (
            self._near.times_within(self._first[-1].at, self._last[0].at)
            if self._first and self._last
            else {}
        )
        later = (
            self._far.times_within(max(ends[-1].at, math.nextafter(now, math.inf)), math.inf) if ends else {}
        )
        for size, known in ((self._near.size, between), (self._far.size, later)):
            scale = size / (sum(len(places) for _, places in known.values()) or 1)
            for queue in known.keys() & samples.keys():
                times, places = known[queue]
                due, soon = (
                    bisect_right(times, at, places.start, places.stop) - places.start
                    for at in (now, now + horizon.lead_seconds(queue) * (known is between))
                )
                _add(samples[queue], due=scale * due, scheduled=scale * (len(places) - due))
                imminent[queue, ""] += round(scale * (soon - due))
                samples[queue].estimated |= scale != 1
        for (queue, name), count in (+imminent).items():
            samples[queue].imminent.append(Imminent(name, count, False, horizon.lead_seconds(queue)))

    async def _read(self, ranks: range) -> list[_TimedJob]:
        jobs, first = [], ranks.start
        while first < ranks.stop and (
            page := await self._read_set(
                [self._key], [first, min(ranks.stop - first, PAGE_MESSAGES), PAGE_BYTES]
            )
        ):
            for text, score in list(zip(page[::2], page[1::2], strict=True))[: ranks.stop - first]:
                try:
                    jobs.append(_TimedJob(float(score), (job := job_of(text)).queue, job.name))
                except MalformedError:
                    self._store.malformed.note("message", f"in the set {self._key!r}")
            first += len(page) // 2
        return jobs


def _add(sample: QueueSample, *, due: float, scheduled: float) -> None:
    sample.declared = True
    sample.queued += due
    sample.unpromoted += due
    sample.queued_scheduled += scheduled
