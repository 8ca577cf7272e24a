"""Sidekiq's processes, read from their heartbeats in Redis.

A heartbeat's age is told from its key's time to live, so no pod's clock is trusted. A process is read again
only when its next heartbeat is due.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field, Json

from aggregator.brokers.redis.typed_reads import unless_wrong_type
from aggregator.brokers.sidekiq.jobs import Job, Timestamp, job_of
from aggregator.runtime.store import StateStore
from heartbeat.readings import Count, Name, OrNone, is_at_least, own_queues
from heartbeat.store import batches

MAX_PROCESSES = 50_000
_TTL_SECONDS = 60.0
"""The expiry that Sidekiq gives a process's keys at each heartbeat."""
_LATE_SECONDS = 5.0
"""A process whose heartbeat is this much overdue counts as silent."""
_LEFT_SECONDS = 15.0
"""For how long a process that has exited is remembered as such."""
_RECHECK_SECONDS = 10.0
"""Between looks at a crashed process that lingers in `processes`."""
_JITTER_SECONDS = 0.5
_WORK_HASHES = ("work", "workers")
"""The suffixes of a process's hash of running jobs. The second is its name before Sidekiq 6.4.2."""


class _Capsule(BaseModel):
    concurrency: Count
    weights: dict[Name, Count]


class _Info(BaseModel):
    hostname: Name
    pid: int
    concurrency: Count | None = None
    queues: list[Name] = []
    capsules: dict[Name, _Capsule] = {}
    weights: Annotated[list[dict[Name, Count]] | dict[Name, Count] | None, OrNone] = None
    """Those of each capsule, or before Sidekiq 7.0.2 of the only one."""
    version: Name | None = None


class _Beat(BaseModel):
    info: Json[_Info]
    concurrency: Count | None
    """The process's threads, which Sidekiq gives here from 8.1.2, and before that in `info`."""
    busy: Count
    quiet: bool | None
    beat: Timestamp


class _Work(BaseModel):
    queue: Name
    payload: Annotated[str | dict[str, Any], Field(union_mode="left_to_right")]
    run_at: Timestamp


class Capsule(NamedTuple):
    """Some of a process's threads, and the queues that they fetch from."""

    name: str
    queues: tuple[str, ...]
    threads: int
    order: tuple[tuple[str, int], ...] = ()
    """Its queues with their weights, all 0 for strict priority. Sidekiq 6 does not tell."""


class Running(NamedTuple):
    """A job that a process had at its last heartbeat."""

    job: Job
    queue: str
    started_at: float
    waited_seconds: float
    age_seconds: float
    """How long it had run at that heartbeat."""


@dataclass(frozen=True, slots=True)
class Process:
    """A process at its last heartbeat. Times are on Redis's clock."""

    identity: str
    hostname: str
    pid: int
    version: str | None
    """Its Sidekiq version, or None before Sidekiq 7, which gives none."""
    capsules: tuple[Capsule, ...]
    hides_capsules: bool
    """Whether it has several capsules, and reports them as one, as Sidekiq does before 8.0.9."""
    busy: int
    is_quiet: bool
    jobs: tuple[Running, ...]
    beat_at: float
    first_heard_at: float
    own_queues: frozenset[str] = frozenset()
    """The queues that are for its pod alone. Its capsules and jobs leave them out."""
    left_at: float | None = None
    """When it was found to have exited in order, which takes it out of `processes`."""

    @property
    def period(self) -> float:
        """The seconds between its heartbeats."""
        return 10.0 if is_at_least(self.version, 7) else 5.0

    @property
    def silent_seconds(self) -> float:
        """When its heartbeat is overdue. An early Sidekiq 7 gives no version, and beats every 10 s."""
        return max(self.period + _LATE_SECONDS, 10 + 3 * _JITTER_SECONDS)

    def is_silent(self, now: float) -> bool:
        """Whether its heartbeat is overdue."""
        return now - self.beat_at > self.silent_seconds


