"""Follows one of Sidekiq's queues, and tells which jobs have left it.

Jobs are numbered in the order of their arrival. Producers push at the head and workers pop at the tail, so
finding last time's newest job again tells how many came, and the length how many went.
"""

import math
from typing import NamedTuple

from aggregator.brokers.protocols import MalformedError
from aggregator.brokers.redis.paging import PAGE_BYTES, PAGE_MESSAGES, Scripts, TimeBudget
from aggregator.brokers.sidekiq.jobs import job_of
from aggregator.runtime.store import StateStore

_READ_AHEAD = 5000
"""Jobs are read once they are this near to running, so a deep queue costs no more than a shallow one."""
_SEARCH_DEPTH = 50_000
"""How far to look for the last sample's newest job: more than arrive between two samples."""
_ARRIVALS_KEPT = 600
"""Samples whose arrivals are remembered until they are read."""


class Waiting(NamedTuple):
    """A job in a queue."""

    name: str
    jid: str
    since: float
    """When it was enqueued, on Redis's clock as far as that is known."""


class JobList:
    """One queue's list."""

    def __init__(self, key: str, scripts: Scripts, store: StateStore) -> None:
        self._key, self._scripts, self._store = key, scripts, store
        self._numbers = range(0)
        self._newest = b""
        self._jobs: dict[int, Waiting] = {}
        self._read_until = 0
        self._arrivals: list[tuple[range, float, float]] = []
        """The jobs that came between two samples, with the times of those."""
        self.pushed = self.left_unread = 0
        self.left: list[Waiting] = []

    @property
    def length(self) -> int:
        """The list's length at the last refresh."""
        return len(self._numbers)

    @property
    def oldest_since(self) -> float:
        """When the next job to run was enqueued, if that is known."""
        return job.since if (job := self._jobs.get(self._numbers.start)) else math.inf

    async def refresh(self, *, is_empty: bool, now: float, last_at: float, budget: TimeBudget) -> None:
        """Find what has come and gone since `last_at`, and read the jobs that are near to running."""
        length, moved, newest = 0, -1, b""
        if not is_empty:
            keys = [self._key, f"{self._store.keys.reordered}:{self._key}"]
            length, moved, newest, *_ = await self._scripts.locate_list(keys, [self._newest, _SEARCH_DEPTH])
        self._newest = self._newest if moved == 0 else newest
        before, self.pushed = self._numbers, length if moved < 0 else moved
        self._numbers = after = range(before.stop + self.pushed - length, before.stop + self.pushed)
        gone = range(before.start, min(after.start, before.stop))
        self.left = [
            self._jobs.pop(number) for number in gone[: _READ_AHEAD + PAGE_MESSAGES] if number in self._jobs
        ]
        self.left_unread = len(gone) - len(self.left)
        if self.pushed and last_at > -math.inf:
            self._arrivals = [
                *self._arrivals[-_ARRIVALS_KEPT:],
                (range(before.stop, after.stop), last_at, now),
            ]
        if after.start < before.start:  # Jobs have been pushed back.
            self._jobs, self._read_until = {}, after.start
        self._read_until = max(self._read_until, after.start)
        while await self._read_page(now) and not budget.spent:
            pass

    async def _read_page(self, now: float) -> bool:
        """Read the oldest jobs that have not been read. Returns whether there were any."""
        wanted = range(self._read_until, min(self._numbers.stop, self._numbers.start + _READ_AHEAD))[
            :PAGE_MESSAGES
        ]
        if not wanted:
            return False
        where = self._newest, _SEARCH_DEPTH, self._numbers.stop - wanted.stop
        texts = await self._scripts.read_list([self._key], [*where, len(wanted), PAGE_BYTES])
        self._arrivals = [each for each in self._arrivals if each[0].stop > wanted.start]
        for number, text in zip(reversed(wanted), texts, strict=False):
            try:
                job = job_of(text)
            except MalformedError:
                self._store.malformed.note("message", f"in the list {self._key!r}")
                continue
            # Where we saw it come, a producer's clock can be wrong by no more than a sample.
            after, by = next(
                (times for numbers, *times in self._arrivals if number in numbers), (-math.inf, now)
            )
            self._jobs[number] = Waiting(job.name, job.jid, min(max(job.enqueued_at or by, after), by))
        self._read_until = wanted.stop
        return bool(texts)
