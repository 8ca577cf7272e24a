"""One of kombu's lists: which messages are scheduled or have expired, and since when each has waited."""

import math
from bisect import bisect_left, bisect_right, insort
from typing import NamedTuple

from aggregator.brokers.protocols import MalformedError
from aggregator.brokers.redis.list_follower import (
    MAX_NAMES,
    ListFollower,
    ListScripts,
    Movement,
    NameCounts,
    keys_in,
    overlap,
)
from aggregator.brokers.redis.messages import TaskHeaders, queued_task
from aggregator.brokers.samples import Imminent, QueueSample
from aggregator.brokers.sightings import BEFORE_WE_LOOKED, Sighting, Sightings
from aggregator.runtime.store import StateStore

MAX_DEPTH = 200_000
"""Messages further from the head are not read, and are taken to be like the others."""
MAX_FOLLOWED = 20_000
"""Messages to follow in one list. The waits of any more are estimated, as if first in were first out."""
MAX_SIGHTINGS = 100_000
"""Messages to follow in all lists together, which bounds the memory at about 30 MB."""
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


class SortedTimes(list[float]):
    """Times in order, which counts those up to a moment without walking through them."""

    def add(self, time: float) -> None:
        """Add a time."""
        insort(self, time)

    def discard(self, time: float) -> None:
        """Remove a time that is there, once."""
        del self[bisect_left(self, time)]

    def until(self, time: float) -> int:
        """How many are at or before this time."""
        return bisect_right(self, time)


class _Timed(NamedTuple):
    """A message that is not simply due. With no name, it is no task at all."""

    name: str | None
    eta: float = 0
    expires: float = math.inf


