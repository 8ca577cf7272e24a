"""How many tasks arrive at a queue, and in what order.

Arrivals are the tasks started, plus the growth of what waits. That counts a task that is taken too quickly
ever to be seen in the broker. But the broker shows a departure at once, while the worker reports the start
with a later heartbeat. So a shortfall is carried forward for a while. One that no start makes up for was a
purge.
"""

import math
from collections import deque
from itertools import groupby

from aggregator.model.worker import REPORT_LAG_SECONDS

_LATE_SECONDS = REPORT_LAG_SECONDS
"""How much later than usual a busy pod may report a start. Any later, and the task would count as a second
arrival. The price is that for this much longer after a purge, only the arrivals that are seen count."""
_MOST_GROUPS = 1000
"""Past this many, neighbouring groups are merged, which keeps each age right to a fraction of a percent."""
_STARTS_KEPT = 30
"""Samples for which to remember what started: longer than any report of a start takes to come."""
_SLIVER = 0.01
"""Less of a task than this is a remainder of sharing."""


class ArrivalCounter:
    """Counts one queue's arrivals, from one snapshot to the next."""

    def __init__(self) -> None:
        self._stock: float | None = None
        self._shortfalls: deque[tuple[float, float]] = deque()
        self._overdue_before = 0.0

    @property
    def is_counting(self) -> bool:
        """Whether the next update has an earlier one to compare with."""
        return self._stock is not None

    @property
    def shortfall(self) -> float:
        """The tasks that have stopped waiting, and whose starts are still expected to be reported."""
        return sum(count for since, count in self._shortfalls if since >= self._overdue_before)

    def update(
        self,
        now: float,
        *,
        stock: float,
        started: float,
        seen: float = 0,
        lag_seconds: float = REPORT_LAG_SECONDS,
    ) -> float:
        """The arrivals since the last call. `seen` are those that were certainly among them."""
        before, self._stock = self._stock, stock
        if before is None:
            return 0
        self._overdue_before = now - lag_seconds
        while self._shortfalls and self._shortfalls[0][0] < self._overdue_before - _LATE_SECONDS:
            self._shortfalls.popleft()
        surplus = stock - before + started - seen
        # Oldest first: they are the ones that this heartbeat reports.
        while self._shortfalls and surplus > 0:
            since, shortfall = self._shortfalls.popleft()
            if shortfall > surplus:
                self._shortfalls.appendleft((since, shortfall - surplus))
            surplus = max(0, surplus - shortfall)
        if surplus < 0:
            self._shortfalls.append((now, -surplus))
        return seen + max(0, surplus)


class ArrivalOrder:
    """When the waiting tasks arrived, on the assumption that the first to come is the first to start.

    It stands in wherever a task cannot be followed itself: on a broker that hides its messages, in a very
    deep list, and for a backlog that was there before we were.
    """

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

    def drop(self, count: float, *, behind: float, emptied_at: float) -> None:
        """Remove tasks that have been purged.

        The oldest few are with workers, and so stay. The others came after the queue last became empty.
        """
        if count > _SLIVER:
            held = self.take(behind)
            self.take(count)
            self._groups = deque((max(since, emptied_at), size) for since, size in self._groups)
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
