"""A worker in the one neutral form, whatever its kind and broker, and whether or not it has the tap."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import starmap

from heartbeat.models import BEAT_SECONDS, STALE_SECONDS, Finding, State
from heartbeat.readings import MAX_COUNT, Ack, Reading, Record

DEFAULT_PREFETCH_MULTIPLIER = 4
"""The tasks that a worker is taken to prefetch for each slot, where nothing says."""
SILENT_PERIODS = 2.5
"""A worker counts as silent once it has missed two of its own heartbeats."""
REPORT_LAG_SECONDS = BEAT_SECONDS + 1.2
"""The longest from a task's start until a snapshot shows it: one heartbeat, and one sample."""
FREE_SECONDS = REPORT_LAG_SECONDS + 1
"""How long a slot must look free, or a task must wait, before the lag of reports cannot explain it."""

PLACING_SECONDS = 10.0
"""How long a new worker may take to tell its queues: two attempts at inspection."""
MAX_WORKERS_HEARD = 50_000
"""The most workers whose own heartbeats are kept: over twice the fleet that one aggregator can serve."""
BLOCKED_FIX = "raise worker_prefetch_multiplier, or use Celery's native delayed delivery"
BLOCKED = f"it is blocked: tasks with an ETA fill its prefetch, so it takes no other; {BLOCKED_FIX}"

NodePid = tuple[str, int]
"""A worker's node name and pid, by which its own heartbeats are known."""


class OwnHeartbeat(Record, frozen=True):
    """The latest heartbeat that a worker sent by itself, as opposed to its sidecar's."""

    node: str
    pid: int
    first_heard_at: float
    started_at: float | None
    """Known only if we heard it come online."""
    heard_at: float
    period: float = BEAT_SECONDS
    stale_seconds: float = STALE_SECONDS
    """How long it counts as a worker once it is silent, if no sidecar reports it."""
    running: int = 0
    started: int = 0
    """The tasks that it has started, in all."""
    counted: int = 0
    """How many of those starts have been put down to its queues."""
    took_at: float | None = None
    is_periodic: bool = False
    """It has sent more than a greeting, so its event loop runs."""
    has_left: bool = False
    version: str | None = None
    declared: Reading | None = None
    """Its queues and slots, where the heartbeat or the queue map gives them."""
    pod_id: str | None = None
    """The pod whose sidecar last reported it."""
    pool: str | None = None
    reported: Reading | None = None
    """Its settings when that sidecar last reported it. They are taken to hold if the sidecar dies."""
    is_spoken_for: bool = False
    """That sidecar says all that these heartbeats could."""

    def is_silent(self, now: float) -> bool:
        """Whether its next heartbeats are overdue."""
        return now - self.heard_at > SILENT_PERIODS * self.period

    def is_new_run(self, now: float) -> bool:
        """Whether it came online so lately that another worker with its name and pid may yet be heard."""
        return self.started_at is not None and now - self.started_at <= SILENT_PERIODS * self.period

    def is_fresh(self, now: float) -> bool:
        """Whether it was heard recently enough to count as a worker."""
        return abs(now - self.heard_at) <= self.stale_seconds


class Setup(Record, frozen=True, cache_hash=True):
    """What seldom changes about a worker. The ready workers of one pool usually have the same."""

    pool: str | None
    state: State
    reason: str
    reading: Reading
    """Its settings, each with its source. It has no name, counts or tasks."""
    queues: frozenset[str]
    slots: int
    has_sidecar: bool = True
    is_heard: bool = False
    """It has been heard by itself, through the broker."""
    is_exact: bool = False
    """It counts its own tasks, queue by queue. Otherwise what it holds is estimated from the broker."""
    reported: Reading | None = None
    """The settings in such a worker's report. While a report has the same, only its counts are read."""
    counts_starts: bool = False
    """Something tells how many tasks it starts."""
    times_starts: bool = False
    """Something tells when each of its tasks starts."""
    tells_durations: bool = False
    """Something tells how long each of its tasks takes."""
    lag_seconds: float = REPORT_LAG_SECONDS
    """How long after a task's start that may be counted."""
    is_being_placed: bool = False
    """Its queues are about to be learned, and its starts are kept back until then."""
    prefetch_limits: int = 1
    """How many times over its prefetch limit applies: once, or for each of its queues."""
    late_ack_tasks: frozenset[str] = frozenset()
    """The names of its late-ack tasks, if it has early-ack ones too and does not count them itself."""
    dropping_queues: frozenset[str] = frozenset()
    """Its queues that drop a task which comes back too often, with nothing in the worker to save it."""
    broadcast_queues: frozenset[str] = frozenset()
    """Its queues whose tasks are meant to run on other workers too."""
    polled_queues: frozenset[str] = frozenset()
    """The queues that it is seen to take from. It can be stuck only on these."""
    shows_free_slots: bool = False
    """A free slot beside waiting work would be seen, and would be a sign of trouble."""
    reads_while_full: bool = True
    """It takes deliveries off its socket even while every slot is busy."""
    may_limit_scheduled: bool = False
    """It may stop fetching once it holds a prefetch's worth of scheduled tasks."""
    can_disable_prefetch: bool = False
    """It has a setting of its own with which it would fetch only for free slots."""
    is_slow_to_refill: bool = False
    """Its own work may leave slots free beside a backlog, as in replacing a child or a busy event loop."""
    may_stop_fetching: bool = False
    """Its kind is known to cease taking tasks for good, as after a failover, until it is restarted."""
    is_frozen: bool = False
    """Its processes show that it cannot be at work, whatever its counts say."""
    is_blocked: bool = False
    """It has free slots, but scheduled tasks fill its prefetch."""
    has_given_up: bool = False
    """It has ceased to take tasks, though nobody is taking its pod away."""

    @property
    def is_ready(self) -> bool:
        """Whether its slots are capacity."""
        return self.state is State.READY

    @property
    def is_placed(self) -> bool:
        """Whether its queues and slots are known."""
        return bool(self.queues and self.slots)

    @property
    def prefetch(self) -> int:
        """The most tasks that it may hold, under one limit."""
        return self.reading.prefetch.value or DEFAULT_PREFETCH_MULTIPLIER * self.slots

    @property
    def usual_prefetch(self) -> int:
        """The most tasks that it is likely to hold: its limit, or the default if it has none."""
        return self.prefetch if self.prefetch < MAX_COUNT else DEFAULT_PREFETCH_MULTIPLIER * self.slots

    @property
    def prefetches(self) -> bool:
        """Whether it takes more tasks while it is full. With late ack, running ones use up its limit."""
        reading = self.reading
        return not reading.fits.value and (reading.ack.value is not Ack.LATE or self.prefetch > self.slots)

    def may_be_broadcast(self, queue: str) -> bool:
        """Whether its task from this queue may have been sent to every worker. An empty name is any queue."""
        return queue in self.broadcast_queues if queue else bool(self.broadcast_queues)

    def may_limit(self, names: Iterable[str] = ("",)) -> bool:
        """Whether it is known to have a rate limit on one of these tasks. An empty name stands for any."""
        limited = self.reading.rate_limited.value or ()
        return bool(limited) and any(not name or name in limited for name in names)


