"""Passes revocations between the pod's workers and Redis, so that they outlive every worker."""

import logging
from typing import Any

from redis.asyncio import Redis

from heartbeat.keys import Keys
from heartbeat.outages import FAILURES, Outage
from heartbeat.revocations import Revocations
from heartbeat.store import HeartbeatStore
from sidecar.tap.headroom_tap import clock
from sidecar.workers.kind import WorkerKind

log = logging.getLogger(__name__)


class RevocationRelay:
    """Stores the revocations that workers report, and fetches them all whenever a worker starts."""

    def __init__(self, redis: Redis, keys: Keys, kind: WorkerKind[Any]) -> None:
        self._revocations = Revocations(redis, keys)
        self._now = HeartbeatStore(redis, keys).now
        self._kind = kind
        self._fetched_for: frozenset[tuple[str, bool]] | None = None
        self._outage = Outage(log, "keep revocations for later workers")

    async def exchange(self, workers: frozenset[tuple[str, bool]]) -> None:
        """Store the workers' new revocations, and fetch them all if a worker has started.

        `workers` has the id of each that keeps a journal, and whether it hears revocations by now.
        """
        unsent = self._kind.revoked
        with self._outage.noting(*FAILURES):
            if sent := dict(unsent):
                now = await self._now()
                await self._revocations.add(
                    {text: now + max(0, at - clock.now()) for text, at in sent.items()}
                )
                for text in sent:
                    unsent.pop(text, None)
            if self._fetched_for is None or workers - self._fetched_for:
                self._kind.announce_revoked(await self._revocations.read(await self._now()))
                self._fetched_for = workers
