"""Diagnoses of tasks that have been lost or repeated, or may be."""

from collections.abc import Iterator, Sequence

from aggregator.diagnoses.diagnosis import Diagnosis, fault, pods_by, some, warning
from aggregator.model.account import Account, Incident
from aggregator.model.grouping import grouped
from aggregator.model.snapshot import Snapshot
from aggregator.planner.inputs import counted
from aggregator.runtime.eviction import EvictionPolicy
from heartbeat.readings import Ack

_DELAY_SECONDS = 3600
"""A delay is shown for the default visibility timeout, by when the tasks are back."""


def of_safety(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """The account's diagnoses, and those of workers that have lost their tap."""
    for cause, pods in pods_by(snapshot.fleet, lambda shape: shape.taps_off):
        problem = f"the tap has switched itself off ({cause}), so a killed worker's tasks are not recovered"
        yield fault("tap-off", pods, problem, "remove the cause, and restart the pod")
    if account := snapshot.account:
        for pool, incidents in grouped((each.pool, each) for each in account.latest()).items():
            subject = f"pool {pool}" if pool else some("worker", {each.pod for each in incidents})
            yield from _of_incidents(subject, incidents, _safeguards(pool, snapshot), snapshot)
        yield from _of_silences(account, snapshot.kind.task)
        untapped = [
            name
            for name, pool in snapshot.pools.items()
            if pool.is_tapped is False and snapshot.coverage.is_in_use(name)
        ]
        if account.has_revocations and untapped:
            problem = "tasks have been revoked, and with no tap they run all the same after a scale to zero"
            yield warning(
                "revoked",
                some("pool", untapped),
                problem,
                "add the tap, or keep one pod with minReplicaCount",
            )


def of_eviction(server: EvictionPolicy, *, has_state: bool) -> Iterator[Diagnosis]:
    """A warning if a Redis may evict tasks. Of those, only the records of running ones have an expiry."""
    if (policy := server.policy) and (has_state or policy.startswith("allkeys")):
        what = "tasks, queued or parked" if policy.startswith("allkeys") else "the record of running tasks"
        problem = f"has maxmemory-policy {policy}, so when full it may evict {what}"
        yield warning("eviction", server.subject, problem, "set maxmemory-policy to noeviction")


def _safeguards(pool: str | None, snapshot: Snapshot) -> list[str]:
    """What would keep a pool's tasks through a kill, and is not in place yet."""
    setups = [each for shape, _ in snapshot.fleet.shapes_of([pool or ""]) for each in shape.setups]
    known = snapshot.pools.get(pool or "")
    is_tapped = known and known.is_tapped
    may_ack_late = not setups or any(each.reading.ack.value is not Ack.LATE for each in setups)
    return ["the tap"] * (not is_tapped) + ["acks_late"] * may_ack_late


def _of_incidents(
    subject: str, incidents: Sequence[Incident], safeguards: Sequence[str], snapshot: Snapshot
) -> Iterator[Diagnosis]:
    """Diagnoses of one pool's lost, delayed and repeated tasks. The incidents come newest first."""
    now, task = snapshot.now, snapshot.kind.task
    advice = f"; use {' or '.join(safeguards)}" * bool(safeguards)
    if lost := [each for each in incidents if each.lost]:
        about = "about " * any(each.estimated for each in lost)
        tasks = counted(sum(each.lost for each in lost), task)
        problem = f"has lost {about}{tasks} in the last day{_latest(lost, now)}"
        yield fault("lost", subject, problem, f"`headroom status` lists them, each with its cause{advice}")
    if unknown := [each for each in incidents if each.unknown]:
        tasks = counted(sum(each.unknown for each in unknown), task)
        problem = f"cannot account for up to {tasks}{_latest(unknown, now)}"
        yield warning("unaccounted", subject, problem, f"check the app's own records{advice}")
    if delayed := [each for each in incidents if each.delayed and now - each.at < _DELAY_SECONDS]:
        problem = f"has left {counted(sum(each.delayed for each in delayed), task)} to the visibility timeout"
        fix = (
            "add the tap, which has them restored"
            if "the tap" in safeguards
            else "wait for them to come back"
        )
        yield warning("delayed", subject, problem + _latest(delayed, now), fix)
    if repeats := [each for each in incidents if each.repeated]:
        problem = (
            f"has run {counted(sum(each.repeated for each in repeats), task)} twice{_latest(repeats, now)}"
        )
        fix = "look for too short a visibility timeout, a lost broker connection, or an id that is reused"
        yield warning("ran-twice", subject, problem, fix)


def _of_silences(account: Account, task: str) -> Iterator[Diagnosis]:
    if silences := [each for each in account.silences.values() if each.held]:
        pods = {each.header.pod.name for each in silences}
        held = counted(sum(each.held for each in silences), task)
        problem = f"fell silent holding {held}, which are restored only on proof that it is gone"
        fix = "if it is, run `headroom parked gone POD`, or set the chart's recovery.namespaces"
        yield warning("vanished", some("pod", pods), problem, fix)


def _latest(incidents: Sequence[Incident], now: float) -> str:
    last = incidents[0]
    task = f", {last.name} {last.task_id}" if last.task_id else ""
    return f"; last {max(0, now - last.at) / 60:.0f} min ago on {last.pod}{task} ({last.cause})"