class TaskList(ListFollower):
    """Follows one priority level of a Celery queue."""

    def __init__(self, key: str, scripts: ListScripts, store: StateStore, sightings: Sightings) -> None:
        super().__init__(key, scripts, store)
        self.dequeued: list[Sighting] = []
        """The messages that have left their places, for the sample to take."""
        self._sightings = sightings
        self._followed: dict[int, Sighting] = {}
        self._names = NameCounts()
        """Of the followed messages that were due when they were read."""
        self._since: dict[float, int] = {}
        """How many of the followed messages began to wait at each time."""
        self._timed: dict[int, _Timed] = {}
        self._etas: dict[str, SortedTimes] = {}
        self._expiries = SortedTimes()
        self._not_tasks = self._popped_unknown = 0
        self._to_recheck, self._oldest_digest, self._now = range(0), b"", 0.0
        self._tail_moved_at: float | None = None
        self._behind_since: float | None = None
        self._is_new = False
        """It was already filled when we first looked, and has not been read through."""

    def close(self) -> list[Sighting]:
        """Stop following the list. Returns the messages that were being followed."""
        self._unfollow(self.numbers)
        return self.dequeued

    def add_to(self, sample: QueueSample, *, now: float, lead_seconds: float) -> None:
        """Add this list's counts to its queue's sample."""
        length, wanted = self.length, self._wanted(self.numbers)
        unread = sum(map(len, self._unread))
        pending = sum(len(overlap(each, wanted)) for each in self._unread)
        scheduled, expired = sum(self._scheduled(now).values()), self._expiries.until(now)
        due: float = length - unread - scheduled - expired - self._not_tasks
        is_mixed = due < length - unread
        if self._is_in_doubt(pending - self._taken_unread, now, is_mixed=is_mixed):
            sample.doubt, scale = STILL_READING, 1.0
        else:
            scale = length / (length - unread) if unread < length else 1.0
            due = max(due, unread / scale if unread == length else min(unread, 1) / scale)
            sample.warning = TOO_DEEP if unread > pending and is_mixed else sample.warning
        sample.queued += round(scale * due, 6)
        sample.queued_scheduled += scale * scheduled
        sample.queued_expired += scale * expired
        imminent = self._scheduled(now, now + lead_seconds).items()
        sample.imminent += [Imminent(name, scale * count, False, lead_seconds) for name, count in imminent]
        for name, count in self._names.counts.items():
            sample.queued_names[name] = sample.queued_names.get(name, 0) + count
        sample.published += self.pushed
        sample.delivered += self.popped
        sample.dequeued += self.dequeued
        sample.dequeued_unknown += self._popped_unknown
        self.dequeued, self._popped_unknown, tail = [], 0, self.numbers.start
        is_tail_unknown = length and tail not in self._timed and tail not in self._followed
        sample.queued_since = min(
            sample.queued_since, BEFORE_WE_LOOKED if is_tail_unknown else min(self._since, default=math.inf)
        )
        sample.estimated |= unread > 0 and (is_mixed or unread > pending)

    def _wanted(self, numbers: range) -> range:
        return numbers[-MAX_DEPTH:]

    def _move(self, found: Movement, last_at: float, now: float) -> None:
        growth, self._now = found.length - self.length, now
        super()._move(found, last_at, now)
        if found.reordered and (found.moved < 0 or found.length - found.moved <= found.reordered):
            self.pushed, self.popped = max(0, growth), max(0, -growth)
        else:
            self._is_new |= last_at == BEFORE_WE_LOOKED
            self.pushed = max(0, found.moved)  # Messages in a list that was empty may have been restored.
        self._to_recheck = overlap(self._to_recheck, self.numbers)
        # A pop and a restore can put a due task in a scheduled one's place, so the list is read once more.
        if found.oldest_digest != self._oldest_digest:
            self._tail_moved_at = now if self._oldest_digest else None
            self._oldest_digest, self._to_recheck = found.oldest_digest, range(0)
        elif self._tail_moved_at is not None and now - self._tail_moved_at >= _REST_SECONDS:
            self._tail_moved_at = None
            self._to_recheck = self._wanted(self.numbers) if len(self._timed) > self._not_tasks else range(0)
        window = self.numbers[: found.reordered]
        if window and not any(window.start in each for each in self._unread):
            # Only reading them again tells which messages have left, and which have only moved.
            self._unfollow(window)
            self._to_recheck = window

    def _count_from_tail(self, length: int) -> None:
        super()._count_from_tail(length)
        # All of them may have been taken, and the oldest restored along with others.
        self._to_recheck = self._wanted(self.numbers)

    async def _read_page(self, now: float) -> bool:
        if self._unread or not self._to_recheck:
            return await super()._read_page(now)
        if texts := await self._read(self._to_recheck):
            self._take(self._to_recheck[-len(texts) :], texts, now)
            self._to_recheck = self._to_recheck[: -len(texts)]
        return bool(texts)

    def _note(self, number: int, text: bytes, after: float, by: float) -> None:
        before, now = self._untime(number) if number in self._timed else None, self._now
        try:
            task = queued_task(text)
        except MalformedError:
            self._timed[number], self._not_tasks = _Timed(None), self._not_tasks + 1
            if before != _Timed(None):
                raise
            return
        if task.expires > now:
            self._follow(number, task, task.eta if task.eta > now else (after + by) / 2)
        if task.eta > now or task.expires < math.inf:
            name = task.name if task.name in self._etas or len(self._etas) < MAX_NAMES else ""
            # One that expires first never falls due.
            timed = self._timed[number] = _Timed(
                name, min(task.eta * (task.eta > now), task.expires), task.expires
            )
            if timed.eta:
                self._etas.setdefault(name, SortedTimes()).add(timed.eta)
            if timed.expires < math.inf:
                self._expiries.add(timed.expires)

    def _drop(self, numbers: range) -> None:
        for number in keys_in(numbers, self._timed):
            self._untime(number)
        self._popped_unknown = max(0, len(numbers) - self._unfollow(numbers) - self._taken_unread)

    def _follow(self, number: int, task: TaskHeaders, since: float) -> None:
        if number in self._followed:
            if self._followed[number].key == task.key:
                return
            self._unfollow(range(number, number + 1))
        by_key = self._sightings.by_key
        if (len(self._followed) < MAX_FOLLOWED and len(by_key) < MAX_SIGHTINGS) or task.key in by_key:
            self._followed[number] = sighting = self._sightings.enter(task.key, task.tag, since)
            if task.eta <= self._now:
                self._names.add(number, task.name)
            sighting.has_started = False  # It may have been restored from a dead worker.
            self._since[sighting.since] = self._since.get(sighting.since, 0) + 1

    def _unfollow(self, numbers: range) -> int:
        """Note that these places have been emptied. Returns how many of their messages were followed."""
        self._names.drop(numbers)
        gone = list(map(self._followed.pop, keys_in(numbers, self._followed)))
        for sighting in gone:
            sighting.places -= 1
            if left := self._since.pop(sighting.since) - 1:
                self._since[sighting.since] = left
        self.dequeued += gone
        return len(gone)

    def _untime(self, number: int) -> _Timed:
        name, eta, expires = timed = self._timed.pop(number)
        if name is None:
            self._not_tasks -= 1
        elif eta:
            self._etas[name].discard(eta)
            if not self._etas[name]:
                del self._etas[name]
        if expires < math.inf:
            self._expiries.discard(expires)
        return timed

    def _scheduled(self, now: float, until: float = math.inf) -> dict[str, int]:
        """By name: how many fall due after now, and by then."""
        return {
            name: count for name, etas in self._etas.items() if (count := etas.until(until) - etas.until(now))
        }

    def _is_in_doubt(self, pending: int, now: float, *, is_mixed: bool) -> bool:
        """Whether too much is still to be read for the rest to stand for it."""
        self._behind_since = (self._behind_since or now) if pending else None
        self._is_new &= bool(pending)
        is_much = self._is_new or (is_mixed and pending > _NEGLIGIBLE_SHARE * self.length)
        return is_much and abs(now - (self._behind_since or now)) < _MOST_READING_SECONDS
