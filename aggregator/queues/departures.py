"""Tells when tasks start from the broker alone, for workers that do not say.

An early-ack task starts when its worker stops holding it. A late-ack one stays held while it runs, so as many
of the oldest held tasks are taken to have started as the workers say that they run. A task that leaves its
queue and is never seen held has either started at once or been purged, which the workers' counts tell apart.
"""

import heapq
import math
from collections import deque
from collections.abc import Iterator
from itertools import count as counter
from typing import NamedTuple

from aggregator.brokers.samples import QueueSample
from aggregator.brokers.sightings import BEFORE_WE_LOOKED, Sighting
from aggregator.model.queue import RATE_WINDOW_SECONDS, Flow
from aggregator.model.worker import REPORT_LAG_SECONDS


class Started(NamedTuple):
    """Tasks that had waited since one time, and started at another."""

    since: float
    at: float
    size: float = 1


class _Left(NamedTuple):
    """The tasks that stopped waiting in one sample."""

    at: float
    held: list[tuple[Sighting, float]]
    """Those that had reached a worker, each with when it started."""
    queued: list[Sighting]
    unknown: int

    @property
    def size(self) -> int:
        return len(self.held) + len(self.queued) + self.unknown


class Departures:
    """Follows one queue's held tasks, and matches those that stop waiting with the workers' starts."""

    def __init__(self) -> None:
        self._held: dict[Sighting, float] = {}
        """The held tasks that have not started, with when each was first seen held."""
        self._oldest: list[tuple[float, int, Sighting]] = []
        """The same as a heap, in which tasks that have gone stay until they come to the top."""
        self._numbers = counter()
        self._running: set[Sighting] = set()
        self._reported_running = 0
        self._pending: deque[_Left] = deque()
        self._unmatched_starts = 0.0
        self._uncounted_starts, self._uncounted_at = 0.0, 0.0
        """The held tasks whose starts no worker has counted yet, and when the latest of them started."""

    @property
    def is_idle(self) -> bool:
        """Whether it follows no task."""
        return not (
            self._held or self._running or self._pending or self._unmatched_starts or self._uncounted_starts
        )

    @property
    def earliest(self) -> float:
        """The earliest `since` of a held task that has not started."""
        while self._oldest and self._oldest[0][2] not in self._held:
            heapq.heappop(self._oldest)
        return self._oldest[0][0] if self._oldest else math.inf

    def follow(
        self, sample: QueueSample, *, running_late: int, at: float, now: float
    ) -> list[tuple[Sighting, float]]:
        """Take in one sample, whose events were at about `at`. Returns the held tasks that have started."""
        started = [(each, at) for each in sample.released if self._held.pop(each, None) and not each.places]
        self._running.difference_update(sample.released)
        for each in sample.taken:
            each.has_started, self._held[each] = False, at
            heapq.heappush(self._oldest, (each.since, next(self._numbers), each))
        if len(self._oldest) > 2 * len(self._held) + 1:
            self._oldest = sorted(each for each in self._oldest if each[2] in self._held)
        # A task that an idle worker took started at once, though the count that shows it comes later.
        has_grown = running_late > self._reported_running
        self._reported_running = running_late
        while len(self._running) < running_late and self.earliest <= now:
            each = heapq.heappop(self._oldest)[2]
            ready_at = max(self._held.pop(each), each.since)
            each.has_started = True
            self._running.add(each)
            started.append((each, ready_at if has_grown and now - ready_at < REPORT_LAG_SECONDS else at))
        return started

    def match(
        self, held: list[tuple[Sighting, float]], sample: QueueSample, flow: Flow, *, at: float
    ) -> Iterator[Started]:
        """The starts that are certain by now, given the held tasks that `follow` saw start in this sample."""
        released = set(sample.released)
        queued = [
            each for each in sample.dequeued if not (each.places or each in released) and each.since <= at
        ]
        if (left := _Left(at, held, queued, sample.dequeued_unknown)).size:
            self._pending.append(left)
        self._unmatched_starts += flow.started
        while self._pending and not 0 <= at - self._pending[0].at <= flow.lag_seconds:
            yield from self._settle(self._pending.popleft())
        # Starts that no departure explains were of tasks that came and went between two samples.
        if (unseen := self._unmatched_starts - sum(each.size for each in self._pending)) > 0:
            self._unmatched_starts -= unseen
            self._uncounted_starts -= (late := min(unseen, self._uncounted_starts))
            if unseen > late:
                yield Started(at, at, unseen - late)
        if not 0 <= at - self._uncounted_at <= RATE_WINDOW_SECONDS:
            self._uncounted_starts = 0

    def skip_matching(self) -> None:
        """Forget what waits to be matched, while the workers' counts cannot be trusted."""
        self._pending.clear()
        self._unmatched_starts = self._uncounted_starts = 0

    def _settle(self, left: _Left) -> list[Started]:
        # A task that has turned up again was handed back, and has not started.
        held = [Started(each.since, at) for each, at in left.held if each.has_started or not each.places]
        queued = [Started(each.since, left.at) for each in left.queued if not each.places]
        queued += [Started(BEFORE_WE_LOOKED, left.at, left.unknown)] * bool(left.unknown)
        is_purge = sum(each.size for each in queued) > 2 * max(0, self._unmatched_starts - len(held))
        started = held if is_purge else held + queued
        if (uncounted := len(held) - self._unmatched_starts) > 0:
            self._uncounted_starts, self._uncounted_at = self._uncounted_starts + uncounted, left.at
        self._unmatched_starts = max(0, self._unmatched_starts - sum(each.size for each in started))
        return started
