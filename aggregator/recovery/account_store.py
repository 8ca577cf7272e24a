"""Where the account is stored: the incidents, the silences, and the pods that are said to be gone."""

import time
from types import MappingProxyType

from aggregator.model.account import INCIDENT_SECONDS, Account, Incident, SilentWorker
from aggregator.runtime.clock import Clock
from aggregator.runtime.store import Records, StateStore
from heartbeat.in_flight import KEEP_SECONDS
from heartbeat.revocations import Revocations

_READ_PER_SECOND = 500
"""Incidents read each second. A longer list, as after the loss of a zone, is not read at every sample."""


class AccountStore:
    """The account in Redis. The lease holder writes it, and every replica reads it."""

    def __init__(self, store: StateStore) -> None:
        self.incidents = Records(store, store.keys.incidents, Incident, ttl_seconds=INCIDENT_SECONDS)
        self.silences = Records(store, store.keys.silences, SilentWorker, ttl_seconds=KEEP_SECONDS)
        """The workers that have fallen silent with tasks on record, by worker."""
        self.gone = Records(store, store.keys.gone, str, ttl_seconds=KEEP_SECONDS)
        """By worker: who has said that its pod is gone."""
        self._revocations = Revocations(store.redis, store.keys)
        self._last, self._read_at = Account(), 0.0

    async def read(self, clock: Clock) -> Account:
        """The account of the last day."""
        if time.monotonic() - self._read_at >= len(self._last.incidents) // _READ_PER_SECOND:
            now, stored = clock.now(), await self.incidents.read()
            recent = {name: each for name, each in stored.items() if now - each.at < INCIDENT_SECONDS}
            silences = await self.silences.read()
            revoked = await self._revocations.read(now, most=1)
            self._last = Account(MappingProxyType(recent), MappingProxyType(silences), bool(revoked))
            self._read_at = time.monotonic()
        return self._last
