"""Which messages in one Redis list are scheduled or have expired, found by reading each message once.

Messages are numbered in the order of their arrival. Producers push at the head and workers pop at the
tail, so finding last time's newest message again tells how many came, and the length how many went.
"""

from aggregator.brokers.protocols import MalformedError
from aggregator.brokers.redis.bookmark import Bookmark
from aggregator.brokers.redis.list_ages import ListAges
from aggregator.brokers.redis.list_times import ListTimes
from aggregator.brokers.redis.messages import queued_task
from aggregator.brokers.redis.paging import PAGE_MESSAGES, Scripts, TimeBudget
from aggregator.brokers.samples import Imminent, QueueSample
from aggregator.brokers.sightings import UNKNOWN, Sighting, Sightings
from aggregator.runtime.store import StateStore

MAX_DEPTH = 200_000
"""Messages further from the head are not read, and are taken to be like the others."""
_REST_SECONDS = 3.0
"""A list whose tail has been still for this long has no worker, and is checked once more."""
_MOST_READING_SECONDS = 60.0
"""A list that fills faster than it can be read is estimated after this long."""
_NEGLIGIBLE_SHARE = 0.1
"""Of a list whose older messages are known, this much may be unread and taken to be like those."""
STILL_READING = (
    "its list is still being read, to tell the due tasks from the scheduled: ask again in a few seconds"
)
TOO_DEEP = (
    f"has messages more than {MAX_DEPTH:,} deep, which are not read, so a pod is kept in case one is due: "
    "keep far-off tasks in a database, or in another queue"
)


