"""Bounds the task names that have figures of their own."""

from collections import Counter

from aggregator.model.history import RECENT_SECONDS
from heartbeat.activity import OTHER

MAX_NAMES = 2000
"""Pairs of a queue and a name, in all: several times what a large app has."""
MAX_NAMES_PER_QUEUE = 500
"""So that one queue with a name for each customer leaves room for the other queues."""
_IDLE_SECONDS = 2 * RECENT_SECONDS
"""A name that is not heard of for this long has no recent figures left, and gives up its place."""


class TaskNames:
    """The names that have a place, by queue."""

    def __init__(self) -> None:
        self._heard_at: dict[tuple[str, str], float] = {}
        self._counts: Counter[str] = Counter()

    def admit(self, queue: str, name: str, now: float) -> str:
        """The name that a task's figures go under: its own if that has a place or gets one, or else OTHER."""
        if (queue, name) not in self._heard_at:
            if len(self._heard_at) >= MAX_NAMES or self._counts[queue] >= MAX_NAMES_PER_QUEUE:
                return OTHER
            self._counts[queue] += 1
        self._heard_at[queue, name] = now
        return name

    def expire(self, now: float) -> None:
        """Free the places of names that have not been heard of for a while."""
        self._heard_at = {names: at for names, at in self._heard_at.items() if now - at < _IDLE_SECONDS}
        self._counts = Counter(queue for queue, _ in self._heard_at)
