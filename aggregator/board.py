"""Where the latest snapshot is posted, and where requests wait for the next one."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aggregator.errors import UnavailableError, UnknowableError
from aggregator.snapshot import Snapshot
from aggregator.triggers import Trigger

MAX_AGE_SECONDS = 5.0


class Board:
    def __init__(self) -> None:
        self._snapshot: Snapshot | None = None
        self._posted_at = time.monotonic()
        self._failure = "the aggregator has not read Redis yet"
        self._posted = asyncio.Event()
        self.sample_wanted = asyncio.Event()
        self._watched: list[Trigger] = []

    @property
    def age_seconds(self) -> float:
        return time.monotonic() - self._posted_at

    @property
    def why_unready(self) -> str | None:
        try:
            return "listening for the workers" if self.current().warming_up else None
        except UnavailableError as error:
            return str(error)

    def current(self) -> Snapshot:
        if self._snapshot is None:
            raise UnavailableError(self._failure)
        if self.age_seconds > MAX_AGE_SECONDS:
            raise UnavailableError(f"the last reading of Redis is {self.age_seconds:.0f} s old")
        return self._snapshot

    def post(self, snapshot: Snapshot) -> None:
        self._snapshot, self._posted_at = snapshot, time.monotonic()
        self._announce()

    def withdraw(self, failure: str) -> None:
        self._snapshot, self._failure = None, failure
        self._announce()

    async def wait_for_news(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._posted.wait()

    @contextmanager
    def watching(self, trigger: Trigger) -> Iterator[None]:
        """Meanwhile, the first task on its queues is urgent news."""
        self._watched.append(trigger)
        try:
            yield
        finally:
            self._watched.remove(trigger)

    def watched_queues(self) -> set[str]:
        queues: set[str] = set()
        for trigger in self._watched:
            with suppress(UnavailableError, UnknowableError):
                queues |= self.current().queues_of(trigger)
        return queues

    def _announce(self) -> None:
        posted, self._posted = self._posted, asyncio.Event()
        posted.set()