class Processes:
    """The processes that have beaten within a minute."""

    def __init__(self, store: StateStore, prefix: str) -> None:
        self._redis, self._malformed, self._prefix = store.redis, store.malformed, prefix
        self._store = store
        self._lingering: dict[str, float] = {}
        self.by_identity: Mapping[str, Process] = {}

    async def refresh(self, now: float) -> None:
        """Read the heartbeats that have come since the last call."""
        key = f"{self._prefix}processes"
        members = await unless_wrong_type(self._store, key, self._members(key), {})
        known = {
            name: each if name in members or each.left_at else replace(each, left_at=now, jobs=(), busy=0)
            for name, each in self.by_identity.items()
            if abs(now - each.beat_at) < _TTL_SECONDS - 1 and now - (each.left_at or now) < _LEFT_SECONDS
        }
        self._lingering = {
            name: at for name, at in self._lingering.items() if abs(now - at) < _RECHECK_SECONDS
        }
        due = [
            name
            for name in members
            if name not in self._lingering
            and (
                not (each := known.get(name))
                or each.left_at
                or now - each.beat_at > each.period - _JITTER_SECONDS
            )
        ]
        for batch in batches(due):
            known |= await self._read(await self._new_beats(batch, known, now), known, now)
        self.by_identity = known

    async def payloads(self, identity: str) -> list[tuple[Job, str, bytes]]:
        """The jobs in a process's work hash, each with its queue and its whole text."""
        hashes = [await self._redis.hvals(f"{self._prefix}{identity}:{name}") for name in _WORK_HASHES]
        return [(job, work.queue, text.encode()) for work, job, text in self._works(hashes)]

    async def _members(self, key: str) -> dict[str, None]:
        found = self._redis.sscan_iter(key, count=1000)
        return dict.fromkeys([each.decode(errors="replace") async for each in found][:MAX_PROCESSES])

    async def _new_beats(
        self, names: Sequence[str], known: Mapping[str, Process], now: float
    ) -> dict[str, float]:
        pipeline = self._redis.pipeline(transaction=False)
        for name in names:
            pipeline.pttl(self._prefix + name)
        pipeline.time()
        *lives, (seconds, microseconds) = await pipeline.execute()
        self._lingering |= {name: now for name, life in zip(names, lives, strict=True) if life == -2}
        clock = seconds + microseconds / 1e6
        times = {
            name: clock - max(0, _TTL_SECONDS - life / 1000) if life >= 0 else clock
            for name, life in zip(names, lives, strict=True)
            if life != -2
        }
        return {
            name: at
            for name, at in times.items()
            if name not in known or known[name].left_at or at > known[name].beat_at + _JITTER_SECONDS
        }

    async def _read(
        self, beats: Mapping[str, float], known: Mapping[str, Process], now: float
    ) -> dict[str, Process]:
        pipeline, read = self._redis.pipeline(transaction=False), {}
        for name in beats:
            pipeline.hmget(self._prefix + name, list(_Beat.model_fields))
            for suffix in _WORK_HASHES:
                pipeline.hvals(f"{self._prefix}{name}:{suffix}")
        for (name, at), (fields, *hashes) in zip(
            beats.items(), batches(await pipeline.execute(raise_on_error=False), 3), strict=True
        ):
            try:
                beat = _Beat.model_validate(dict(zip(_Beat.model_fields, fields, strict=True)))
            except (ValueError, TypeError):
                self._malformed.note("heartbeat", f"of the Sidekiq process {name[:200]!r}")
                self._lingering[name] = now
                continue
            jobs = tuple(_running(work, job, beat.beat, at) for work, job, _ in self._works(hashes))
            info = beat.info
            first_heard_at = known[name].first_heard_at if name in known else now
            capsules, own = _capsules_of(info, beat.concurrency or info.concurrency or 0)
            hides = not info.capsules and isinstance(info.weights, list) and len(info.weights) > 1
            shared = tuple(each for each in jobs if each.queue not in own)
            about = name, info.hostname, info.pid, info.version, capsules, hides
            busy = max(0, beat.busy - len(jobs) + len(shared))
            read[name] = Process(*about, busy, bool(beat.quiet), shared, at, first_heard_at, own)
        return read

    def _works(self, hashes: Sequence[Any]) -> list[tuple[_Work, Job, str]]:
        works = []
        for text in (text for each in hashes if isinstance(each, list) for text in each):
            try:
                work = _Work.model_validate_json(text)
                payload = work.payload if isinstance(work.payload, str) else json.dumps(work.payload)
                works.append((work, job_of(payload), payload))
            except ValueError:
                self._malformed.note("message", "in the work hash of a Sidekiq process")
        return works


def _running(work: _Work, job: Job, beat: float, beat_at: float) -> Running:
    """A job of a heartbeat, whose time is `beat` on the pod's clock and `beat_at` on Redis's."""
    enqueued_at = job.enqueued_at or math.inf
    # `run_at` is rounded down, so a job that was enqueued within that second tells its start better.
    age = max(0, beat - (enqueued_at if 0 <= enqueued_at - work.run_at < 1 else work.run_at + 0.5))
    return Running(job, work.queue, beat_at - age, work.run_at - enqueued_at, age)


def _capsules_of(info: _Info, threads: int) -> tuple[tuple[Capsule, ...], frozenset[str]]:
    """A process's capsules, and apart from them the queues that are for its pod alone."""
    weights = (info.weights[0] if isinstance(info.weights, list) else info.weights) if info.weights else {}
    found = [
        (name, list(each.weights), each.concurrency, each.weights) for name, each in info.capsules.items()
    ]
    found = found or [("", list(dict.fromkeys(info.queues)), threads, weights)]
    own = own_queues([queue for _, queues, *_ in found for queue in queues], info.hostname)
    capsules = (
        Capsule(name, shared, threads, tuple(each for each in weights.items() if each[0] not in own))
        for name, queues, threads, weights in found
        if (shared := tuple(each for each in queues if each not in own)) or not own
    )
    return tuple(capsules), own
