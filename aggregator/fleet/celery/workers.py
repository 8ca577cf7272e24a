"""Puts one Celery worker in the neutral form, from its sidecar's report, its heartbeat and its replies."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import astuple, replace

from aggregator.fleet.celery.inspection import Inspection, reading_of
from aggregator.fleet.counts import MOST_TASKS, with_counts
from aggregator.fleet.matching import Match
from aggregator.fleet.reports import CACHED_VALUES, settings_in
from aggregator.model.worker import (
    BLOCKED,
    PLACING_SECONDS,
    REPORT_LAG_SECONDS,
    OwnHeartbeat,
    RunningTask,
    Setup,
    Worker,
    counts_of,
)
from heartbeat.models import BEAT_SECONDS, LOADING, Finding, State
from heartbeat.readings import (
    UNKNOWN,
    Fact,
    Reading,
    Record,
    Source,
    is_at_least,
    merge,
    own_queues,
    reading_from,
    strongest,
)

CURRENT_SECONDS = 3.0
"""An older count of running tasks, as under a long --heartbeat-interval, gives way to the process table."""
_NAMESAKE_START_SECONDS = 20.0
"""A worker that cannot be seen to consume, and whose node name is heard, is taken to after this long."""
_BLOCKING_POOLS = ("gevent", "eventlet", "solo")
"""The execution pools in which a busy task holds up the worker's own event loop."""
_BROADCAST = "bcast."
"""How kombu begins the name of the queue that each worker gets for a Broadcast."""
_NOTHING = Reading()
_NO_SIDECAR = "it has no sidecar, and is known from Celery's heartbeats"
_NAMESAKE = "; Celery's word on it is unknown, since its node name is not unique: start it with -n NAME@%h"


class _Facts(Record, frozen=True):
    """All that decides a worker's setup. The workers of a pool have the same, so they share one."""

    reported: Reading
    answers: Inspection | None
    declared: Reading | None
    version: str | None
    transport: str
    pool: str | None
    state: State
    reason: str
    node_source: Source
    running_source: Source
    is_counted: bool
    period: float | None
    """That of its own heartbeats, if they are heard."""
    is_periodic: bool
    is_new: bool
    has_sidecar: bool
    is_exact: bool
    is_staying: bool
    is_frozen: bool
    is_blocked: bool
    sends_events: bool
    own_queues: frozenset[str]


class Told(NamedTuple):
    """What a worker has told the aggregator, beside its heartbeats."""

    inspection: Inspection | None = None
    tasks: Sequence[RunningTask] | None = None
    """Its running tasks by its task events, or None if it sends none."""
    is_name_heard: bool = False
    """Some worker with its node name is heard."""


def worker_of(match: Match, told: Told, transport: str, now: float) -> Worker:
    """One worker. `transport` is the kind of broker that the aggregator has."""
    pod, report = match.pod, match.report
    heard = None if match.is_ambiguous and report else match.heard
    reported = report.reading if report else _assumed(heard.reported) if heard else _NOTHING
    answers = told.inspection and told.inspection.answers
    settings = settings_in(reported)
    node = reported.node
    running = reported.running
    own_count = UNKNOWN
    is_exact = reported.tallies.value is not None
    declared, version = (heard.declared, heard.version) if heard and not is_exact else (None, None)
    said, merged = _merged(settings, answers, declared, version)
    if heard and not is_exact:
        own_count = _own_count(heard, merged, now)
        node = strongest(Fact(heard.node, Source.CELERY), node)
        running = strongest(own_count, running)
    host = pod.heartbeat.pod.hostname if pod else match.node_pid[0].rpartition("@")[2]
    state, reason = _state_of(match, heard)
    facts = _Facts(
        reported=settings,
        answers=answers,
        declared=declared,
        version=version,
        transport=transport,
        pool=pod.heartbeat.pool if pod else heard.pool if heard else None,
        state=state,
        reason=reason,
        node_source=node.source,
        running_source=running.source,
        is_counted=running.value is not None,
        period=heard.period if heard else None,
        is_periodic=bool(heard and heard.is_periodic),
        is_new=bool(heard and now - heard.first_heard_at < PLACING_SECONDS),
        has_sidecar=pod is not None,
        is_exact=is_exact,
        is_staying=bool(pod and not pod.heartbeat.drain),
        is_frozen=bool(report and report.is_frozen),
        is_blocked=match.is_blocked,
        sends_events=told.tasks is not None,
        own_queues=own_queues(queues, host) if len(queues := merged.queues.value or ()) > 1 else frozenset(),
    )
    took_at = heard.took_at if heard else None
    worker = match.worker(match.key, node.value or match.key, _setup(facts), running.value, took_at)
    if not (pod and report):
        tasks = _tasks(told, running, None)
        return replace(worker, tasks=tasks, counts=counts_of(tasks)) if tasks else worker
    if is_exact:
        return with_counts(worker, report, pod.written_at)
    if report.idle_seconds is not None:
        took_at = max(took_at or 0, pod.written_at - report.idle_seconds)
    tasks = _tasks(told, running, took_at)
    finding = _finding(match, heard, said, own_count, told, now)
    return replace(
        worker,
        took_at=took_at,
        tasks=tasks,
        counts=counts_of(tasks),
        slots_starting=report.slots_starting,
        finding=finding,
    )


