"""Follows one Redis list by reading each message once. Celery's lists and Sidekiq's are both followed so.

Messages are numbered in the order of their arrival. Producers push at the head and workers pop at the tail,
so finding last time's newest message again tells how many came, and the length how many went.
"""

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from redis.asyncio import Redis
from redis.commands.core import AsyncScript

from aggregator.brokers.protocols import MalformedError
from aggregator.brokers.sightings import BEFORE_WE_LOOKED
from aggregator.runtime.store import StateStore
from heartbeat.connection import load_script

PAGE_MESSAGES = 200
"""With PAGE_BYTES, this keeps one call to about a millisecond of Redis's time."""
PAGE_BYTES = 256 * 1024
"""A call stops reading once it has passed this size."""
READING_SECONDS = 0.3
"""The most that one sample spends on reading lists. The rest waits for the next sample."""
MAX_NAMES = 200
"""The most task names to tell apart in one list."""
_SEARCH_DEPTH = 50_000
"""How far to look for the last sample's newest message: more than arrive between two samples."""
_CHEAP_BYTES, _IDLE_BYTES_A_SECOND = 128 * 1024, 16 * 1024
"""Redis copies a message to look at it. So a list with more than the first at its ends, if it stays as it
is, is looked at no faster than the second."""
_REST_FOR_STILLNESS = 4
"""A pop and a push leave the length as it was, so a list rests only so many times as long as it was still."""
_ARRIVALS_KEPT = 600
"""Samples whose arrivals are remembered until they are read."""


class ListScripts(NamedTuple):
    """The Lua scripts that follow a list."""

    locate: AsyncScript
    digest_oldest: AsyncScript
    read: AsyncScript

    @classmethod
    def load(cls, redis: Redis, summary: str) -> "ListScripts":
        """`summary` is the path of the script that cuts a message down to what is read of it."""
        shared = summary, "redis/bookmark.lua", "redis/list_page.lua"
        names = "locate_list", "digest_oldest", "read_list"
        return cls(
            *(load_script(redis, "aggregator.brokers", *shared, f"redis/{name}.lua") for name in names)
        )


class Movement(NamedTuple):
    """How a list has changed since the last look."""

    length: int = 0
    moved: int = -1
    """The messages that have been pushed, or -1 if the bookmarked one has gone."""
    oldest_digest: bytes = b""
    reordered: int = 0
    """How far from the tail messages have lately been reordered."""


