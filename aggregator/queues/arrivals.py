"""Counts arrivals by conservation: the tasks started, plus the growth of what waits.

That counts a task that is taken too quickly ever to be seen in the broker. But the broker shows a departure
at once, while the worker reports the start with a later heartbeat. So a shortfall is carried forward for
a while. One that no start makes up for was a purge, and is dropped.
"""

from collections import deque

from aggregator.model.queue import REPORT_LAG_SECONDS

_LATE_SECONDS = REPORT_LAG_SECONDS
"""How much later than usual a busy pod may report a start. Any later, and the task would count as a second
arrival. The price is that for this much longer after a purge, only the arrivals that are seen count."""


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
