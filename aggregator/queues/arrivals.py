"""Counts arrivals by conservation: the tasks started, plus the growth of what waits.

That counts a task that is taken too quickly ever to be seen in the broker. But the broker shows a departure
at once, while the worker reports the start with its next heartbeat. So a shortfall is carried forward for
that long. One that no start makes up for was a purge, and is dropped.
"""

from collections import deque

from aggregator.model.queue import REPORT_LAG_SECONDS


class ArrivalCounter:
    """Counts one queue's arrivals, from one snapshot to the next."""

    def __init__(self) -> None:
        self._stock: float | None = None
        self._shortfalls: deque[tuple[float, float]] = deque()

    @property
    def is_counting(self) -> bool:
        """Whether the next update has an earlier one to compare with."""
        return self._stock is not None

    @property
    def shortfall(self) -> float:
        """The tasks that have stopped waiting, and whose starts may yet be reported."""
        return sum(count for _, count in self._shortfalls)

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
        while self._shortfalls and now - self._shortfalls[0][0] > lag_seconds:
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
