"""Turns what no record of tasks shows into incidents: a sidecar's word, or a pod's or a worker's silence.

Each incident has an id of its own, so that telling it twice is harmless.
"""

from collections.abc import Iterator

from aggregator.fleet.departed import OUTLIVED_SECONDS
from aggregator.fleet.reports import SeenPod, as_last_heard
from aggregator.model.account import Incident
from aggregator.model.fleet import Fleet
from aggregator.model.pod import Pod, Pool
from aggregator.model.snapshot import Snapshot
from aggregator.recovery.proof import VANISHED_SECONDS
from heartbeat.fates import if_vanished, in_doubt
from heartbeat.models import Outcome, State

_TELLING_SECONDS = 60.0
"""How long after it could first be told a silent worker's loss still is, should the lease change hands."""

Found = Iterator[tuple[str, Incident]]


def told_by(pod: Pod | SeenPod) -> Found:
    """The losses that a sidecar reports."""
    if isinstance(pod, Pod):
        endings, pool, name = pod.endings, pod.shape.pool or "", pod.name
    else:
        endings, pool, name = pod.heartbeat.endings, pod.heartbeat.pool, pod.heartbeat.pod.name
    for each in endings:
        yield (
            f"{pod.id}/{each.id}",
            _incident(pod.written_at - each.age_seconds, pool, name, each.cause, each.outcome),
        )


def of_silent_workers(snapshot: Snapshot) -> Found:
    """The losses of the workers that had no sidecar when they fell silent, or were restarted."""
    for (node, pid), (heard, outcome) in snapshot.fleet.departed.items() if snapshot.hears_workers else ():
        silence = snapshot.now - max(heard.heard_at, snapshot.listening_since)
        overdue = silence - max(VANISHED_SECONDS, heard.stale_seconds)
        has_restarted = (new := snapshot.fleet.heard.get((node, pid))) and not new.is_new_run(snapshot.now)
        if outcome.unfinished and (has_restarted or overdue >= 0) and overdue < _TELLING_SECONDS:
            may_be_parked = snapshot.pools.get(heard.pool or "", Pool()).is_tapped
            outcome = in_doubt(outcome) if may_be_parked or heard.heard_at < snapshot.failed_at else outcome
            about = heard.heard_at, heard.pool or "", node, "a worker with no sidecar fell silent"
            incident = _incident(*about, outcome, heard.pod_id or f"{node}/{pid}")
            if not is_disproved(incident, snapshot.fleet):
                yield f"{node}/{pid}/{heard.started}", incident


def of_vanished_pod(pod: SeenPod, snapshot: Snapshot) -> Found:
    """The losses of a pod that has fallen silent with no last word, beyond the tasks on its record."""
    beat = as_last_heard(pod)
    about = pod.at, beat.pool, beat.pod.name, "its pod vanished"
    if not (beat.workers or beat.drain):  # A worker may have started unheard.
        slots = snapshot.pools.get(beat.pool, Pool()).slots_per_pod or 1
        yield pod.id, _incident(*about, Outcome(unknown=slots, estimated=True), pod.id)
    for report in beat.workers:
        drain = beat.drain if report.state is State.DRAINING else None  # It may be another container's.
        if drain and drain.outcome:
            continue
        # A worker that was heard for longer had only lost its sidecar.
        if snapshot.fleet.last_heard.get((pod.id, report.pid), 0) <= pod.at + OUTLIVED_SECONDS:
            outcome = if_vanished(report, is_draining=bool(drain))
            outcome = in_doubt(outcome) if pod.at < snapshot.failed_at else outcome
            yield f"{pod.id}/{report.id}", _incident(*about, outcome, pod.id)


def is_disproved(incident: Incident, fleet: Fleet) -> bool:
    """Whether an incident rested on a silence that has ended.

    Either the sidecar is heard again and can tell what was lost, or the worker is, with no new start.
    """
    if not (pod := fleet.pods.get(incident.presumed_of or "")):
        return False
    if pod.shape.has_sidecar:
        return pod.at > incident.at and pod.remembers(incident.at)
    return pod.workers[0].started_at is None and pod.at > incident.at


def _incident(
    at: float, pool: str, pod: str, cause: str, outcome: Outcome, presumed_of: str | None = None
) -> Incident:
    return Incident(
        version=1,
        at=at,
        pool=pool,
        pod=pod,
        cause=f"{cause}; {outcome.reason}" if outcome.reason else cause,
        lost=outcome.cut_off,
        unknown=outcome.unknown,
        delayed=outcome.delayed,
        # The only requeue that needs a reason is that of a task which runs on.
        repeated=outcome.requeued * bool(outcome.reason),
        estimated=outcome.estimated,
        presumed_of=presumed_of,
    )
