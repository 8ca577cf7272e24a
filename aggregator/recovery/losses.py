"""Finds the losses that no record of tasks shows: by a sidecar's word, or by a pod's or worker's silence."""

from collections.abc import Iterator, Mapping

from aggregator.model.account import Incident
from aggregator.model.pod import Pool, SeenPod
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import OwnHeartbeat, Worker
from aggregator.recovery.proof import VANISHED_SECONDS
from heartbeat.fates import if_killed_unseen
from heartbeat.in_flight import RECORD_AFTER_SECONDS
from heartbeat.models import STALE_SECONDS, Heartbeat, Outcome, WorkerReport
from heartbeat.readings import Ack

_OUTLIVED_SECONDS = STALE_SECONDS / 2
"""A worker and its sidecar that die together were last heard within this long of each other."""
_GOODBYE_SECONDS = 3600.0
"""A goodbye is remembered for as long as a sidecar tells of that worker's end."""


class Losses:
    """Turns heartbeats into incidents. Each has an id of its own, so that telling it twice is harmless."""

    def __init__(self) -> None:
        self._goodbyes: dict[str, float] = {}
        """When each worker was last seen to have announced its own shutdown, by its key."""
        self._bare: dict[tuple[str, int], Worker] = {}
        """The workers that were last heard with no sidecar."""
        self._outlived: dict[tuple[str, int], float] = {}
        """When each worker was last heard after its sidecar, by pod id and pid."""

    def follow(self, snapshot: Snapshot) -> dict[str, Incident]:
        """Take in a snapshot. Returns the losses of workers that had no sidecar when they fell silent."""
        now = snapshot.now
        for worker in snapshot.workers:
            if heard := worker.own_heartbeat:
                if heard.has_left:
                    self._goodbyes[worker.key] = now
                if not worker.pod:
                    self._bare[heard.node, heard.pid] = worker
                    self._outlived[heard.pod_id or "", heard.pid] = heard.heard_at
        self._goodbyes = {key: at for key, at in self._goodbyes.items() if now - at < _GOODBYE_SECONDS}
        self._outlived = {
            key: at for key, at in self._outlived.items() if now - at < _GOODBYE_SECONDS and key[0]
        }
        found, nodes = {}, {node for node, _ in self._bare}
        latest = {
            (each.node, each.pid): each
            for worker in reversed(snapshot.workers if nodes else ())
            if (each := worker.likely_heartbeat) and each.node in nodes
        }
        for name, worker in list(self._bare.items()):
            heard, is_heard = worker.own_heartbeat, name in latest
            if is_heard and latest[name] is not heard:
                del self._bare[name]  # A sidecar speaks for it now.
            elif (
                heard
                and not is_heard
                and now - max(heard.heard_at, snapshot.listening_since) >= VANISHED_SECONDS
            ):
                del self._bare[name]
                if (
                    heard.running
                    and not heard.has_left
                    and snapshot.hears_workers
                    and _has_outlived(heard, snapshot)
                ):
                    outcome, cause = if_killed_unseen(worker.reading), "a worker with no sidecar fell silent"
                    may_be_parked = snapshot.pools.get(worker.pool or "", Pool()).is_tapped
                    outcome = (
                        _in_doubt(outcome)
                        if may_be_parked or heard.heard_at < snapshot.failed_at
                        else outcome
                    )
                    about = heard.heard_at, worker.pool or "", heard.node, cause
                    found[f"{worker.key}/{heard.first_heard_at:.0f}"] = _incident(
                        *about, outcome, heard.pod_id or worker.key
                    )
        return found

    def told_by(self, pod: SeenPod) -> Iterator[tuple[str, Incident]]:
        """The losses that a sidecar reports, each with its id."""
        beat = pod.heartbeat
        for ending in beat.endings or ():
            key, outcome = f"{pod.id}/{ending.id}", ending.outcome
            if (
                outcome.estimated and key in self._goodbyes and not beat.drain
            ):  # It may have gone between looks.
                outcome = _in_doubt(outcome)
            yield key, _incident(pod.at - ending.age_seconds, beat.pool, beat.pod.name, ending.cause, outcome)
        if beat.endings is None and beat.drain and beat.drain.outcome:
            cause = "a drain could not wait for them"
            yield (
                f"{pod.id}/{beat.drain.id}",
                _incident(pod.at, beat.pool, beat.pod.name, cause, beat.drain.outcome),
            )

    def of_vanished(self, pod: SeenPod, snapshot: Snapshot) -> Iterator[tuple[str, Incident]]:
        """The losses of a pod that has fallen silent with no last word, beyond the tasks on its record."""
        beat = pod.heartbeat
        about, is_stale = (pod.at, beat.pool, beat.pod.name, "its pod vanished"), pod.at < snapshot.failed_at
        if not (beat.workers or beat.drain):  # A worker may have started unheard.
            slots = snapshot.pools.get(beat.pool, Pool()).slots_per_pod or 1
            yield pod.id, _incident(*about, Outcome(unknown=slots, estimated=True), pod.id)
        for report in () if beat.drain and beat.drain.outcome else beat.workers:
            if self._outlived.get((pod.id, report.pid), 0) > pod.at + _OUTLIVED_SECONDS:
                continue  # Only its sidecar has gone.
            outcome = _unrecorded(report, beat)
            outcome = _in_doubt(outcome) if is_stale else outcome
            yield f"{pod.id}/{report.id}", _incident(*about, outcome, pod.id)

    def disproved(self, incidents: Mapping[str, Incident], snapshot: Snapshot) -> set[str]:
        """The ids of the incidents that rested on a silence which has ended."""
        return {key for key, each in incidents.items() if each.presumed_of and _is_back(each, snapshot)}


