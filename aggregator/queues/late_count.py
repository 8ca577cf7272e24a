"""Brings a broker's late count of queued tasks up to date, by what the workers have started since.

A count that is a minute old still has the tasks that new pods have taken, and would order those pods again.
It also lacks the tasks that have come since, though the wait of each task that starts shows that they have.
"""

import math
from collections import defaultdict, deque

from aggregator.model.worker import FREE_SECONDS

_STEP_SECONDS, _STEPS, _BURST_STEPS = 5, 12, 3
"""The usual arrival rate is over so many steps of time, without the busiest few, which may be a burst."""
_NEW_PEAK = 1.1
"""A count that passes its peak by this factor is still rising, and not yet due to fall."""


class LateCount:
    """One queue's count. Where that turns out not to be late, next to nothing is changed."""

    def __init__(self) -> None:
        self._sent = defaultdict[int, float](float)
        """The tasks that have started, by the step in which they were sent."""
        self._started_at, self._wait = -math.inf, 0.0
        self._free_since = math.inf
        self._taken = 0.0
        """The tasks that have left a backlog since the last count."""
        self._excess: deque[tuple[float, float]] = deque()
        """Lately, and since the peak: by how much more was taken than usually arrives."""
        self._peak = self._excess_since_peak = 0.0

    def note_starts(self, at: float, wait: float, tasks: float) -> None:
        """Take in tasks that started at this time, after this wait."""
        step = int((at - wait) // _STEP_SECONDS)
        self._sent[step] += tasks
        self._taken += tasks * (wait > FREE_SECONDS)
        if at >= self._started_at:
            self._started_at, self._wait = at, wait

    def queued(
        self, count: float, lag_seconds: float, now: float, seconds: float, *, has_free_slots: bool
    ) -> float:
        """The tasks that are queued now, from a count that may be so late. `seconds` are since the last."""
        self._free_since = min(self._free_since, now) if has_free_slots else math.inf
        idle_seconds, rate = now - self._started_at, self._usual_rate()
        is_waiting = self._wait > FREE_SECONDS and idle_seconds < lag_seconds
        unseen = self._unseen(count, self._taken - rate * seconds * is_waiting, now - lag_seconds, now)
        self._taken = 0
        if now - self._free_since > FREE_SECONDS and not (is_waiting and idle_seconds < FREE_SECONDS):
            # Workers that poll get nothing. If the count outlasts its lag, it is they who are at fault.
            return count if idle_seconds > lag_seconds + FREE_SECONDS else 0
        arrived_behind = (
            rate * min(self._wait + idle_seconds, lag_seconds) * (is_waiting and not has_free_slots)
        )
        return max(count - unseen, arrived_behind)

    def _unseen(self, count: float, excess: float, since: float, now: float) -> float:
        """The tasks that have started, and that the count has yet to fall by."""
        if count > _NEW_PEAK * self._peak or not count:
            self._peak, self._excess_since_peak = count, 0
        self._excess_since_peak += excess
        self._excess.append((now, excess))
        while self._excess[0][0] < since:
            self._excess.popleft()
        return max(
            0, min(self._excess_since_peak - (self._peak - count), sum(each for _, each in self._excess))
        )

    def _usual_rate(self) -> float:
        """Tasks a second, over the minute before the latest to start was sent."""
        if not self._sent:
            return 0
        last = int((self._started_at - self._wait) // _STEP_SECONDS)
        for step in [each for each in self._sent if each < last - _STEPS]:
            del self._sent[step]
        counts = sorted(self._sent.get(step, 0) for step in range(last - _STEPS, last))
        # The quietest are left out too, or the rate would come out low.
        return sum(counts[_BURST_STEPS:-_BURST_STEPS]) / (_STEPS - 2 * _BURST_STEPS) / _STEP_SECONDS
