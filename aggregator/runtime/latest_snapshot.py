"""Holds the latest snapshot, and lets requests wait for the next one."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aggregator.model.errors import UnavailableError, UnknowableError
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import Trigger
from heartbeat.waiting import is_set_within

MAX_AGE_SECONDS = 5.0
"""The oldest snapshot that is served. It allows a few slow samples, and is a third of the HPA's sync."""


class LatestSnapshot:
    """The snapshot that requests are answered from, or why there is none."""

    def __init__(self) -> None:
        self._snapshot: Snapshot | None = None
        self._posted_at = time.monotonic()
        self._failure = "the aggregator has not read Redis yet"
        self.is_starting = True
        """It has had neither a warm snapshot nor a failure."""
        self._posted = asyncio.Event()
        self.sample_wanted = asyncio.Event()
        """Set this to bring the next sample forward."""
        self._watched: list[Trigger] = []

    @property
    def age_seconds(self) -> float:
        """The time since a snapshot was last posted."""
        return time.monotonic() - self._posted_at

    @property
    def why_unready(self) -> str | None:
        """Why this replica cannot answer KEDA, or None if it can."""
        try:
            return "listening for the workers" if self.current().warming_up else None
        except UnavailableError as error:
            return str(error)

    def current(self) -> Snapshot:
        """The latest snapshot. Raises UnavailableError if there is none, or it is too old."""
        if self._snapshot is None:
            raise UnavailableError(self._failure)
        if self.age_seconds > MAX_AGE_SECONDS:
            raise UnavailableError(f"the last reading of Redis is {self.age_seconds:.0f} s old")
        return self._snapshot

    def post(self, snapshot: Snapshot) -> None:
        """Serve this snapshot from now on."""
        self._snapshot, self._posted_at = snapshot, time.monotonic()
        self.is_starting &= snapshot.warming_up
        self._announce()

    def withdraw(self, failure: str) -> None:
        """Serve no snapshot, and give this reason."""
        self._snapshot, self._failure, self.is_starting = None, failure, False
        self._announce()

    async def wait_for_news(self, seconds: float) -> None:
        """Wait until a snapshot is posted or withdrawn, for at most this long."""
        await is_set_within(self._posted, seconds)

    @contextmanager
    def watching(self, trigger: Trigger) -> Iterator[None]:
        """While open, sample at once when a task reaches this trigger's queues."""
        self._watched.append(trigger)
        try:
            yield
        finally:
            self._watched.remove(trigger)

    def watched_queues(self) -> set[str]:
        """The queues on which a new task should bring the next sample forward, as asked for by `watching`."""
        queues: set[str] = set()
        for trigger in self._watched:
            with suppress(UnavailableError, UnknowableError):
                queues |= self.current().coverage.queues_of(trigger)
        return queues

    def _announce(self) -> None:
        posted, self._posted = self._posted, asyncio.Event()
        posted.set()
