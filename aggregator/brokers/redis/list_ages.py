"""Which message is in each place of one Redis list, and so how long the list's tasks have waited."""

import math

from aggregator.brokers.redis.messages import TaskHeaders
from aggregator.brokers.sightings import UNKNOWN, Sighting, Sightings

MAX_FOLLOWED = 20_000
"""Messages to follow in one list. The waits of any more are estimated, as if first in were first out."""
MAX_SIGHTINGS = 100_000
"""Messages to follow in all lists together, which bounds the memory at about 30 MB."""


class ListAges:
    """The sightings of a list's messages, by the numbers that its tracker gives them."""

    def __init__(self, sightings: Sightings) -> None:
        self._sightings = sightings
        self._by_number: dict[int, Sighting] = {}
        self._since: dict[float, int] = {}
        """How many of the messages began to wait at each time."""
        self.dequeued: list[Sighting] = []
        """Those that have left their places, for the sample to take."""

    def note(self, number: int, task: TaskHeaders, since: float) -> None:
        """Note the message that has been read at a place."""
        if (before := self._by_number.get(number)) and before.tag != task.tag:
            self.remove(range(number, number + 1))
        has_room = len(self._by_number) < MAX_FOLLOWED and len(self._sightings.by_key) < MAX_SIGHTINGS
        if number not in self._by_number and (has_room or task.key in self._sightings.by_key):
            self._by_number[number] = sighting = self._sightings.enter(task.key, task.tag, since)
            sighting.has_started = False  # It may have been restored from a dead worker.
            self._since[sighting.since] = self._since.get(sighting.since, 0) + 1

    def remove(self, numbers: range) -> int:
        """Note that these places have been emptied. Returns how many of their messages were followed."""
        known = self._by_number
        found = (
            [each for each in numbers if each in known]
            if len(numbers) < len(known)
            else [each for each in known if each in numbers]
        )
        for sighting in map(known.pop, found):
            sighting.places -= 1
            self.dequeued.append(sighting)
            if left := self._since.pop(sighting.since) - 1:
                self._since[sighting.since] = left
        return len(found)

    def earliest(self, tail: int | None) -> float:
        """The earliest `since` in the list. `tail` is the number of the next message, if it is due."""
        if tail is not None and tail not in self._by_number:
            return UNKNOWN
        return min(self._since, default=math.inf)
