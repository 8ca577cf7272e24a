"""The latest heartbeat of every pod, read as they change."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from pydantic import BaseModel, Field, ValidationError

from aggregator.skips import Skips
from heartbeat.models import HEARTBEAT, MAX_HEARTBEAT_BYTES, STALE_SECONDS, VERSION, Heartbeat, State
from heartbeat.readings import Name
from heartbeat.store import Store

FORGET_SECONDS = 60.0


class SeenPod(NamedTuple):
    id: str
    heartbeat: Heartbeat
    at: float

    def is_stale(self, now: float) -> bool:
        return abs(now - self.at) > STALE_SECONDS


class _Newer(BaseModel):
    """All that we can read of a later version."""

    version: int = Field(gt=VERSION)
    pool: Name
    state: Name


class Pods:
    def __init__(self, store: Store, skips: Skips) -> None:
        self._store = store
        self._skips = skips
        self._pods: dict[str, SeenPod] = {}
        self._newer: dict[bytes, tuple[_Newer, float]] = {}
        self._read_until = 0.0

    @property
    def newer(self) -> Counter[str]:
        """By pool: the ready pods whose heartbeats are of a later version."""
        return Counter(each.pool for each, _ in self._newer.values() if each.state == State.READY)

    async def refresh(self, now: float) -> list[SeenPod]:
        """An old heartbeat is returned once, since it may hold the outcome of a drain."""
        self._pods = {key: pod for key, pod in self._pods.items() if abs(now - pod.at) < FORGET_SECONDS}
        self._newer = {key: each for key, each in self._newer.items() if abs(now - each[1]) < STALE_SECONDS}
        # After a failover, Redis's clock may be behind where we left it.
        since = self._read_until if self._read_until <= now else 0.0
        latest = now
        async for pod_id, at, text in self._store.beats_between(since, now + STALE_SECONDS):
            latest = max(latest, at)
            if len(text) > MAX_HEARTBEAT_BYTES or not self._read(pod_id, at, text):
                self._skips.note("heartbeat", f"from {pod_id[:200]!r}; is that sidecar a newer version?")
        self._read_until = latest
        return list(self._pods.values())

    def _read(self, pod_id: bytes, at: float, text: bytes) -> bool:
        with suppress(ValidationError):
            heartbeat = HEARTBEAT.validate_json(text)
            pod = SeenPod(heartbeat.pod.id, heartbeat, at)
            self._pods[pod.id] = pod
            return True
        with suppress(ValidationError):
            self._newer[pod_id] = _Newer.model_validate_json(text), at
        return False
