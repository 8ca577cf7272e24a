"""Reads the sidecars' heartbeats as they change. Each is checked here, once, as it is decoded."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from pydantic import AliasPath, BaseModel, Field, ValidationError

from aggregator.fleet.reports import decoded
from aggregator.fleet.roster import Roster
from aggregator.fleet.strangers import Strangers
from aggregator.model.pod import Pool, pool_in
from aggregator.runtime.store import StateStore
from heartbeat.models import BEAT_SECONDS, MAX_HEARTBEAT_BYTES, STALE_SECONDS, VERSION, State, Stored
from heartbeat.readings import Name
from heartbeat.store import HeartbeatStore, batches

_DECODED_AT_ONCE = 25
"""Heartbeats to take in before the event loop gets a turn, which is about a millisecond's work."""


class _Newer(BaseModel):
    """The fields that every version of the heartbeat has, for one of a later version than ours."""

    version: int = Field(gt=VERSION)
    pool: Name
    state: Name
    namespace: Name = Field("", validation_alias=AliasPath("pod", "namespace"))


class SidecarHeartbeats:
    """Passes each new heartbeat to the roster."""

    def __init__(self, store: StateStore, roster: Roster, strangers: Strangers) -> None:
        self._store = HeartbeatStore(store.redis, store.keys)
        self._malformed = store.malformed
        self._roster, self._strangers = roster, strangers
        self._newer: dict[str, tuple[_Newer, float]] = {}
        self._read_until = 0.0

    def newer(self, pools: Mapping[str, Pool]) -> Counter[str]:
        """By pool: the ready pods whose heartbeats are of a later version."""
        ready = (each for each, _ in self._newer.values() if each.state == State.READY)
        return Counter(pool_in(each.namespace, each.pool, pools) for each in ready)

    async def read(self, now: float) -> float:
        """Take in the new heartbeats, and those that come meanwhile. Returns the time of the last."""
        self._newer = {key: each for key, each in self._newer.items() if abs(now - each[1]) < STALE_SECONDS}
        # After a failover, Redis's clock may be behind where we left it.
        self._read_until = since = self._read_until if self._read_until <= now else 0.0
        latest = now
        async for page in self._store.beats_between(since, now + BEAT_SECONDS, has=self._has):
            for batch in batches(page, _DECODED_AT_ONCE):
                for stored in batch:
                    self._take(stored, now)
                await asyncio.sleep(0)
            latest = max(latest, page[-1].at) if page else latest
        self._read_until = latest
        claims = self._roster.brokers.doubted
        self._roster.touch(self._roster.brokers.accept(claims - await self._strangers.among(claims)))
        return latest

    def _has(self, pod_id: str, written_at: float) -> bool:
        pod = self._roster.totals.pods.get(pod_id)
        return pod is not None and written_at <= pod.at <= self._read_until

    def _take(self, stored: Stored, now: float) -> None:
        if stored.text is None:
            self._roster.renew(stored.pod_id, stored.at)
            return
        try:
            self._roster.take(decoded(stored), now)
        except ValueError:
            self._malformed.note(
                "heartbeat", f"from {stored.pod_id[:200]!r}; is that sidecar a newer version?"
            )
            with suppress(ValidationError):
                self._newer[stored.pod_id] = (
                    _Newer.model_validate_json(stored.text[:MAX_HEARTBEAT_BYTES]),
                    stored.at,
                )
