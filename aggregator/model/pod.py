"""A pod in the one neutral form, and what is remembered about its pool."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from statistics import median_low

from aggregator.model.usage import PodUsage
from aggregator.model.worker import RunningTask, Setup, Worker
from heartbeat.models import DrainReport, Ending, Outcome, PodIdentity, State, Stored
from heartbeat.readings import Name, Record, Seconds

GRACE_MARGIN = 1.5
"""The advised grace period, in multiples of the longest task: the next task may be longer still."""


class Shape(Record, frozen=True, cache_hash=True):
    """What seldom changes about a pod. The ready pods of one pool usually have the same."""

    pool: str | None
    state: State
    setups: tuple[Setup, ...] = ()
    """One for each of its workers."""
    has_sidecar: bool = False
    namespace: str = ""
    grace_seconds: float = 0
    is_silent: bool = False
    """Its sidecar has not been heard for a while, so it has no workers."""
    has_news: bool = False
    """It tells of a drain, or of a worker's end."""
    is_overdue: bool = False
    """It has been starting for longer than any pod takes to."""
    is_blind: bool = False
    """Its sidecar sees no other container's processes, and no tap."""
    runs_scheduler: bool = False
    problems: tuple[str, ...] = ()
    taps_off: tuple[str, ...] = ()
    other_brokers: tuple[str, ...] = ()
    """The broker of each of its workers that is another aggregator's, and is left out."""
    is_near_memory_limit: bool = False

    @property
    def is_ours(self) -> bool:
        """Whether it has a sidecar, and is not wholly another aggregator's."""
        return self.has_sidecar and bool(self.setups or not self.other_brokers)

    @property
    def is_present(self) -> bool:
        """Whether it counts as one of its pool's pods."""
        return self.is_ours and not self.is_silent and self.state is not State.STOPPED

    @property
    def has_failed(self) -> bool:
        """Whether it has a worker that is neither at work, nor about to be, nor on its way out."""
        if self.state is State.STARTING:
            return self.is_overdue
        return any(
            each.has_given_up or each.state in (State.STUCK, State.DISCONNECTED) for each in self.setups
        )


class Detail:
    """A pod's latest heartbeat, which is decoded again when someone asks for more than the counts.

    It is the one part of a snapshot that moves on: a heartbeat that changes only counts replaces the last in
    place. Otherwise the snapshot in use and the one being made would each hold every pod's few kilobytes.
    """

    __slots__ = ("stored",)

    def __init__(self, stored: Stored) -> None:
        self.stored = stored


class Pod(Record, frozen=True):
    """One pod at its last report, or a worker with no sidecar."""

    id: str
    shape: Shape
    workers: tuple[Worker, ...]
    at: float
    """When it was last heard."""
    identity: PodIdentity | None = None
    born_at: float = 0
    """When its run directory was made. A reboot of its node empties that."""
    drain: DrainReport | None = None
    endings: tuple[Ending, ...] = ()
    detail: Detail | None = None
    """None if it has no sidecar."""
    written_at: float = 0
    """The time to which the ages in its drain and its endings refer."""
    last_batch: int = 0
    """The number of the latest batch of its activity that has been counted."""
    usage: PodUsage | None = None

    @property
    def name(self) -> str:
        """What to call it in a message."""
        return self.identity.name if self.identity else self.workers[0].name

    @property
    def address(self) -> tuple[str, str]:
        """Its namespace and name."""
        return self.shape.namespace, self.name

    def remembers(self, when: float) -> bool:
        """Whether its sidecar's run directory was there at that time."""
        return self.born_at <= when

    def task_seconds(self, worker: Worker) -> Iterator[tuple[RunningTask, float]]:
        """A worker's running tasks, oldest first, each with how long it is known to have run."""
        return ((task, min(self.at, worker.listed_until) - task.started_at) for task in worker.tasks)

    def running_seconds(self, worker: Worker) -> float:
        """How long the oldest task of one of its workers is known to have run."""
        return min(self.at, worker.listed_until) - worker.tasks[0].started_at if worker.tasks else 0


@dataclass(frozen=True, slots=True)
class PastDrain:
    """A drain that has ended, or reached its deadline."""

    id: str
    pod: Name
    began_at: Seconds
    seconds: Seconds
    outcome: Outcome


@dataclass(frozen=True, slots=True)
class Pool:
    """What is remembered about a pool, even while it has no pods. Stored data."""

    seen_at: Seconds = 0
    queues: tuple[Name, ...] = ()
    slots_per_pod: int | None = None
    grace_seconds: Seconds | None = None
    starts: tuple[tuple[str, Seconds], ...] = ()
    """For its latest pods: the id, and the seconds from the sidecar's start until it was ready."""
    longest_seconds: Seconds = 0
    """The longest drain or task that has been seen."""
    longest_at: Seconds = 0
    drains: tuple[PastDrain, ...] = ()
    is_tapped: bool | None = None
    """Whether all of its ready workers last counted their own tasks."""
    runs_beat: bool = False
    """Whether its pods last sent the periodic schedule, as only one should."""
    namespace: Name = ""
    """Where its pods run, if they have said."""
    former_queues: tuple[tuple[Name, Seconds], ...] = ()
    """The queues that its workers have ceased to consume, each with when."""
    queue_order: tuple[tuple[Name, int], ...] | None = None
    prefetches: bool | None = None

    @property
    def start_seconds(self) -> float | None:
        """How long its pods usually take to become ready, if any has been seen to."""
        return median_low(seconds for _, seconds in self.starts) if self.starts else None

    @property
    def recommended_grace_seconds(self) -> int | None:
        """A grace period that would outlast its longest task or drain."""
        return math.ceil(GRACE_MARGIN * self.longest_seconds) or None


def pool_in(namespace: str, name: str, pools: Mapping[str, Pool]) -> str:
    """The pool that a namespace's pods mean by a name.

    The first namespace to use a name keeps it. In any other the pool is NAMESPACE/NAME, since a ScaledObject
    scales the pods of its own namespace alone.
    """
    own, first = f"{namespace}/{name}", pools.get(name)
    is_taken = first.namespace != namespace if first and first.namespace else own in pools
    return own if namespace and is_taken else name


def pool_asked_for(namespace: str, name: str, pools: Mapping[str, Pool]) -> str:
    """The pool that a ScaledObject means by a name.

    Until a pod has run in its own namespace, that is the first of the name: a workload may have been moved
    while it had no pod, and only that pool's queues can wake it.
    """
    return own if (own := pool_in(namespace, name, pools)) in pools else name


def median_slots(pods: Iterable[tuple[int, int]]) -> int | None:
    """The slots of the middle pod, from pairs of a number of slots and how many pods have that number."""
    ordered = sorted(pods)
    totals = list(accumulate(count for _, count in ordered))
    return ordered[bisect_left(totals, totals[-1] / 2)][0] if ordered else None
