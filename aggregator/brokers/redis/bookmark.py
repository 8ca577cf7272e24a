"""A place in a Redis list that keeps moving: the message that was newest at the last look."""

from typing import NamedTuple

from aggregator.brokers.redis.paging import PAGE_BYTES, Scripts, TimeBudget
from heartbeat.keys import Keys

_SEARCH_DEPTH = 50_000
"""How far to look for the last sample's newest message: more than arrive between two samples."""
_CHEAP_BYTES, _IDLE_BYTES_A_SECOND = 128 * 1024, 16 * 1024
"""Redis copies a message to look at it. So a list with more than the first at its ends, if it stays as it
is, is looked at no faster than the second."""
_REST_FOR_STILLNESS = 4
"""A pop and a push leave the length as it was, so a list rests only so many times as long as it was still."""


class Movement(NamedTuple):
    """How a list has changed since the last look."""

    length: int = 0
    moved: int = -1
    """The messages that have been pushed, or -1 if the bookmarked one has gone."""
    oldest_digest: bytes = b""
    reordered: int = 0
    """How far from the tail messages have lately been reordered."""


class Bookmark:
    """Finds how far one list has moved, and reads its messages by their distance from the bookmark."""

    def __init__(self, key: str, scripts: Scripts, keys: Keys) -> None:
        self._keys, self._scripts = [key, f"{keys.reordered}:{key}"], scripts
        self._newest, self._end_bytes = b"", 0
        self._last = Movement()
        self._changed_at = self._looked_at = 0.0

    async def advance(self, length: int, now: float, budget: TimeBudget) -> Movement:
        """Move to the newest message of a list that was just seen to have this length."""
        if not length:
            self._newest, self._last = b"", Movement()
            return self._last
        earned = _REST_FOR_STILLNESS * (self._looked_at - self._changed_at)
        rest = min((self._end_bytes - _CHEAP_BYTES) / _IDLE_BYTES_A_SECOND, earned)
        if length == self._last.length and 0 <= now - self._looked_at < rest:
            return Movement(length, 0, self._last.oldest_digest)
        reply = 0
        while isinstance(reply, int):
            depth = 0 if reply and budget.spent else _SEARCH_DEPTH
            reply = await self._scripts.locate_list(self._keys, [self._newest, reply, depth])
        length, moved, reordered, newest, newest_bytes, oldest = reply
        oldest_digest, oldest_bytes = oldest or await self._scripts.digest_oldest(self._keys[:1])
        found, end_bytes = Movement(length, moved, oldest_digest, reordered), newest_bytes + oldest_bytes
        if found.moved:
            self._newest, self._end_bytes = newest, 0
        if found != Movement(self._last.length, 0, self._last.oldest_digest):
            self._changed_at = now
        self._last, self._looked_at, self._end_bytes = found, now, max(end_bytes, self._end_bytes)
        return found

    async def read(self, offset: int, most: int) -> list[bytes]:
        """A page of messages without their bodies, newest first. It is cut short where they are large."""
        arguments: list[bytes | int] = [self._newest, _SEARCH_DEPTH, offset, most, PAGE_BYTES]
        return list(await self._scripts.read_list(self._keys[:1], arguments))
