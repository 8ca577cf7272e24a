"""Since when a queue's tasks have waited, if the first to come is the first to start.

This is the distance between the cumulative curves of arrivals and starts. It stands in wherever a task
cannot be followed itself: on RabbitMQ, in a very deep list, and for a backlog that was there before we were.
"""

import math
from collections import deque
from itertools import groupby

_MOST_GROUPS = 1000
"""Past this many, neighbouring groups are merged, which keeps each age right to a fraction of a percent."""
_STARTS_KEPT = 30
"""Samples for which to remember what started: longer than any report of a start takes to come."""
_SLIVER = 0.01
"""Less of a task than this is a remainder of sharing."""


class ArrivalOrder:
    """The waiting tasks in groups, each of which arrived at one time."""

    def __init__(self) -> None:
        self._groups: deque[tuple[float, float]] = deque()
        self._started: deque[tuple[float, float]] = deque(maxlen=_STARTS_KEPT)
        self.count = 0.0

    @property
    def earliest(self) -> float:
        """When the oldest waiting task arrived. Infinity if none waits."""
        return self._groups[0][0] if self._groups else math.inf

    def add(self, since: float, count: float) -> None:
        """Note tasks that have arrived."""
        if count > _SLIVER:
            self._groups.append((since, count))
            self.count += count
        if len(self._groups) > _MOST_GROUPS:
            self._groups = deque(self.in_groups(_MOST_GROUPS // 2))

    def take(self, count: float) -> list[tuple[float, float]]:
        """Remove the oldest tasks, and return their groups."""
        taken = []
        while self._groups and count > _SLIVER:
            since, size = self._groups.popleft()
            if size > count + _SLIVER:
                self._groups.appendleft((since, size - count))
            taken.append((since, min(size, count)))
            count -= size
        self.count = self.count - sum(size for _, size in taken) if self._groups else 0
        return taken

    def drop(self, count: float, *, behind: float) -> None:
        """Remove tasks that have been purged. The oldest few are with workers, and so stay."""
        if count > _SLIVER:
            held = self.take(behind)
            self.take(count)
            self._groups.extendleft(reversed(held))
            self.count += sum(size for _, size in held)

    def start(self, count: float, at: float) -> list[tuple[float, float]]:
        """Take the tasks that started at about this time, and remember when they had arrived."""
        if taken := self.take(count):
            self._started.append(
                (at, sum(since * size for since, size in taken) / sum(size for _, size in taken))
            )
        return taken

    def since_of_start(self, at: float) -> float:
        """When a task that started at this time had arrived."""
        _, since = min(self._started, key=lambda each: abs(each[0] - at), default=(at, self.earliest))
        return since

    def in_groups(self, most: int) -> tuple[tuple[float, float], ...]:
        """The waiting tasks in about this many groups of equal spans of time, oldest first."""
        if len(self._groups) <= most:
            return tuple(self._groups)
        first, span = self.earliest, (self._groups[-1][0] - self.earliest) / most or 1
        spans = (list(groups) for _, groups in groupby(self._groups, lambda each: (each[0] - first) // span))
        return tuple((groups[0][0], sum(size for _, size in groups)) for groups in spans)
