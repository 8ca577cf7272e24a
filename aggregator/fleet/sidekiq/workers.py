"""Puts one Sidekiq process in the neutral form: as one worker for each of its capsules."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from aggregator.brokers.sidekiq.processes import Capsule, Process
from aggregator.fleet.matching import Match
from aggregator.fleet.reports import settings_in
from aggregator.model.worker import REPORT_LAG_SECONDS, OwnHeartbeat, RunningTask, Setup, Worker, counts_of
from heartbeat.models import BEAT_SECONDS, Finding, State, WorkerReport
from heartbeat.readings import Ack, Fact, Reading, Source, merge, own_queues, reading_from

_NO_SIDECAR = "it has no sidecar, and is known from Sidekiq's heartbeats"
_UNHEARD_SECONDS = 30.0
"""A process that runs, and has missed three heartbeats, has lost Redis."""
_WORKING_MILLICORES = 50
"""A process that uses this much may be running jobs that are too short for its work hash to show."""


class Traffic(NamedTuple):
    """What the queues show, which is fresher than a heartbeat."""

    backed_up_since: Mapping[str, float]
    started_at: Mapping[str, float]

    def moved_since(self, last: "Traffic") -> set[str]:
        """The queues whose processes must be described again.

        A start matters only beside another queue's backlog, where it excuses a process that takes none of it.
        """
        backed_up = self.backed_up_since
        started = self.started_at.items() - last.started_at.items() if backed_up else set()
        changed = backed_up.items() ^ last.backed_up_since.items()
        return {queue for queue, _ in changed} | {queue for queue, _ in started if queue not in backed_up}


def workers_of(match: Match, process: Process | None, traffic: Traffic, now: float) -> list[Worker]:
    """One worker for each of a process's capsules, or a single one while only its sidecar reports it."""
    pod, report = match.pod, match.report
    reported = report.reading if report else Reading()
    if not process:
        return [_worker(match, match.key, reported, process, traffic, now)]
    workers, is_whole = [], len(process.capsules) == 1
    state, _ = _state_of(report, process, now)
    for capsule in process.capsules:
        jobs = [each for each in process.jobs if is_whole or each.queue in capsule.queues]
        running = Fact(process.busy if is_whole else min(len(jobs), capsule.threads), Source.SIDEKIQ)
        if report and state is State.DRAINING and is_whole:
            running = reported.running  # The sidecar counts its threads.
        elif state is State.READY and any(
            traffic.backed_up_since.get(each, 0) > process.beat_at for each in capsule.queues
        ):
            # Sidekiq has no prefetch, so jobs wait only while every thread is busy.
            running = Fact(capsule.threads, Source.SIDEKIQ)
        said = _settings(process, capsule)
        reading = replace(merge(said, reported) if is_whole else said, running=running)
        key = match.key if is_whole else f"{match.key}/{capsule.name}"
        tasks = [RunningTask(each.started_at, each.queue, each.job.name, each.job.jid) for each in jobs]
        workers.append(
            replace(
                _worker(match, key, reading, process, traffic, now),
                tasks=tuple(sorted(tasks, key=lambda each: each.started_at)),
                counts=counts_of(tasks),
                listed_until=process.beat_at,  # Any of them may have ended a moment later.
                finding=Finding(said) if pod and is_whole else None,
            )
        )
    return workers


def own_heartbeat(process: Process, before: OwnHeartbeat | None) -> OwnHeartbeat:
    """A process's heartbeat, as the roster has it."""
    return replace(
        before or OwnHeartbeat(process.identity, process.pid, process.first_heard_at, None, 0),
        heard_at=process.beat_at,
        period=process.period,
        stale_seconds=process.silent_seconds,
        running=process.busy,
        is_periodic=True,
        has_left=process.left_at is not None or (process.is_quiet and not (before and before.pod_id)),
    )


def _worker(
    match: Match, key: str, reading: Reading, process: Process | None, traffic: Traffic, now: float
) -> Worker:
    pod, report, queues = match.pod, match.report, frozenset(reading.queues.value or ())
    queues -= own_queues(queues, pod.heartbeat.pod.name) if pod else set()
    (state, reason), running = _state_of(report, process, now), reading.running
    is_paused = state is State.READY and reading.queues.value == ()
    setup = Setup(
        pod.heartbeat.pool if pod else None,
        state,
        reason,
        replace(
            settings_in(reading),
            node=Fact(None, reading.node.source),
            running=Fact(running.value and 0, running.source),
        ),
        queues,
        slots=reading.concurrency.value or 0,
        has_sidecar=bool(pod),
        is_heard=bool(process),
        counts_starts=bool(process),
        times_starts=True,
        tells_durations=True,
        lag_seconds=REPORT_LAG_SECONDS + (process.period - BEAT_SECONDS if process else 0),
        polled_queues=queues if reading.queues.observed else frozenset(),
        shows_free_slots=bool(process and not process.hides_capsules),
        is_frozen=bool(report and report.is_frozen),
        has_given_up=bool(pod and not pod.heartbeat.drain and (is_paused or state is State.DRAINING)),
    )
    took_at = _took_at(match, process, queues, traffic)
    return match.worker(key, reading.node.value or key, setup, running.value, took_at)


def _settings(process: Process, capsule: Capsule) -> Reading:
    return reading_from(
        Source.SIDEKIQ,
        node=f"{process.hostname}:{process.pid}" + f" ({capsule.name})" * (len(process.capsules) > 1),
        queues=capsule.queues,
        queue_order=capsule.order or None,
        concurrency=capsule.threads,
        prefetch=capsule.threads,
        fits=True,
        ack=Ack.EARLY,
        lists_running=True,
        rate_limited=(),
    )


def _state_of(report: WorkerReport | None, process: Process | None, now: float) -> tuple[State, str]:
    if process and process.is_quiet and not (report and report.state is State.DRAINING):
        return State.DRAINING, "it is quiet"
    if not report:
        return (
            (State.DRAINING, "it has exited") if process and process.left_at else (State.READY, _NO_SIDECAR)
        )
    is_unheard = process and now - process.beat_at > _UNHEARD_SECONDS
    if is_unheard and report.state is State.READY and not report.is_frozen:
        return State.DISCONNECTED, "its heartbeats do not reach Redis"
    return report.state, report.reason


def _took_at(match: Match, process: Process | None, queues: frozenset[str], traffic: Traffic) -> float | None:
    """When a process was last seen to take a job.

    While nothing waits, any start on its queues may be its own. Behind a backlog only its own jobs count.
    """
    pod = match.pod
    report = match.report
    backed_up = queues & traffic.backed_up_since.keys()
    times = [each.started_at for each in process.jobs if each.queue in queues] if process else []
    times += [traffic.started_at[each] for each in (queues - backed_up) & traffic.started_at.keys()]
    if (
        backed_up
        and pod
        and report
        and (report.cpu_millicores or 0) >= _WORKING_MILLICORES
        and not report.is_frozen
    ):
        times.append(pod.at)
    return max(times, default=None)
