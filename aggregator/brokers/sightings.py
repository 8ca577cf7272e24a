"""When each message began to wait, on a broker that shows its messages.

A message carries no send time, so its wait runs from when it was first seen. It is known again wherever it
turns up: with a worker, back in its queue, or in another place in the order.
"""

import math
from collections import deque

from msgspec import Struct

BEFORE_WE_LOOKED = -math.inf
"""The `since` of a message that was already there when we first looked."""
_REMEMBER_SECONDS = 12.0
"""How long a message is remembered once it has left: long enough for a tap to report its start."""
_LASTING_TAG_LENGTH = 28
"""The tap puts a mark of the queue at the end of a delivery tag, and leaves this much of it alone."""


class Sighting(Struct, eq=False, gc=False):
    """One message, followed through the broker."""

    key: str
    tag_hash: int
    since: float
    """Halfway between the sample that first showed it and the one before, or else when it falls due."""
    slack_seconds: float
    """For a message that was first seen with a worker: how much later it may have been sent."""
    places: int = 0
    """In how many places it is seen. A message that moves can be in two for a sample."""
    left_at: float = -math.inf
    """When it last left a place."""
    has_started: bool = False


class Sightings:
    """The messages that are being followed, by `task_key`."""

    def __init__(self) -> None:
        self.by_key: dict[str, Sighting] = {}
        self._gone: deque[tuple[float, list[Sighting]]] = deque()

    def enter(self, key: str, tag: str, since: float, slack_seconds: float = 0) -> Sighting:
        """Note a message in one place. If it has been seen before, it keeps its first `since`."""
        found, tag_hash = self.by_key.get(key), hash(tag[:_LASTING_TAG_LENGTH])
        if found is None or found.tag_hash != tag_hash:  # An id can be sent again, under a new delivery tag.
            found = self.by_key[key] = Sighting(key, tag_hash, since, slack_seconds)
        found.places += 1
        return found

    def forget_later(self, gone: list[Sighting], now: float) -> None:
        """Forget these messages soon unless they turn up again, and forget now those whose time has come."""
        for each in gone:
            each.left_at = now
        self._gone.append((now, gone))
        while abs(now - self._gone[0][0]) > _REMEMBER_SECONDS:
            left_at, old = self._gone.popleft()
            for each in old:
                if each.left_at == left_at and not each.places and self.by_key.get(each.key) is each:
                    del self.by_key[each.key]
