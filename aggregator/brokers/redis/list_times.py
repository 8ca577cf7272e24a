"""When the messages in one Redis list fall due and expire, for those that do."""

import math
from typing import NamedTuple

from aggregator.brokers.redis.sorted_times import SortedTimes

MAX_NAMES = 200
"""In one list. Further scheduled tasks are counted without their names."""


class _Times(NamedTuple):
    name: str
    eta: float
    expires: float


class ListTimes:
    """The times of a list's messages, by the numbers that its tracker gives them."""

    def __init__(self) -> None:
        self._by_number: dict[int, _Times] = {}
        self._etas: dict[str, SortedTimes] = {}
        self._expiries = SortedTimes()
        self._malformed: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._by_number)

    def is_plain(self, number: int) -> bool:
        """Whether a message is due, and stays so."""
        return number not in self._by_number and number not in self._malformed

    def note(self, number: int, name: str, *, eta: float, expires: float) -> None:
        """Note a message. An ETA of 0 is none. One that expires first never falls due."""
        self._forget(number)
        if eta or expires < math.inf:
            name = name if name in self._etas or len(self._etas) < MAX_NAMES else ""
            times = self._by_number[number] = _Times(name, min(eta, expires), expires)
            if eta:
                self._etas.setdefault(name, SortedTimes()).add(times.eta)
            if expires < math.inf:
                self._expiries.add(expires)

    def note_malformed(self, number: int) -> bool:
        """Note something that is no task. Returns whether that is news."""
        is_news = number not in self._malformed
        self._forget(number)
        self._malformed.add(number)
        return is_news

    def remove(self, numbers: range) -> None:
        """Note that these places have been emptied."""
        known = len(self._by_number) + len(self._malformed)
        for number in (
            numbers
            if len(numbers) < known
            else [each for each in (*self._by_number, *self._malformed) if each in numbers]
        ):
            self._forget(number)

    @property
    def malformed(self) -> int:
        """How many are no tasks."""
        return len(self._malformed)

    def expired(self, now: float) -> int:
        """How many have expired."""
        return self._expiries.until(now)

    def scheduled(self, now: float, until: float = math.inf) -> dict[str, int]:
        """By name: how many fall due after now, and by then."""
        counts = ((name, etas.until(until) - etas.until(now)) for name, etas in self._etas.items())
        return {name: count for name, count in counts if count}

    def _forget(self, number: int) -> None:
        self._malformed.discard(number)
        if times := self._by_number.pop(number, None):
            if times.eta:
                self._etas[times.name].remove(times.eta)
                if not self._etas[times.name]:
                    del self._etas[times.name]
            if times.expires < math.inf:
                self._expiries.remove(times.expires)
