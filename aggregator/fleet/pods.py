"""The latest heartbeat of every pod, read as they change."""

from collections import Counter
from contextlib import suppress

from pydantic import BaseModel, Field, ValidationError

from aggregator.model.pod import SeenPod
from aggregator.runtime.store import StateStore
from heartbeat.models import HEARTBEAT, MAX_HEARTBEAT_BYTES, STALE_SECONDS, VERSION, State
from heartbeat.readings import Name
from heartbeat.store import HeartbeatStore

FORGET_SECONDS = 60.0
"""How long a silent pod is still shown, so that an operator can see that it fell silent."""


class _Newer(BaseModel):
    """The fields that every version of the heartbeat has, for one of a later version than ours."""

    version: int = Field(gt=VERSION)
    pool: Name
    state: Name


class Pods:
    """Reads the sidecars' heartbeats as they change."""

    def __init__(self, store: StateStore) -> None:
        self._store = HeartbeatStore(store.redis, store.keys)
        self._malformed = store.malformed
        self._pods: dict[str, SeenPod] = {}
        self._newer: dict[bytes, tuple[_Newer, float]] = {}
        self._read_until = 0.0

    @property
    def newer(self) -> Counter[str]:
        """By pool: the ready pods whose heartbeats are of a later version."""
        return Counter(each.pool for each, _ in self._newer.values() if each.state == State.READY)

    async def refresh(self, now: float) -> list[SeenPod]:
        """Every pod's latest heartbeat. An old one is returned once, since it may hold a drain's outcome."""
        self._pods = {key: pod for key, pod in self._pods.items() if abs(now - pod.at) < FORGET_SECONDS}
        self._newer = {key: each for key, each in self._newer.items() if abs(now - each[1]) < STALE_SECONDS}
        # After a failover, Redis's clock may be behind where we left it.
        since = self._read_until if self._read_until <= now else 0.0
        latest = now
        async for pod_id, at, text in self._store.beats_between(since, now + STALE_SECONDS):
            latest = max(latest, at)
            if len(text) > MAX_HEARTBEAT_BYTES or not self._read(pod_id, at, text):
                self._malformed.note("heartbeat", f"from {pod_id[:200]!r}; is that sidecar a newer version?")
        self._read_until = latest
        return list(self._pods.values())

    def _read(self, pod_id: bytes, at: float, text: bytes) -> bool:
        if pod := seen_pod(at, text):
            self._pods[pod.id] = pod
            return True
        with suppress(ValidationError):
            self._newer[pod_id] = _Newer.model_validate_json(text), at
        return False


def seen_pod(at: float, text: bytes) -> SeenPod | None:
    """A stored heartbeat, or None if it cannot be read."""
    with suppress(ValidationError):
        heartbeat = HEARTBEAT.validate_json(text)
        return SeenPod(heartbeat.pod.id, heartbeat, at)
    return None
