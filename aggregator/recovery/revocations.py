"""Stores the revocations that are broadcast to the workers, for those that start later."""

import logging

from aggregator.brokers.protocols import Broker
from aggregator.runtime.replica import Replica
from heartbeat.outages import Outage
from heartbeat.revocations import MAX_REVOCATIONS, Revocations

log = logging.getLogger(__name__)

RELISTEN_SECONDS = 3.0
"""The pause between tries to subscribe. Tapped workers also store the revocations of tasks they hold."""
STORE_SECONDS = 0.2
"""The pause between writes of revocations: well under the time that a new worker takes to start."""


class RevocationKeeper:
    """Hears revocations on the broker, and stores them. Every replica does, as storing twice is harmless."""

    def __init__(self, replica: Replica, broker: Broker) -> None:
        self.listening = Outage(log, "listen for revocations")
        self._clock = replica.clock
        self._broker = broker
        self._revocations = Revocations(replica.store.redis, replica.store.keys)
        self._unstored: dict[str, float] = {}

    async def listen(self) -> None:
        """Collect revocations until the connection fails."""
        if self._broker.revocations:
            await self._broker.revocations.listen(on_start=self.listening.end, on_revoked=self._hear)

    async def store(self) -> None:
        """Write the revocations that have been collected to Redis."""
        if sent := dict(self._unstored):
            await self._revocations.add(sent)
            await self._revocations.trim()
            self._unstored = {text: at for text, at in self._unstored.items() if text not in sent}

    def _hear(self, texts: list[str]) -> None:
        now, sightings = self._clock.now(), self._broker.queues.sightings
        for text in texts[: MAX_REVOCATIONS - len(self._unstored)]:
            sighting = sightings.get(text.strip('"'))
            self._unstored[text] = max(now, sighting.since if sighting else now)
