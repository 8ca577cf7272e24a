"""Merges all that is known about one Celery worker into the snapshot's Worker."""

from functools import lru_cache

from msgspec.structs import replace

from aggregator.fleet.celery.inspection import CACHED_VALUES, reading_of
from aggregator.fleet.matching import Match
from aggregator.model.worker import Inspection, OwnHeartbeat, Traits, Worker
from heartbeat.models import LOADING, State, WorkerReport
from heartbeat.readings import Fact, Reading, Source, is_at_least, merge, reading_from, strongest

_BLOCKING_POOLS = ("gevent", "eventlet", "solo")
"""The execution pools in which a busy task holds up the worker's own event loop."""
_CURRENT_SECONDS = 3.0
"""An older count of running tasks, as under a long --heartbeat-interval, gives way to the process table."""
_NOTHING = Reading()
_TAP = Source.TAP
_NO_SIDECAR = "it has no sidecar, and is known from Celery's heartbeats"


def worker_of(
    match: Match, inspection: Inspection | None, now: float, before: Worker | None = None
) -> Worker:
    """One worker for the snapshot. `before` is the same worker in the last one, and only saves work."""
    pod, report = match.pod, match.report
    heard = None if match.ambiguous and report else match.own_heartbeat
    reported = report.reading if report else _NOTHING
    is_told = _tap_says_all(reported) and not (inspection or (heard and heard.declared))
    if is_told and before and before.pod is pod and _is_as_it_was(before, heard, match):
        return before
    is_same = before and _says_the_same(before, inspection, heard)
    said = before.self_reported if before and is_same else _self_reported(inspection, heard, report)
    running = _self_reported_running(heard, said, reported, now) if heard and not is_told else _NOTHING
    if is_told:
        reading = reported
    elif not report:
        reading = replace(said, running=running.running)
    elif before and is_same and before.report is report and before.self_reported_running is running:
        reading = before.reading
    else:
        reading = merge(said, running, reported)
    state, reason = _state_of(match, heard)
    took_at = heard.took_at if heard else None
    if pod and report and report.idle_seconds is not None:
        took_at = max(took_at or 0, pod.at - report.idle_seconds)
    return Worker(
        key=match.key,
        place=pod.id if pod else match.key,
        pid=match.pid,
        pod=pod,
        pool=pod.heartbeat.pool if pod else heard.pool if heard else None,
        report=report,
        own_heartbeat=heard,
        likely_heartbeat=match.own_heartbeat,
        inspection=inspection,
        self_reported=said,
        self_reported_running=running,
        reading=reading,
        state=state,
        reason=reason,
        queues=_queue_set(reading.queues.value or (), reading.unpolled.value or ()),
        slots=reading.concurrency.value or 0,
        running=reading.running.value,
        tallies=reading.tallies.value,
        took_at=took_at,
        traits=_traits(reading.pool_type.value, reading.running.source, reading.celery_version.value),
    )


def _tap_says_all(reported: Reading) -> bool:
    """Whether a tap has given each value that Celery's own heartbeat has."""
    return reported.running.source is reported.node.source is reported.celery_version.source is _TAP


def _is_as_it_was(before: Worker, heard: OwnHeartbeat | None, match: Match) -> bool:
    is_heard_alike = before.own_heartbeat is heard and before.likely_heartbeat is match.own_heartbeat
    return is_heard_alike and not (before.blocked or before.inspection)


@lru_cache(CACHED_VALUES)
def _queue_set(queues: tuple[str, ...], unpolled: tuple[str, ...]) -> frozenset[str]:
    return frozenset(queues).difference(unpolled)


@lru_cache(CACHED_VALUES)
def _traits(execution_pool: str | None, running_source: Source, version: str | None) -> Traits:
    return Traits(
        reads_while_full=execution_pool not in _BLOCKING_POOLS,
        can_be_stuck=execution_pool not in ("solo", None),
        shows_starts=execution_pool == "prefork" and running_source is Source.PROCESS_TABLE,
        # No source tells worker_eta_task_limit, which came with Celery 5.6.
        may_limit_scheduled=not version or is_at_least(version, 5, 6),
    )


def _says_the_same(before: Worker, inspection: Inspection | None, heard: OwnHeartbeat | None) -> bool:
    """Whether the worker's self-reported reading can be kept from the last snapshot.

    Declarations never can.
    """
    last = before.own_heartbeat
    if not (heard and last):
        return before.inspection is inspection and heard is last
    is_same = heard.node == last.node and heard.version == last.version
    return is_same and before.inspection is inspection and not (heard.declared or last.declared)


def _self_reported(
    inspection: Inspection | None, heard: OwnHeartbeat | None, report: WorkerReport | None
) -> Reading:
    said = reading_of(inspection) if inspection else _NOTHING
    if heard:
        said = merge(said, reading_from(Source.CELERY, node=heard.node, celery_version=heard.version))
    if heard and heard.declared:
        return merge(
            _filling_gaps(heard.declared, merge(said, report.reading)) if report else heard.declared, said
        )
    return said


def _filling_gaps(declared: Reading, known: Reading) -> Reading:
    """The declared queues and slots that nothing has observed. A sidecar knows better than a declaration."""
    gaps = [name for name in ("queues", "concurrency") if not getattr(known, name).observed]
    return Reading(**{name: getattr(declared, name) for name in gaps if getattr(declared, name).observed})


def _self_reported_running(heard: OwnHeartbeat, said: Reading, reported: Reading, now: float) -> Reading:
    execution_pool = strongest(said.pool_type, reported.pool_type).value
    if now - heard.heard_at <= _CURRENT_SECONDS and not heard.has_left and execution_pool != "solo":
        return _running(heard.running, Source.CELERY)
    # A task that silences the heartbeat leaves no room for another.
    is_held_up = heard.is_silent(now) and execution_pool in _BLOCKING_POOLS and not heard.has_left
    return _running(merge(said, reported).concurrency.value if is_held_up else heard.running, Source.ASSUMED)


@lru_cache(CACHED_VALUES)
def _running(count: int | None, source: Source) -> Reading:
    return Reading(running=Fact(count, source))


def _state_of(match: Match, heard: OwnHeartbeat | None) -> tuple[State, str]:
    report = match.report
    if heard and heard.has_left and (report is None or report.state is State.READY):
        return State.DRAINING, "it has said goodbye"
    may_have_started = report and report.state is State.STARTING and report.reason != LOADING
    if may_have_started and heard and heard.is_periodic and not heard.has_left:
        return State.READY, "Celery's heartbeats are coming, as its sidecar is about to learn"
    state, reason = (report.state, report.reason) if report else (State.READY, _NO_SIDECAR)
    if match.ambiguous and not (report and report.reading.tallies.observed):
        reason += (
            "; Celery's word on it is unknown, since its node name is not unique: start it with -n NAME@%h"
        )
    return state, reason
