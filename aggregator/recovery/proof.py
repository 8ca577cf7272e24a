"""When a worker counts as dead. A task taken from a live one would run twice, so any doubt means waiting."""

from aggregator.model.snapshot import Snapshot
from heartbeat.in_flight import InFlightHeader

SILENCE_SECONDS = 5.0
"""Two missed heartbeats, and longer than it takes to notice that our own subscription has failed."""
UNHEARD_SECONDS = 120.0
"""The silence needed while only sidecars can be heard: longer than a broker's failover or restart."""
KILL_SECONDS = 3.0
"""The kubelet waits another two seconds after a hook that uses up the grace period. This allows one more."""
_DEADLINE_SLACK_SECONDS = 1.0
"""The kubelet's clock starts a little before the sidecar's, so its kill can come this much early."""


def is_proven_dead(header: InFlightHeader, snapshot: Snapshot) -> bool:
    """Whether its sidecar saw it die, or we have listened in vain since the kubelet's time to kill it."""
    if header.is_dead:
        return True
    if header.deadline is None or snapshot.now < header.deadline + KILL_SECONDS:
        return False
    heard = [
        each
        for each in (worker.own_heartbeat for worker in snapshot.workers)
        if each
        and (each.node, each.pid) == (header.node, header.pid)
        # A StatefulSet's next pod has the same name, and often the same pid.
        and each.pod_id in (None, header.pod.id)
        and (each.started_at or 0) < header.at
    ]
    pods = (pod.at for pod in snapshot.pods if pod.id == header.pod.id)
    last_sign = max(snapshot.listening_since, header.at, *pods, *(each.heard_at for each in heard))
    needed = SILENCE_SECONDS if snapshot.hears_workers else UNHEARD_SECONDS
    return snapshot.now - last_sign >= needed and all(each.is_silent(snapshot.now) for each in heard)


def cause_of_death(header: InFlightHeader) -> str:
    """Why a dead worker's tasks were cut off, in words for the operator."""
    if header.deadline is not None and (
        not header.is_dead or header.at > header.deadline - _DEADLINE_SLACK_SECONDS
    ):
        return "its pod's grace period ran out"
    return "its worker was killed"