@lru_cache(CACHED_VALUES)
def _assumed(reported: Reading | None) -> Reading:
    """The settings that a dead sidecar last reported. Whatever the worker says by itself outranks them."""
    facts = astuple(settings_in(reported or _NOTHING))
    return Reading(*(UNKNOWN if each.value is None else Fact(each.value, Source.ASSUMED) for each in facts))


@lru_cache(CACHED_VALUES)
def _merged(
    reported: Reading, answers: Inspection | None, declared: Reading | None, version: str | None
) -> tuple[Reading, Reading]:
    """What a worker says of its settings by itself, and that together with what its sidecar says."""
    said = merge(
        reading_of(answers) if answers else _NOTHING, reading_from(Source.CELERY, celery_version=version)
    )
    if declared and reported != _NOTHING:  # A sidecar knows better than a declaration, which only fills gaps.
        known = merge(said, reported)
        gaps = (name for name in ("queues", "concurrency") if not getattr(known, name).observed)
        declared = Reading(
            **{name: getattr(declared, name) for name in gaps if getattr(declared, name).observed}
        )
    said = merge(declared, said) if declared else said
    return said, merge(said, reported)


@lru_cache(CACHED_VALUES)
def _setup(facts: _Facts) -> Setup:
    said, reading = _merged(facts.reported, facts.answers, facts.declared, facts.version)
    running = Fact(0 if facts.is_counted else None, facts.running_source)
    reading = replace(reading, node=Fact(None, facts.node_source), running=running)
    queues = frozenset(reading.queues.value or ()).difference(reading.unpolled.value or (), facts.own_queues)
    execution_pool, version, answers = reading.pool_type.value, reading.celery_version.value, facts.answers
    is_exact, is_heard = facts.is_exact, facts.period is not None
    is_being_placed = facts.is_new and not (is_exact or reading.queues.observed)
    late_seconds = 0 if is_exact else max(0, (facts.period or 0) - BEAT_SECONDS)
    shows_starts = (
        is_exact
        or facts.is_periodic
        or (execution_pool == "prefork" and running.source is Source.PROCESS_TABLE)
    )
    is_counted = reading.concurrency.observed and facts.is_counted
    is_paused = facts.state is State.READY and reading.queues.value == ()
    return Setup(
        facts.pool,
        facts.state,
        BLOCKED if facts.is_blocked else facts.reason,
        reading,
        queues,
        slots=reading.concurrency.value or 0,
        has_sidecar=facts.has_sidecar,
        is_heard=is_heard,
        is_exact=is_exact,
        reported=facts.reported if is_exact else None,
        counts_starts=is_exact or is_heard,
        times_starts=is_exact,
        tells_durations=is_exact or facts.sends_events,
        lag_seconds=REPORT_LAG_SECONDS + late_seconds + PLACING_SECONDS * is_being_placed,
        is_being_placed=is_being_placed,
        # On a quorum queue, and from RabbitMQ 4.0, the limit holds for each queue apart.
        prefetch_limits=len(queues) if facts.transport == "amqp" else 1,
        late_ack_tasks=frozenset(answers.late_ack_tasks if answers else ()),
        dropping_queues=frozenset(answers.quorum_queues if answers and not is_exact else ()),
        broadcast_queues=frozenset(reading.unpolled.value or ()).union(
            answers.fanout_queues if answers else (), (each for each in queues if each.startswith(_BROADCAST))
        ),
        # The sidecar's --queues is one list for all the workers of its pod.
        polled_queues=queues.intersection(said.queues.value or queues)
        if reading.queues.observed
        else frozenset(),
        shows_free_slots=shows_starts and is_counted and execution_pool not in ("solo", None),
        reads_while_full=execution_pool not in _BLOCKING_POOLS,
        # No source tells worker_eta_task_limit, which came with Celery 5.6.
        may_limit_scheduled=not version or is_at_least(version, 5, 6),
        can_disable_prefetch=(reading.transport.value or facts.transport) == "redis"
        and is_at_least(version, 5, 6),
        is_slow_to_refill=bool(reading.recycles.value) or execution_pool in _BLOCKING_POOLS,
        may_stop_fetching=True,
        is_frozen=facts.is_frozen,
        is_blocked=facts.is_blocked,
        has_given_up=facts.is_staying and (is_paused or facts.state is State.DRAINING),
    )


