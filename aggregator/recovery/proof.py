"""When a worker counts as silent, and when as dead.

A task taken from a live worker would run twice, so silence alone only ever parks one.
"""

from enum import Enum, auto

from aggregator.fleet.reports import decoded_again
from aggregator.model.account import OPERATOR, SilentWorker
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import OwnHeartbeat
from heartbeat.in_flight import InFlightHeader

SILENCE_SECONDS = 5.0
"""The silence that proves a worker dead once its drain's deadline has passed.

It is two missed heartbeats, and longer than it takes to notice that our own subscription has failed.
"""
UNHEARD_SECONDS = 120.0
"""The silence needed while only sidecars can be heard: longer than a broker's failover or restart."""
VANISHED_SECONDS = 20.0
"""A pod that is silent for this long is taken to have vanished. It outlasts a sidecar's first restart."""
KILL_SECONDS = 3.0
"""The time from a drain's deadline until the pod is surely killed.

The kubelet waits another two seconds after a hook that uses up the grace period, and this allows one more.
"""
_DEADLINE_SLACK_SECONDS = 1.0
"""How long before the deadline the kubelet's kill can come, since its clock starts before the sidecar's."""
_CURRENT_SECONDS = 5.0
"""A record that stops this little before a worker's end shows its last moment: it is written every 2 s."""


class Proof(Enum):
    """What is known of a worker that has tasks on record."""

    SILENT = auto()
    """It may be alive."""
    DEAD = auto()
    """It is dead, but may have finished some of those tasks after its record stopped."""
    CUT_OFF = auto()
    """It died with those tasks."""


def proof_of(
    header: InFlightHeader, snapshot: Snapshot, silence: SilentWorker | None, gone_by: str | None
) -> Proof | None:
    """What is known of a worker, given who has said that its pod is gone. None while it may be at work."""
    if header.is_dead:
        return Proof.CUT_OFF
    is_overdue = header.deadline is not None and snapshot.now >= header.deadline + KILL_SECONDS
    if snapshot.now - header.at < (SILENCE_SECONDS if is_overdue else VANISHED_SECONDS):
        return None
    seconds = silent_seconds(header, snapshot)
    if (
        header.deadline
        and is_overdue
        and seconds >= (SILENCE_SECONDS if snapshot.hears_workers else UNHEARD_SECONDS)
    ):
        is_last_word = header.at >= max(header.deadline - _CURRENT_SECONDS, snapshot.failed_at)
        return Proof.CUT_OFF if is_last_word else Proof.DEAD
    if seconds < VANISHED_SECONDS:
        return None
    pod = snapshot.fleet.pods.get(header.pod.id)
    if silence and (gone_by or (pod and not pod.remembers(header.at))):
        return Proof.CUT_OFF if silence.is_current or gone_by == OPERATOR else Proof.DEAD
    return Proof.SILENT


def silent_seconds(header: InFlightHeader, snapshot: Snapshot) -> float:
    """How long a worker has been silent, counting only the time in which we were listening."""
    if (heard := _own_heartbeat(header, snapshot)) and not heard.is_silent(snapshot.now):
        return 0
    return snapshot.now - max(snapshot.listening_since, last_sign_of_life(header, snapshot))


def last_sign_of_life(header: InFlightHeader, snapshot: Snapshot) -> float:
    """When a worker was last known to live: by its record, its sidecar or its own heartbeat."""
    signs = [header.at, heard.heard_at if (heard := _own_heartbeat(header, snapshot)) else 0]
    pod = snapshot.fleet.pods.get(header.pod.id)
    if (
        pod
        and pod.detail
        and pod.remembers(header.at)
        and any(each.pid == header.pid for each in decoded_again(pod).heartbeat.workers)
    ):
        signs.append(pod.at)
    return max(signs)


def _own_heartbeat(header: InFlightHeader, snapshot: Snapshot) -> OwnHeartbeat | None:
    """The latest heartbeat of the worker that a record belongs to.

    A StatefulSet's next pod has the same name, and often the same pid.
    """
    heard = snapshot.fleet.heard.get((header.node, header.pid))
    return (
        heard
        if heard and heard.pod_id in (None, header.pod.id) and (heard.started_at or 0) < header.at
        else None
    )


def is_current(header: InFlightHeader, snapshot: Snapshot) -> bool:
    """Whether a silence that is noticed now began as its record stopped.

    It is noticed later if the worker outlived its sidecar, or if Redis or the aggregator was down.
    """
    return header.at >= max(snapshot.now - VANISHED_SECONDS - 2 * _CURRENT_SECONDS, snapshot.failed_at)


def why_cut_off(header: InFlightHeader, proof: Proof) -> str:
    """What has befallen a worker's tasks, in words for the operator."""
    if proof is Proof.SILENT:
        return "its pod fell silent, and may still be running it"
    if proof is Proof.DEAD:
        return "its worker is gone, and may have finished it after its record stopped"
    if header.cause:
        return header.cause
    if header.deadline is not None and header.at > header.deadline - (
        _DEADLINE_SLACK_SECONDS if header.is_dead else _CURRENT_SECONDS
    ):
        return "its pod's grace period ran out"
    return "its worker was killed" if header.is_dead else "its pod vanished"