def _has_outlived(heard: OwnHeartbeat, snapshot: Snapshot) -> bool:
    """Whether a worker was heard well after any sidecar of its, so that its end is not its pod's."""
    pod = snapshot.pods_by_id.get(heard.pod_id or "")
    return not pod or heard.heard_at > pod.at + _OUTLIVED_SECONDS


def _is_back(incident: Incident, snapshot: Snapshot) -> bool:
    """Whether its sidecar is heard again and can tell what was lost, or its worker is, with no new start."""
    name = incident.presumed_of or ""
    if pod := snapshot.pods_by_id.get(name):
        return pod.at > incident.at and pod.remembers(incident.at)
    heard = (worker.own_heartbeat for worker in snapshot.workers_by_pod.get(name, ()))
    return any(each and each.started_at is None and each.heard_at > incident.at for each in heard)


def _unrecorded(report: WorkerReport, beat: Heartbeat) -> Outcome:
    """What a worker has lost beside its record, if it vanished soon after this report."""
    reading, tallies = report.reading, report.reading.tallies.value
    if tallies is None:
        outcome = if_killed_unseen(reading)
        return (
            Outcome(unknown=reading.running.value or 1, estimated=True)
            if beat.drain and not reading.running.observed
            else outcome
        )
    if beat.drain or reading.ack.value is Ack.LATE:
        return Outcome()
    early = sum(each.running - each.unacknowledged for each in tallies.values())
    running = (each for each in reading.tasks.value or () if each.state == "running")
    young = sum(each.age_seconds < RECORD_AFTER_SECONDS for each in running)
    lost = max(0, early if beat.endings is None else min(early, young))
    # Any slot may have begun a task after the last heartbeat.
    return Outcome(cut_off=lost, unknown=max(0, (reading.concurrency.value or 0) - lost), estimated=True)


def _in_doubt(outcome: Outcome) -> Outcome:
    """Turn an outcome's lost tasks into unknown ones, for a worker that may have finished them unheard."""
    return Outcome(unknown=outcome.cut_off + outcome.unknown, estimated=True)


def _incident(
    at: float, pool: str, pod: str, cause: str, outcome: Outcome, presumed_of: str | None = None
) -> Incident:
    return Incident(
        *(1, at, pool, pod, f"{cause}; {outcome.reason}" if outcome.reason else cause),
        lost=outcome.cut_off,
        unknown=outcome.unknown,
        delayed=outcome.delayed,
        # The only requeue that needs a reason is that of a task which runs on.
        repeated=outcome.requeued * bool(outcome.reason),
        estimated=outcome.estimated,
        presumed_of=presumed_of,
    )
