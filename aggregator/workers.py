"""A worker as the snapshot has it: every source merged into one flat record."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from aggregator.answers import DEFAULT_PREFETCH_MULTIPLIER, Answer
from aggregator.pods import SeenPod
from aggregator.roster import Member
from aggregator.voices import Voice
from heartbeat.models import State, WorkerReport
from heartbeat.readings import MAX_COUNT, Fact, Reading, Source, Tally, merge, reading_from, strongest

_BLOCKABLE_POOLS = ("gevent", "eventlet", "solo")
_CURRENT_SECONDS = 3.0
"""An older count, as under a long --heartbeat-interval, gives way to the process table."""
_NOTHING = Reading()
_NO_SIDECAR = "it has no sidecar, and is known from Celery's heartbeats"


class Worker(NamedTuple):
    key: str
    place: str
    """Its pod. A worker with no sidecar is taken to have one to itself."""
    pid: int
    pod: SeenPod | None
    pool: str | None
    report: WorkerReport | None
    voice: Voice | None
    answer: Answer | None
    heard: Reading
    """Celery's own word alone: the part that seldom changes."""
    heard_running: Reading
    reading: Reading
    state: State
    reason: str
    queues: frozenset[str]
    slots: int
    running: int | None
    tallies: Mapping[str, Tally] | None
    took_at: float | None
    """When it was last seen to take a task."""
    blocked: bool = False

    @property
    def placed(self) -> bool:
        return bool(self.queues and self.slots)

    @property
    def prefetch(self) -> int:
        return self.reading.prefetch.value or DEFAULT_PREFETCH_MULTIPLIER * self.slots

    @property
    def usual_prefetch(self) -> int:
        """Where it has no limit, it is still taken to hold no more than is usual."""
        return self.prefetch if self.prefetch < MAX_COUNT else DEFAULT_PREFETCH_MULTIPLIER * self.slots

    @property
    def is_full(self) -> bool:
        return self.running is not None and self.running >= self.slots


def worker_of(member: Member, answer: Answer | None, now: float, before: Worker | None = None) -> Worker:
    """`before` is the same worker in the last snapshot. It only saves work."""
    pod, report = member.pod, member.report
    voice = None if member.ambiguous and report else member.voice
    reported = report.reading if report else _NOTHING
    heard = before.heard if before and _has_no_news(before, answer, voice) else _heard(answer, voice, report)
    running = _heard_running(voice, heard, reported, now) if voice else _NOTHING
    if before and before.report is report and before.heard is heard and before.heard_running is running:
        reading = before.reading
    else:
        reading = merge(heard, running, reported)
    state, reason = _state_of(member, voice)
    took_at = voice.took_at if voice else None
    if pod and report and report.idle_seconds is not None:
        took_at = max(took_at or 0, pod.at - report.idle_seconds)
    return Worker(
        key=member.key,
        place=pod.id if pod else member.key,
        pid=member.pid,
        pod=pod,
        pool=pod.heartbeat.pool if pod else voice.pool if voice else None,
        report=report,
        voice=voice,
        answer=answer,
        heard=heard,
        heard_running=running,
        reading=reading,
        state=state,
        reason=reason,
        queues=_queue_set(reading.queues.value or ()),
        slots=reading.concurrency.value or 0,
        running=reading.running.value,
        tallies=reading.tallies.value,
        took_at=took_at,
    )


def by_queue(workers: Sequence[Worker]) -> Mapping[str, list[Worker]]:
    serving = defaultdict(list)
    for worker in workers:
        for queue in worker.queues:
            serving[queue].append(worker)
    return serving


def slots_by_pod(workers: Sequence[Worker]) -> Mapping[str, int]:
    slots: dict[str, int] = defaultdict(int)
    for worker in workers:
        slots[worker.place] += worker.slots
    return slots


@lru_cache(4096)
def _queue_set(queues: tuple[str, ...]) -> frozenset[str]:
    """The workers of a pool share one."""
    return frozenset(queues)


def _has_no_news(before: Worker, answer: Answer | None, voice: Voice | None) -> bool:
    if before.answer is not answer or before.voice is not voice:
        return False
    return not voice or (not voice.declared and voice.version == before.heard.celery_version.value)


def _heard(answer: Answer | None, voice: Voice | None, report: WorkerReport | None) -> Reading:
    heard = answer.reading if answer else _NOTHING
    if voice:
        heard = merge(heard, reading_from(Source.CELERY, node=voice.node, celery_version=voice.version))
    if voice and voice.declared:
        declared = _beside(voice.declared, merge(heard, report.reading)) if report else voice.declared
        return merge(declared, heard)
    return heard


def _beside(declared: Reading, known: Reading) -> Reading:
    """Once a worker has a sidecar, what was declared for it only fills the gaps."""
    gaps = [name for name in ("queues", "concurrency") if not getattr(known, name).observed]
    return Reading(**{name: getattr(declared, name) for name in gaps if getattr(declared, name).observed})


def _heard_running(voice: Voice, heard: Reading, reported: Reading, now: float) -> Reading:
    pool_type, silence = strongest(heard.pool_type, reported.pool_type).value, now - voice.heard_at
    if silence <= _CURRENT_SECONDS and not voice.left and pool_type != "solo":
        return _running(voice.active, Source.CELERY)
    # In these pools a busy task silences the heartbeat, and leaves no room for another.
    is_blocked = silence > 2.5 * voice.period and pool_type in _BLOCKABLE_POOLS and not voice.left
    return _running(merge(heard, reported).concurrency.value if is_blocked else voice.active, Source.ASSUMED)


@lru_cache(4096)
def _running(count: int | None, source: Source) -> Reading:
    return Reading(running=Fact(count, source))


def _state_of(member: Member, voice: Voice | None) -> tuple[State, str]:
    report = member.report
    if voice and voice.left and (report is None or report.state is State.READY):
        return State.DRAINING, "it has said goodbye"
    if report and report.state is State.STARTING and voice and voice.beating and not voice.left:
        return State.READY, "Celery's heartbeats are coming, as its sidecar is about to learn"
    state, reason = (report.state, report.reason) if report else (State.READY, _NO_SIDECAR)
    if member.ambiguous and not (report and report.reading.tallies.observed):
        reason += (
            "; Celery's word on it is unknown, since its node name is not unique: start it with -n NAME@%h"
        )
    return state, reason
