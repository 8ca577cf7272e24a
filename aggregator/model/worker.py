"""A worker as the snapshot has it: every source merged into one flat record."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from aggregator.model.grouping import grouped
from aggregator.model.pod import SeenPod
from heartbeat.models import BEAT_SECONDS, STALE_SECONDS, State, WorkerReport
from heartbeat.readings import MAX_COUNT, Ack, Count, Name, Reading, Record, Tally

DEFAULT_PREFETCH_MULTIPLIER = 4
"""The tasks that a worker is taken to prefetch for each slot, where nothing says."""
SILENT_PERIODS = 2.5
"""A worker counts as silent once it has missed two of its own heartbeats."""
_MISLEADING_SHARE = 0.2
"""With this share of the slots unaccounted for, the load would read a quarter too high."""


class OwnHeartbeat(Record, frozen=True):
    """The latest heartbeat that a worker sent by itself, as opposed to its sidecar's."""

    node: str
    pid: int
    first_heard_at: float
    started_at: float | None
    """Known only if we heard it come online."""
    heard_at: float
    period: float = BEAT_SECONDS
    running: int = 0
    started: int = 0
    """The tasks that it has started, in all."""
    took_at: float | None = None
    version: str | None = None
    is_periodic: bool = False
    """It has sent more than a greeting, so its event loop runs."""
    has_left: bool = False
    pod_id: str | None = None
    pool: str | None = None
    declared: Reading | None = None
    """Its queues and slots, where the heartbeat or the queue map gives them."""
    stale_seconds: float = STALE_SECONDS

    def is_silent(self, now: float) -> bool:
        """Whether its next heartbeats are overdue."""
        return now - self.heard_at > SILENT_PERIODS * self.period

    def is_fresh(self, now: float) -> bool:
        """Whether it was heard recently enough to count as a worker."""
        return now - self.heard_at <= self.stale_seconds or not self.is_silent(now)


class Traits(NamedTuple):
    """How a worker behaves, where that depends on its kind, version or execution pool."""

    reads_while_full: bool
    """It takes deliveries off its socket even while every slot is busy."""
    can_be_stuck: bool
    """A free slot beside waiting work would be a sign of trouble."""
    shows_starts: bool
    """Its sidecar sees each task start, with no help from the worker."""
    may_limit_scheduled: bool
    """It may stop fetching once it holds a prefetch's worth of scheduled tasks."""
    has_exact_waits: bool = False
    """Its kind tells the wait of each task that starts, as a tap would."""


@dataclass(frozen=True, slots=True)
class Inspection:
    """What a worker has replied when asked about itself. Stored data, filled in reply by reply."""

    pid: int
    asked_at: float
    attempts: int = 1
    queues: tuple[Name, ...] | None = None
    pool_type: Name | None = None
    concurrency: Count | None = None
    prefetch: Count | None = None
    ack: Ack | None = None
    late_ack_tasks: frozenset[str] = frozenset()
    """The names of its late-ack tasks, kept only if it also has early-ack ones."""
    rate_limited: bool | None = None
    rate_limited_tasks: tuple[Name, ...] | None = None
    """The names of those tasks. An earlier release stored none."""
    fanout_queues: tuple[Name, ...] = ()
    answered_at: float = 0
    """When it was asked, for the latest time that it replied to the end."""
    early_builtins: bool | None = None
    quorum_queues: frozenset[str] = frozenset()
    """Those of its queues that drop a task which comes back too often, and keep it nowhere."""
    transport: Name | None = None

    @property
    def complete(self) -> bool:
        """Whether it has replied to every command."""
        return None not in (self.queues, self.pool_type, self.ack)


class Worker(Record, frozen=True):
    """One worker. `reading` has each value with its source, and the plain fields repeat the most used."""

    key: str
    place: str
    """The id of its pod. A worker with no sidecar is taken to have one to itself."""
    pid: int
    pod: SeenPod | None
    pool: str | None
    report: WorkerReport | None
    own_heartbeat: OwnHeartbeat | None
    inspection: Inspection | None
    self_reported: Reading
    """What the worker says by itself, apart from the count of running tasks, which changes often."""
    self_reported_running: Reading
    reading: Reading
    state: State
    reason: str
    queues: frozenset[str]
    slots: int
    running: int | None
    tallies: Mapping[str, Tally] | None
    took_at: float | None
    """When it was last seen to take a task."""
    traits: Traits
    blocked: bool = False
    """It has free slots, but scheduled tasks fill its prefetch."""
    likely_heartbeat: OwnHeartbeat | None = None
    """Its own heartbeat, or one that was matched to it but may be a namesake's."""

    @property
    def placed(self) -> bool:
        """Whether its queues and slots are known."""
        return bool(self.queues and self.slots)

    @property
    def prefetch(self) -> int:
        """The most tasks that it may hold."""
        return self.reading.prefetch.value or DEFAULT_PREFETCH_MULTIPLIER * self.slots

    @property
    def prefetches(self) -> bool:
        """Whether it takes more tasks while it is full. With late ack, running ones use up its limit."""
        return not self.reading.fits.value and (
            self.reading.ack.value is not Ack.LATE or self.prefetch > self.slots
        )

    @property
    def usual_prefetch(self) -> int:
        """The most tasks that it is likely to hold: its limit, or the default if it has none."""
        return self.prefetch if self.prefetch < MAX_COUNT else DEFAULT_PREFETCH_MULTIPLIER * self.slots

    @property
    def is_full(self) -> bool:
        """Whether every slot is known to be busy."""
        return self.running is not None and self.running >= self.slots

    @property
    def has_given_up(self) -> bool:
        """Whether it has ceased to take tasks, though nobody is taking its pod away."""
        is_paused = self.state is State.READY and self.reading.queues.value == ()
        return bool(self.pod and not self.pod.heartbeat.drain and (is_paused or self.state is State.DRAINING))

    @property
    def name(self) -> str:
        """What to call it in a message."""
        return self.reading.node.value or self.key

    def may_limit(self, names: Iterable[str]) -> bool:
        """Whether it is known to have a rate limit on one of these tasks. An empty name stands for any."""
        limited = self.reading.rate_limited.value
        if limited is None:
            return bool(self.inspection and self.inspection.rate_limited and any(True for _ in names))
        return bool(limited) and any(not name or name in limited for name in names)

    @property
    def running_seconds(self) -> float:
        """How long its oldest task has run. With no tap it is a lower bound: the time since it took one."""
        if (tasks := self.reading.tasks.value) is not None:
            return tasks[0].age_seconds if tasks and tasks[0].state == "running" else 0
        is_known = self.running and self.reading.running.observed
        return self.pod.at - self.took_at if is_known and self.pod and self.took_at else 0


def by_queue(workers: Sequence[Worker]) -> Mapping[str, Sequence[Worker]]:
    """The workers of each queue."""
    return grouped((queue, worker) for worker in workers for queue in worker.queues)


def slots_by_pod(workers: Sequence[Worker]) -> Mapping[str, int]:
    """The slots of each pod that these workers are in."""
    slots: dict[str, int] = defaultdict(int)
    for worker in workers:
        slots[worker.place] += worker.slots
    return slots


@dataclass(frozen=True, slots=True)
class Vanished:
    """A worker that has gone without a goodbye, and until when its queues' load is doubted."""

    queues: frozenset[str]
    slots: int
    until: float


def would_mislead(*, missing: float, slots: int) -> bool:
    """Whether so many slots are missing that the load on the rest would be wrong."""
    return missing > 0 and missing >= _MISLEADING_SHARE * (missing + slots)