class ListFollower(ABC):
    """Knows how one list has moved. A subclass keeps what it needs of the messages."""

    def __init__(self, key: str, scripts: ListScripts, store: StateStore) -> None:
        self.keys = [key, f"{store.keys.reordered}:{key}"]
        self.numbers = range(0)
        self.pushed = self.popped = 0
        self._scripts, self._malformed = scripts, store.malformed
        self._unread: list[range] = []
        self._arrivals: list[tuple[range, float, float]] = []
        """The messages that came between two samples, with the times of those samples."""
        self._taken_unread = 0
        """How many new messages were taken before they could be read. They waited for less than a sample."""
        self._newest, self._end_bytes, self._last = b"", 0, Movement()
        self._changed_at = self._looked_at = 0.0

    @property
    def length(self) -> int:
        """The list's length at the last refresh."""
        return len(self.numbers)

    def question(self, length: int, now: float) -> list[bytes | int] | None:
        """The arguments with which to locate a list that has this length. None if there is no need to."""
        earned = _REST_FOR_STILLNESS * (self._looked_at - self._changed_at)
        rest = min((self._end_bytes - _CHEAP_BYTES) / _IDLE_BYTES_A_SECOND, earned)
        if not length or (length == self._last.length and 0 <= now - self._looked_at < rest):
            return None
        is_head_wanted = length - 1 in self._wanted(range(length))
        return [self._newest, 0, _SEARCH_DEPTH, PAGE_MESSAGES * is_head_wanted, PAGE_BYTES]

    async def refresh(self, length: int, answer: Any, *, now: float, last_at: float, ends_at: float) -> None:
        """Take in what has come and gone since `last_at`, and read new messages until `ends_at`.

        `answer` is that to `question`, if there was one.
        """
        found = Movement(length, 0, self._last.oldest_digest) if length else Movement()
        texts: list[bytes] = []
        if answer is not None:
            found, texts = await self._locate(answer, now, ends_at)
        elif not length:
            self._newest, self._last = b"", found
        self._move(found, last_at, now)
        if texts:
            self._take(self.numbers[-len(texts) :], texts, now)
        while await self._read_page(now) and time.monotonic() < ends_at:
            pass

    @abstractmethod
    def _wanted(self, numbers: range) -> range:
        """Of a whole list's numbers, those whose messages are to be read."""

    @abstractmethod
    def _note(self, number: int, text: bytes, after: float, by: float) -> None:
        """Take in a message, which came between two times. Raises MalformedError."""

    @abstractmethod
    def _drop(self, numbers: range) -> None:
        """Forget the messages in these places, which have been emptied."""

    def _move(self, found: Movement, last_at: float, now: float) -> None:
        length, moved, _, reordered = found
        if reordered and (moved < 0 or length - moved <= reordered):
            moved = -1  # Last time's newest message may have been moved, so its place says nothing.
        before, self.pushed = self.numbers, length if moved < 0 else moved
        self.numbers = after = range(before.stop + self.pushed - length, before.stop + self.pushed)
        gone = range(before.start, min(after.start, before.stop))
        arrived = range(before.stop, after.stop)
        self._drop(gone)
        self.popped, self._taken_unread = len(gone), 0
        restored = range(after.start, before.start)
        self._unread = _joined(overlap(part, after) for part in (restored, *self._unread, arrived))
        first = self._unread[0].start if self._unread else after.stop
        self._arrivals = [each for each in self._arrivals[-_ARRIVALS_KEPT:] if each[0].stop > first]
        if arrived:
            self._arrivals.append((arrived, last_at, now))

    def _count_from_tail(self, length: int) -> None:
        """Keep the messages' numbers though the bookmark is lost, since the oldest has not been popped.

        The bookmarked message was deleted, or more came after it than are searched.
        """
        self._drop(self.numbers[length:])
        self.numbers = self.numbers[:length]

    async def _locate(self, answer: Any, now: float, ends_at: float) -> tuple[Movement, list[bytes]]:
        while not isinstance(answer, list):  # The script was not loaded, or its search has broken off.
            start = answer if isinstance(answer, int) else 0
            depth = 0 if start and time.monotonic() > ends_at else _SEARCH_DEPTH
            answer = await self._scripts.locate(self.keys, [self._newest, start, depth, 0, 0])
        length, moved, reordered, newest, newest_bytes, oldest, texts = answer
        oldest_digest, oldest_bytes = oldest or await self._scripts.digest_oldest(self.keys[:1])
        found = Movement(length, moved, oldest_digest, reordered)
        if moved:
            self._newest, self._end_bytes = newest, 0
        if found != (self._last.length, 0, self._last.oldest_digest, 0):
            self._changed_at = now
        if moved < 0 and not reordered and oldest_digest == self._last.oldest_digest:
            self._count_from_tail(length)
            found = found._replace(moved=length - self.length)
        self._last, self._looked_at = found, now
        self._end_bytes = max(newest_bytes + oldest_bytes, self._end_bytes)
        return found, texts

    async def _read_page(self, now: float) -> bool:
        """Read the newest of the messages that are wanted and unread. Returns whether there were any."""
        readable = self._wanted(self.numbers)
        if not (
            wanted := next(filter(None, (overlap(each, readable) for each in reversed(self._unread))), None)
        ):
            return False
        if texts := await self._read(wanted):
            self._take(wanted[-len(texts) :], texts, now)
        else:
            new = (numbers for numbers, after, by in self._arrivals if by == now and after > BEFORE_WE_LOOKED)
            self._taken_unread = sum(len(overlap(wanted, numbers)) for numbers in new)
        return bool(texts)

    async def _read(self, numbers: range) -> list[bytes]:
        """A page of these messages without their bodies, newest first. Large ones make it shorter."""
        where = self.numbers.stop - numbers.stop, min(len(numbers), PAGE_MESSAGES)
        return list(
            await self._scripts.read(self.keys[:1], [self._newest, _SEARCH_DEPTH, *where, PAGE_BYTES])
        )

    def _take(self, numbers: range, texts: Sequence[bytes], now: float) -> None:
        arrivals = reversed(self._arrivals)
        span = (range(numbers.stop, numbers.stop), BEFORE_WE_LOOKED, now)
        for number, text in zip(reversed(numbers), texts, strict=False):
            while number < span[0].start:
                span = next(arrivals, (range(numbers.start, numbers.stop), BEFORE_WE_LOOKED, now))
            try:
                self._note(number, text, *(span[1:] if number < span[0].stop else (BEFORE_WE_LOOKED, now)))
            except MalformedError:
                self._malformed.note("message", f"in the list {self.keys[0]!r}")
        parts = (range(each.start, min(each.stop, numbers.start)) for each in self._unread)
        later = (range(max(each.start, numbers.stop), each.stop) for each in self._unread)
        self._unread = [each for each in (*parts, *later) if each]


def overlap(some: range, others: range) -> range:
    """The numbers that are in both ranges."""
    return range(max(some.start, others.start), min(some.stop, others.stop))


def _joined(parts: Iterable[range]) -> list[range]:
    """Ranges that are in order, without the empty ones, and with those that touch made into one."""
    joined: list[range] = []
    for part in filter(None, parts):
        start = joined.pop().start if joined and joined[-1].stop == part.start else part.start
        joined.append(range(start, part.stop))
    return joined


def keys_in(numbers: range, known: Collection[int]) -> list[int]:
    """The known numbers that lie in a range, in order, found by walking whichever is shorter."""
    return (
        [each for each in numbers if each in known]
        if len(numbers) < len(known)
        else sorted(filter(numbers.__contains__, known))
    )


class NameCounts:
    """How many of a list's messages have each task name."""

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}
        self._names: dict[int, str] = {}

    def add(self, number: int, name: str) -> None:
        """Count the message in this place. Past the limit, further names count as the empty one."""
        if number in self._names:
            self.drop(range(number, number + 1))
        self._names[number] = name = (
            sys.intern(name) if name in self.counts or len(self.counts) < MAX_NAMES else ""
        )
        self.counts[name] = self.counts.get(name, 0) + 1

    def drop(self, numbers: range) -> None:
        """Cease to count the messages in these places."""
        for name in map(self._names.pop, keys_in(numbers, self._names)):
            if left := self.counts.pop(name) - 1:
                self.counts[name] = left
