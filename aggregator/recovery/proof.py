"""When a worker counts as dead. A task taken from a live one would run twice, so every doubt waits."""

from aggregator.snapshot import Snapshot
from heartbeat.in_flight import Manifest

SILENCE_SECONDS = 5.0
KILL_SECONDS = 3.0
"""After a hook that uses up the grace period, the kubelet waits another two seconds."""


def is_proven_dead(manifest: Manifest, snapshot: Snapshot, *, listening_since: float | None) -> bool:
    """Its sidecar saw it die, or its pod has fallen silent and is past the time when the kubelet kills it."""
    if manifest.is_dead:
        return True
    quiet_since = snapshot.now - SILENCE_SECONDS
    if manifest.deadline is None or listening_since is None:
        return False
    if snapshot.now < manifest.deadline + KILL_SECONDS or max(listening_since, manifest.at) > quiet_since:
        return False
    pods = (pod.at for pod in snapshot.pods if pod.id == manifest.pod.id)
    voices = (
        worker.voice.heard_at
        for worker in snapshot.workers
        if worker.voice
        and (worker.voice.node, worker.voice.pid) == (manifest.node, manifest.pid)
        # A StatefulSet's next pod has the same name, and often the same pid.
        and worker.voice.pod_id in (None, manifest.pod.id)
        and (worker.voice.started_at or 0) < manifest.at
    )
    return all(heard_at <= quiet_since for heard_at in (*pods, *voices))


def cause_of_death(manifest: Manifest) -> str:
    if manifest.deadline is not None and (not manifest.is_dead or manifest.at > manifest.deadline - 1):
        return "its pod's grace period ran out"
    return "its worker was killed"
