"""The latest heartbeat of every pod, read as they change."""

from collections import Counter
from contextlib import suppress

from pydantic import BaseModel, Field, ValidationError

from aggregator.model.pod import SeenPod
from aggregator.runtime.store import StateStore
from heartbeat.ageing import aged
from heartbeat.encoding import heartbeat_of
from heartbeat.models import MAX_HEARTBEAT_BYTES, STALE_SECONDS, VERSION, State
from heartbeat.readings import Name
from heartbeat.store import HeartbeatStore, Stored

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
        self._pods: dict[bytes, SeenPod] = {}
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
        self._read_until = since
        latest = now
        async for page in self._store.beats_between(since, now + STALE_SECONDS, has=self._has):
            for each in page:
                self._take(each)
            latest = max(latest, page[-1].at) if page else latest
        self._read_until = latest
        return list(self._pods.values())

    def _has(self, pod_id: bytes, written_at: float) -> bool:
        pod = self._pods.get(pod_id)
        return pod is not None and written_at <= pod.at <= self._read_until

    def _take(self, stored: Stored) -> None:
        pod_id, at, _, text = stored
        if text is None:
            last = self._pods[pod_id]
            self._pods[pod_id] = SeenPod(last.id, aged(last.heartbeat, at - last.at), at)
        elif pod := seen_pod(stored):
            self._pods[pod_id] = pod
        else:
            self._malformed.note("heartbeat", f"from {pod_id[:200]!r}; is that sidecar a newer version?")
            with suppress(ValidationError):
                self._newer[pod_id] = _Newer.model_validate_json(text[:MAX_HEARTBEAT_BYTES]), at


def seen_pod(stored: Stored) -> SeenPod | None:
    """A stored heartbeat as it was when its sidecar was last heard, or None if it cannot be read."""
    _, at, written_at, text = stored
    if not text or len(text) > MAX_HEARTBEAT_BYTES:
        return None
    try:
        heartbeat = heartbeat_of(text)
    except ValueError:
        return None
    return SeenPod(heartbeat.pod.id, aged(heartbeat, at - written_at) if written_at < at else heartbeat, at)
