"""Makes the snapshot's Workers of one Sidekiq process: one for each of its capsules."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from aggregator.brokers.sidekiq.processes import Capsule, Process
from aggregator.model.pod import SeenPod
from aggregator.model.worker import OwnHeartbeat, Traits, Worker
from heartbeat.models import State, WorkerReport
from heartbeat.readings import Ack, Fact, Reading, Source, Task, merge, reading_from

_NO_SIDECAR = "it has no sidecar, and is known from Sidekiq's heartbeats"
_UNHEARD_SECONDS = 30.0
"""A process that runs, and has missed three heartbeats, has lost Redis."""
_WORKING_MILLICORES = 50
"""A process that uses this much may be running jobs that are too short for its work hash to show."""
_MOST_LISTED = 100
"""The most running jobs to list for one capsule: as many as a tap lists for a Celery worker."""


class Seen(NamedTuple):
    """One process, known from its sidecar's report, its own heartbeat, or both."""

    pod: SeenPod | None
    report: WorkerReport | None
    process: Process | None


class Traffic(NamedTuple):
    """What the queues show, which is fresher than a heartbeat."""

    backed_up_since: Mapping[str, float]
    started_at: Mapping[str, float]


def workers_of(seen: Seen, traffic: Traffic, now: float) -> Iterator[Worker]:
    """One Worker for each of a process's capsules, or a single one while only its sidecar reports it."""
    pod, report, process = seen
    key = f"{pod.id}/{report.id}" if pod and report else process.identity if process else ""
    reported = report.reading if report else Reading()
    state, reason = _state_of(seen, now)
    for capsule in process.capsules if process else [None]:
        said = running = Reading()
        heard = None
        if process and capsule:
            is_whole = len(process.capsules) == 1
            said, running = _readings(process, capsule, now)
            heard = _own_heartbeat(seen, process, running.running.value or 0)
            if report and state is State.DRAINING and is_whole:
                running = replace(running, running=reported.running)  # The sidecar counts its threads.
            elif state is State.READY and any(
                traffic.backed_up_since.get(each, 0) > process.beat_at for each in capsule.queues
            ):
                # Sidekiq has no prefetch, so jobs wait only while every thread is busy.
                running = replace(running, running=Fact(capsule.threads, Source.SIDEKIQ))
        is_split = bool(process and len(process.capsules) > 1)
        reading = merge(said, running) if is_split else merge(said, running, reported)
        queues = frozenset(reading.queues.value or ())
        yield Worker(
            key=f"{key}/{capsule.name}" if capsule and is_split else key,
            place=pod.id if pod else key,
            pid=process.pid if process else report.pid if report else 0,
            pod=pod,
            pool=pod.heartbeat.pool if pod else None,
            report=report,
            own_heartbeat=heard,
            likely_heartbeat=heard,
            inspection=None,
            self_reported=Reading() if is_split else said,
            self_reported_running=Reading(),
            reading=reading,
            state=state,
            reason=reason,
            queues=queues,
            slots=reading.concurrency.value or 0,
            running=reading.running.value,
            tallies=None,
            took_at=_took_at(seen, queues, traffic),
            traits=Traits(
                reads_while_full=True,
                can_be_stuck=bool(process and not process.hides_capsules),
                shows_starts=False,
                may_limit_scheduled=False,
                has_exact_waits=True,
            ),
        )


def _readings(process: Process, capsule: Capsule, now: float) -> tuple[Reading, Reading]:
    """What seldom changes about a capsule, and what it runs."""
    is_whole = len(process.capsules) == 1
    jobs = sorted(
        (each for each in process.jobs if is_whole or each.queue in capsule.queues),
        key=lambda each: each.started_at,
    )
    # As of its heartbeat, since any of them may have ended a moment later.
    tasks = (
        Task(
            each.job.name, each.queue, "running", round(process.beat_at - each.started_at, 1), id=each.job.jid
        )
        for each in jobs[:_MOST_LISTED]
    )
    said = reading_from(
        Source.SIDEKIQ,
        node=f"{process.hostname}:{process.pid}" + f" ({capsule.name})" * (not is_whole),
        queues=capsule.queues,
        concurrency=capsule.threads,
        prefetch=capsule.threads,
        fits=True,
        ack=Ack.EARLY,
        lists_running=True,
        rate_limited=(),
    )
    return said, reading_from(
        Source.SIDEKIQ,
        running=process.busy if is_whole else min(len(jobs), capsule.threads),
        tasks=tuple(tasks),
    )


def _own_heartbeat(seen: Seen, process: Process, running: int) -> OwnHeartbeat:
    return OwnHeartbeat(
        node=process.identity,
        pid=process.pid,
        first_heard_at=process.first_heard_at,
        started_at=None,
        heard_at=process.beat_at,
        period=process.period,
        running=running,
        version=process.version,
        is_periodic=True,
        has_left=process.left_at is not None or (process.is_quiet and not seen.report),
        pod_id=seen.pod.id if seen.pod else None,
        pool=seen.pod.heartbeat.pool if seen.pod else None,
    )


def _state_of(seen: Seen, now: float) -> tuple[State, str]:
    _, report, process = seen
    if process and process.is_quiet and not (report and report.state is State.DRAINING):
        return State.DRAINING, "it is quiet"
    if not report:
        return (
            (State.DRAINING, "it has exited") if process and process.left_at else (State.READY, _NO_SIDECAR)
        )
    if (
        process
        and report.state is State.READY
        and not report.is_frozen
        and now - process.beat_at > _UNHEARD_SECONDS
    ):
        return State.DISCONNECTED, "its heartbeats do not reach Redis"
    return report.state, report.reason


def _took_at(seen: Seen, queues: frozenset[str], traffic: Traffic) -> float | None:
    """When a process was last seen to take a job.

    While nothing waits, any start on its queues may be its own. Behind a backlog only its own jobs count.
    """
    pod, report, process = seen
    times = [each.started_at for each in process.jobs if each.queue in queues] if process else []
    times += [
        traffic.started_at[each]
        for each in queues & traffic.started_at.keys()
        if each not in traffic.backed_up_since
    ]
    if pod and report and (report.cpu_millicores or 0) >= _WORKING_MILLICORES and not report.is_frozen:
        times += [pod.at] * any(each in traffic.backed_up_since for each in queues)
    return max(times, default=None)