def _tasks(told: Told, running: Fact[int], took_at: float | None) -> tuple[RunningTask, ...]:
    """An untapped worker's running tasks. The end of some is never heard, so its count has the last word."""
    named = told.tasks or ()
    count = len(named) if running.value is None else running.value
    # One that is only counted has run at least since its worker last took a task.
    unnamed = (
        [RunningTask(took_at)] * min(count - len(named), MOST_TASKS) if took_at and running.observed else []
    )
    return tuple(sorted((*named[max(0, len(named) - count) :], *unnamed), key=lambda each: each.started_at))


def _own_count(heard: OwnHeartbeat, settings: Reading, now: float) -> Fact[int]:
    """The running tasks by a worker's own heartbeat."""
    execution_pool = settings.pool_type.value
    if now - heard.heard_at <= CURRENT_SECONDS and not heard.has_left and execution_pool != "solo":
        return Fact(heard.running, Source.CELERY)
    # A task that silences the heartbeat leaves no room for another.
    is_held_up = heard.is_silent(now) and execution_pool in _BLOCKING_POOLS and not heard.has_left
    return Fact(settings.concurrency.value if is_held_up else heard.running, Source.ASSUMED)


def _state_of(match: Match, heard: OwnHeartbeat | None) -> tuple[State, str]:
    report = match.report
    if heard and heard.has_left and (report is None or report.state is State.READY):
        return State.DRAINING, "it has said goodbye"
    state, reason = (report.state, report.reason) if report else (State.READY, _NO_SIDECAR)
    if state is State.STARTING and reason != LOADING and heard and heard.is_periodic and not heard.has_left:
        return State.READY, "Celery's heartbeats are coming, as its sidecar is about to learn"
    if match.is_ambiguous and not (report and report.reading.tallies.observed):
        reason += _NAMESAKE
    return state, reason


def _finding(
    match: Match, heard: OwnHeartbeat | None, said: Reading, own_count: Fact[int], told: Told, now: float
) -> Finding:
    """What the sidecar of an untapped worker cannot see for itself."""
    counted = match.report.reading.running if match.report else UNKNOWN
    if not heard:
        # Its heartbeats cannot be told from a namesake's, and it would otherwise never be ready.
        has_had_time = now - (match.started_at or now) > _NAMESAKE_START_SECONDS
        return Finding(said, (told.is_name_heard and has_had_time and not counted.observed) or None)
    # The running count changes too fast to hand to a sidecar that can count for itself.
    running = UNKNOWN if counted.source is Source.PROCESS_TABLE else own_count
    is_known = heard.has_left or (heard.is_periodic and heard.is_fresh(now))
    return Finding(
        replace(said, node=Fact(heard.node, Source.CELERY), running=running),
        not heard.has_left if is_known else None,
    )