class ListTracker:
    """Follows one list, and knows which of its messages are scheduled."""

    def __init__(self, key: str, scripts: Scripts, store: StateStore, sightings: Sightings) -> None:
        self._key = key
        self._bookmark = Bookmark(key, scripts, store.keys)
        self._malformed = store.malformed
        self._numbers = range(0)
        self._oldest_digest = b""
        self._tail_moved_at: float | None = None
        self._times = ListTimes()
        self._is_new = False
        """It was already filled when we first looked, and has not been read through."""
        self._behind_since: float | None = None
        self._unread: list[range] = []
        self._to_recheck = range(0)
        self._pushed = self._popped = self._popped_unknown = 0
        self._taken_unread = 0
        """How many new messages were taken before they could be read. They waited for less than a sample."""
        self._ages = ListAges(sightings)
        self._arrived = range(0)
        self._arrived_at = UNKNOWN

    @property
    def length(self) -> int:
        """The list's length at the last refresh."""
        return len(self._numbers)

    async def refresh(self, length: int, *, now: float, last_at: float, budget: TimeBudget) -> None:
        """Find what has come and gone since `last_at`, and read as many new messages as the budget allows."""
        self._arrived_at = (last_at + now) / 2
        length, moved, oldest_digest, reordered = await self._bookmark.advance(length, now, budget)
        if reordered and (moved < 0 or length - moved <= reordered):
            # Last time's newest message may have been moved, so its place says nothing.
            growth = length - self.length
            self._renumber(length, pushed=length)
            self._pushed, self._popped = max(0, growth), max(0, -growth)
        else:
            self._is_new |= last_at == UNKNOWN
            self._renumber(length, pushed=length if moved < 0 else moved)
            # Messages in a list that was empty may have been restored, and not published.
            self._pushed = max(0, moved)
        self._schedule_recheck(oldest_digest, now)
        if reordered and (window := self._numbers[:reordered]).start not in self._arrived:
            # Only reading them again tells which messages have left, and which have only moved.
            self._ages.remove(window)
            self._to_recheck = window
        while await self._read_page(now) and not budget.spent:
            pass

    def close(self) -> list[Sighting]:
        """Stop following the list. Returns the messages that were being followed."""
        self._ages.remove(self._numbers)
        return self._ages.dequeued

    def add_to(self, sample: QueueSample, *, now: float, lead_seconds: float) -> None:
        """Add this list's counts to its queue's sample."""
        times, deepest = self._times, self._numbers.stop - MAX_DEPTH
        unread = sum(map(len, self._unread))
        pending = sum(len(range(max(each.start, deepest), each.stop)) for each in self._unread)
        scheduled, expired = sum(times.scheduled(now).values()), times.expired(now)
        due: float = self.length - unread - scheduled - expired - times.malformed
        is_mixed = due < self.length - unread
        if self._is_in_doubt(pending - self._taken_unread, now, is_mixed=is_mixed):
            sample.doubt, scale = STILL_READING, 1.0
        else:
            scale = self.length / (self.length - unread) if unread < self.length else 1.0
            due = max(due, unread / scale if unread == self.length else min(unread, 1) / scale)
            sample.warning = TOO_DEEP if unread > pending and is_mixed else sample.warning
        sample.queued += round(scale * due, 6)
        sample.queued_scheduled += scale * scheduled
        sample.queued_expired += scale * expired
        imminent = times.scheduled(now, now + lead_seconds).items()
        sample.imminent += [Imminent(name, scale * count, False, lead_seconds) for name, count in imminent]
        sample.published += self._pushed
        sample.delivered += self._popped
        sample.dequeued += self._ages.dequeued
        sample.dequeued_unknown += self._popped_unknown
        self._ages.dequeued = []
        tail = self._numbers.start if self._numbers and times.is_plain(self._numbers.start) else None
        sample.queued_since = min(sample.queued_since, self._ages.earliest(tail))
        sample.estimated |= unread > 0 and (is_mixed or unread > pending)

    def _renumber(self, length: int, *, pushed: int) -> None:
        before = self._numbers
        self._numbers = after = range(before.stop + pushed - length, before.stop + pushed)
        gone = range(before.start, min(after.start, before.stop))
        self._times.remove(gone)
        self._popped_unknown = max(0, len(gone) - self._ages.remove(gone) - self._taken_unread)
        self._taken_unread = 0
        self._arrived = arrived = range(before.stop, after.stop)
        restored = range(after.start, before.start)
        self._unread = [live for part in (restored, *self._unread, arrived) if (live := self._live(part))]
        self._to_recheck = self._live(self._to_recheck)
        self._popped = len(gone)

    def _live(self, numbers: range) -> range:
        return range(max(numbers.start, self._numbers.start), numbers.stop)

    def _schedule_recheck(self, oldest_digest: bytes, now: float) -> None:
        """Plan to read the list again: a pop and a restore can put a due task in a scheduled one's place."""
        if oldest_digest != self._oldest_digest:
            self._tail_moved_at = now if self._oldest_digest else None
            self._oldest_digest, self._to_recheck = oldest_digest, range(0)
        elif self._tail_moved_at is not None and now - self._tail_moved_at >= _REST_SECONDS:
            self._tail_moved_at = None
            self._to_recheck = self._numbers if self._times else range(0)

    async def _read_page(self, now: float) -> bool:
        """Read the newest of what is outstanding. Returns whether there was anything."""
        wanted = self._unread[-1] if self._unread else self._to_recheck
        offset = self._numbers.stop - wanted.stop
        if not wanted or offset >= MAX_DEPTH:
            return False
        texts = await self._bookmark.read(offset, min(len(wanted), PAGE_MESSAGES))
        for number, text in zip(reversed(wanted), texts, strict=False):
            try:
                eta = (task := queued_task(text)).eta
                arrived_at = self._arrived_at if number in self._arrived else UNKNOWN
                if task.expires > now:
                    self._ages.note(number, task, eta if eta > now else arrived_at)
                self._times.note(number, task.name, eta=eta if eta > now else 0, expires=task.expires)
            except MalformedError:
                if self._times.note_malformed(number):
                    self._malformed.note("message", f"in the list {self._key!r}")
        rest = wanted[: len(wanted) - len(texts)]
        if not texts and self._unread and wanted.start in self._arrived and self._arrived_at != UNKNOWN:
            self._taken_unread = len(wanted)
        if self._unread:
            self._unread[-1:] = [rest] if rest else []
        else:
            self._to_recheck = rest
        return bool(texts)

    def _is_in_doubt(self, pending: int, now: float, *, is_mixed: bool) -> bool:
        """Whether too much is still to be read for the rest to stand for it."""
        self._behind_since = (self._behind_since or now) if pending else None
        self._is_new &= bool(pending)
        is_much = self._is_new or (is_mixed and pending > _NEGLIGIBLE_SHARE * self.length)
        return is_much and abs(now - (self._behind_since or now)) < _MOST_READING_SECONDS
