"""Stores the revocations that are broadcast to the workers, for those that start later."""

import json
import logging
from collections.abc import Collection, Mapping

from aggregator.brokers.protocols import QueueReader, RevocationStream
from aggregator.brokers.sightings import Sighting
from aggregator.runtime.replica import Replica
from heartbeat.activity import task_key
from heartbeat.outages import Outage
from heartbeat.revocations import MAX_REVOCATIONS, Revocations

log = logging.getLogger(__name__)

RELISTEN_SECONDS = 3.0
"""The pause between tries to subscribe. Tapped workers also store the revocations of tasks they hold."""
STORE_SECONDS = 0.2
"""The pause between writes of revocations: well under the time that a new worker takes to start."""
SIGHTING_SECONDS = 4.0
"""How long after a revocation its task's ETA is looked up. By then a sample has seen even a new message."""


class RevocationKeeper:
    """Hears revocations on the broker, and stores them. Every replica does, as storing twice is harmless."""

    def __init__(self, replica: Replica, stream: RevocationStream, queues: QueueReader) -> None:
        self.listening = Outage(log, "listen for revocations")
        self._clock = replica.clock
        self._stream, self._queues = stream, queues
        self._revocations = Revocations(replica.store.redis, replica.store.keys)
        self._unstored: dict[str, float] = {}
        """By text: the time from which each revocation is to be remembered."""
        self._undated: dict[str, float] = {}
        """By text: when each was heard, until its task's ETA has been looked up."""

    async def listen(self) -> None:
        """Collect revocations until the connection fails."""
        await self._stream.listen(on_start=self.listening.end, on_revoked=self._hear)

    async def store(self) -> None:
        """Write the new revocations to Redis, and write again those whose tasks turn out to have an ETA."""
        now = self._clock.now()
        if ripe := {text for text, at in self._undated.items() if abs(now - at) >= SIGHTING_SECONDS}:
            self._undated = {text: at for text, at in self._undated.items() if text not in ripe}
            self._unstored |= _etas_of(ripe, self._queues.sightings, now)
        if sent := dict(self._unstored):
            await self._revocations.add(sent)
            await self._revocations.trim()
            self._unstored = {text: at for text, at in self._unstored.items() if text not in sent}

    def _hear(self, texts: list[str]) -> None:
        room = max(0, MAX_REVOCATIONS - max(len(self._unstored), len(self._undated)))
        heard = dict.fromkeys(texts[:room], self._clock.now())
        self._unstored |= heard
        self._undated |= heard


def _etas_of(texts: Collection[str], sightings: Mapping[str, Sighting], now: float) -> dict[str, float]:
    """The latest ETA of each revoked task that is not due yet, whether as its first sending or as a retry."""
    ahead = sorted((each.since, each.key) for each in sightings.values() if each.since > now)
    etas = {task_id: eta for eta, key in ahead for task_id in (key, key.rpartition("/")[0])}
    keys = {text: task_key(named, 0) for text in texts if isinstance(named := json.loads(text), str)}
    return {text: etas[key] for text, key in keys.items() if key and key in etas}