class Counts(Record, frozen=True):
    """The tasks from one queue on one worker that counts them itself, or on a group of such workers."""

    queue: str
    running: int = 0
    unacknowledged: int = 0
    """The running tasks that the broker still has, as with late ack."""
    reserved: int = 0
    """The due tasks that it holds, up to its prefetch limit."""
    stranded: int = 0
    """The due tasks that it holds beyond that limit."""
    scheduled: int = 0
    fell_due: int = 0
    """The due tasks that it took before their ETA."""
    limited: int = 0
    """The due tasks that wait for a rate limit."""
    started: int = 0
    """The tasks that it has ever started. It is not added up for a group."""

    @property
    def due(self) -> int:
        """The due tasks that it holds, and has not started."""
        return self.reserved + self.stranded


class RunningTask(Record, frozen=True):
    """A task in a slot. One that is known only from a count has no queue or name."""

    started_at: float
    queue: str = ""
    name: str = ""
    id: str | None = None


def counts_of(tasks: Iterable[RunningTask]) -> tuple[Counts, ...]:
    """The counts of a worker that only lists its running tasks."""
    return tuple(starmap(Counts, Counter(each.queue for each in tasks if each.queue).items()))


class Worker(Record, frozen=True):
    """One worker at its last report."""

    key: str
    pod_id: str
    """A worker with no sidecar is taken to have a pod to itself."""
    node_pid: NodePid
    name: str
    """What to call it in a message."""
    setup: Setup
    running: int | None
    started_at: float | None = None
    took_at: float | None = None
    """When it was last seen to take a task."""
    counts: tuple[Counts, ...] = ()
    tasks: tuple[RunningTask, ...] = ()
    """Its running tasks, oldest first, as far as they are known."""
    listed_until: float = math.inf
    """Those tasks are known to have run until this time, or else until its pod was last heard."""
    due_since: tuple[tuple[str, float], ...] = ()
    """Each queue from which it holds due tasks, with since when it has held the oldest."""
    ended: int = 0
    """The tasks that it has ever ended, if it counts them."""
    slots_starting: int = 0
    """The slots whose processes are still starting, and so are neither busy nor free."""
    report_id: str | None = None
    """What its sidecar calls it."""
    finding: Finding | None = None
    """What its sidecar is to be told, if there is anything that only we can know."""

    @property
    def is_full(self) -> bool:
        """Whether every slot is known to be busy."""
        return self.running is not None and self.running >= self.setup.slots


class Group(Record, frozen=True):
    """The workers that have one setup and are all full or all not, with their tasks added up."""

    setup: Setup
    is_full: bool
    workers: tuple[Worker, ...]
    running: int | None
    counts: Mapping[str, Counts]
    """By queue. Unless the setup is exact, it has only the running tasks whose queues are known."""
    due_since: Mapping[str, float]
    """By queue: since when the oldest of its due tasks has been held."""

    @property
    def size(self) -> int:
        """How many workers it has."""
        return len(self.workers)

    @property
    def slots(self) -> int:
        """The slots of all its workers."""
        return len(self.workers) * self.setup.slots

    @property
    def busy(self) -> int:
        """Its running tasks, or all its slots if nothing tells."""
        return self.slots if self.running is None else self.running

    @property
    def unnamed(self) -> int:
        """Its running tasks whose queues are not known."""
        return max(0, (self.running or 0) - sum(each.running for each in self.counts.values()))

    def may_hold(self, names: Iterable[str]) -> bool:
        """Whether its workers could hold due tasks of these names, for want of slots or by a rate limit."""
        return self.running is None or self.is_full or self.setup.may_limit(names)

    def of(self, queue: str) -> Counts:
        """Its tasks from one queue."""
        return self.counts.get(queue) or Counts(queue)
