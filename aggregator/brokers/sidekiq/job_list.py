"""Follows one of Sidekiq's queues, and tells which jobs have left it.

Jobs are numbered in the order of their arrival. Producers push at the head and workers pop at the tail, so
finding last time's newest job again tells how many came, and the length how many went.
"""

import math
from typing import NamedTuple

from aggregator.brokers.protocols import MalformedError
from aggregator.brokers.redis.bookmark import Bookmark
from aggregator.brokers.redis.paging import PAGE_MESSAGES, Scripts, TimeBudget
from aggregator.brokers.sidekiq.jobs import job_of
from aggregator.runtime.store import StateStore

_READ_AHEAD = 5000
"""Jobs are read once they are this near to running, so a deep queue costs no more than a shallow one."""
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
        self._key, self._store = key, store
        self._bookmark = Bookmark(key, scripts, store.keys)
        self._numbers = range(0)
        self._page_jobs = PAGE_MESSAGES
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

    async def refresh(self, length: int, *, now: float, last_at: float, budget: TimeBudget) -> None:
        """Find what has come and gone since `last_at`, and read the jobs that are near to running."""
        length, moved, *_ = await self._bookmark.advance(length, now, budget)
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
            : self._page_jobs
        ]
        if not wanted:
            return False
        texts = await self._bookmark.read(self._numbers.stop - wanted.stop, len(wanted))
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
        if len(texts) < len(wanted):  # The oldest of the page are missing: ask again for fewer.
            self._page_jobs = len(texts) or self._page_jobs
        else:
            self._read_until, self._page_jobs = wanted.stop, min(PAGE_MESSAGES, self._page_jobs + 1)
        return bool(texts)
