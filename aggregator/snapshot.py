"""The fleet and the broker at one moment. Every answer is a pure function of one snapshot."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from aggregator.counting import Tasks
from aggregator.errors import NotReadError, UnknowableError
from aggregator.ordering.report import Report
from aggregator.planning.planner import Plan
from aggregator.pods import SeenPod
from aggregator.pools import Pool
from aggregator.rates import Flow
from aggregator.registry import Registration, deciding
from aggregator.triggers import Trigger
from aggregator.vanishing import Vanished, would_mislead
from aggregator.workers import Worker, by_queue
from heartbeat.models import State
from heartbeat.readings import Ack, hints, total

NEVER_SEEN = (
    "has never been seen bound, consumed or filled, so it reads 0: "
    "check its name, the database number or vhost, and --transport-options"
)
AT_RISK = (
    "has tasks that are held for about as long as the visibility timeout, after which Celery runs them "
    "again: raise visibility_timeout above your longest task and ETA, in Celery and in --transport-options"
)


@dataclass(frozen=True, slots=True)
class Queue:
    tasks: Tasks
    known: bool
    """It has been seen bound, consumed or filled. On Redis, a mistyped queue otherwise just looks empty."""
    declared: bool = True
    """The broker itself shows that, and not only a worker."""
    unread: bool = False
    """The broker has refused it, so its counts of 0 mean nothing."""
    just_taken: float = 0
    """Held tasks that their workers may not have reported yet."""
    at_risk: float = 0
    """Held tasks that the visibility timeout is about to deliver twice."""
    estimated: bool = False
    flow: Flow = field(default_factory=Flow)
    needs_holder: bool = False
    """It has scheduled tasks that would come back as queued ones, were their worker to go."""
    doubt: str | None = None
    warning: str | None = None


class Pace(NamedTuple):
    finish_rate: float | None = None
    wait_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Demand:
    """Some queues taken together, with each of their workers counted once."""

    tasks: Tasks
    workers: Sequence[Worker]
    """Those that are not draining."""
    slots: int
    running: int | None
    """On the ready workers."""
    publish_rate: float | None
    deliver_rate: float | None
    rates_estimated: bool
    """Some worker's starts had to be shared between these queues and others."""
    rates_by_broker: bool
    needs_holder: bool
    took_at: float | None
    has_estimates: bool
    """Among the broker's counts."""
    doubt: str | None
    """Why these numbers are not to be trusted just now."""

    @property
    def waiting(self) -> float:
        return self.tasks.waiting + self.tasks.imminent

    @property
    def estimated(self) -> bool:
        readings = (each.reading for each in self.workers if each.state is State.READY)
        return self.has_estimates or any(map(hints, readings))

    @property
    def load(self) -> float | None:
        if self.running is None:
            return None
        blocked = sum(each.slots - (each.running or 0) for each in self.workers if each.blocked)
        return 100 * (self.running + blocked + self.waiting) / max(self.slots, 1)


@dataclass(frozen=True)
class Snapshot:
    now: float
    queues: Mapping[str, Queue]
    workers: Sequence[Worker] = ()
    pods: Sequence[SeenPod] = ()
    pools: Mapping[str, Pool] = field(default_factory=dict)
    registrations: Sequence[Registration] = ()
    vanished: Sequence[Vanished] = ()
    newer_pods: Mapping[str, int] = field(default_factory=dict)
    """By pool: the ready pods whose heartbeats are of a later version."""
    warming_up: bool = False
    plans: Mapping[str, Plan] = field(default_factory=dict)
    parked: int = 0
    orderings: Mapping[str, Report] = field(default_factory=dict)
    paces: Mapping[str, Pace] = field(default_factory=dict)
    _demands: dict[frozenset[str], Demand] = field(default_factory=dict, init=False, repr=False)

    def with_results(self, plans: Mapping[str, Plan], paces: Mapping[str, Pace]) -> "Snapshot":
        """Both are made from a snapshot. Nothing that it has worked out depends on them, so that is kept."""
        whole = copy(self)
        vars(whole).update(plans=plans, paces=paces)
        return whole

    def queues_of(self, trigger: Trigger) -> frozenset[str]:
        pool = self.pools.get(trigger.pool or "", Pool())
        if not (trigger.queue or pool.queues):
            raise UnknowableError(
                f"no pod of the pool {trigger.pool!r} has been seen ready, so its queues are unknown: "
                "start one, or name them in `queue`"
            )
        return frozenset(trigger.queue or pool.queues)

    def demand(self, queues: frozenset[str]) -> Demand:
        if queues not in self._demands:
            if not queues <= self.queues.keys():
                raise NotReadError("this trigger's queues have not been read yet")
            self._demands[queues] = self._sum_up(queues)
        return self._demands[queues]

    def workers_of(self, queues: frozenset[str]) -> list[Worker]:
        if len(queues) == 1:
            return self._serving[min(queues)]
        return list({each.key: each for queue in sorted(queues) for each in self._serving[queue]}.values())

    def pods_of(self, pool: str) -> list[SeenPod]:
        """Those that are still heard from."""
        return self._members[pool]

    def pools_serving(self, queues: Collection[str]) -> set[str]:
        return {pool for queue in queues for pool in self._pools_by_queue[queue]}

    def triggers_on(self, queue: str) -> Sequence[Trigger]:
        return self._triggers_by_queue.get(queue, ())

    def foremost_queues(self, count: int) -> list[str]:
        """Those that triggers are on come first."""
        return sorted(self.queues, key=lambda name: (not self.triggers_on(name), name))[:count]

    @cached_property
    def _pools_by_queue(self) -> Mapping[str, list[str]]:
        pools = defaultdict(list)
        for name, pool in self.pools.items():
            for queue in pool.queues:
                pools[queue].append(name)
        return pools

    @cached_property
    def _triggers_by_queue(self) -> Mapping[str, list[Trigger]]:
        registered = defaultdict(list)
        for each in self.registrations:
            for queue in each.trigger.queue or self.pools.get(each.trigger.pool or "", Pool()).queues:
                registered[queue].append(each)
        return {queue: [each.trigger for each in deciding(found)] for queue, found in registered.items()}

    @cached_property
    def _members(self) -> Mapping[str, list[SeenPod]]:
        members = defaultdict(list)
        for pod in self.pods:
            if not pod.is_stale(self.now) and pod.heartbeat.state is not State.STOPPED:
                members[pod.heartbeat.pool].append(pod)
        return members

    @cached_property
    def _serving(self) -> Mapping[str, list[Worker]]:
        return by_queue(self.workers)

    def _sum_up(self, queues: frozenset[str]) -> Demand:
        tasks = sum((self.queues[queue].tasks for queue in queues), Tasks())
        workers = [each for each in self.workers_of(queues) if each.state is not State.DRAINING]
        ready = [each for each in workers if each.state is State.READY]
        counts = [_running_on(each, tasks) for each in ready]
        slots = sum(each.slots for each in ready)
        by_broker = all(self.queues[queue].flow.by_broker for queue in queues)
        return Demand(
            tasks=tasks,
            workers=workers,
            slots=slots,
            running=total(counts),
            publish_rate=total([self.queues[queue].flow.publish_rate for queue in queues]),
            deliver_rate=total([self.queues[queue].flow.deliver_rate for queue in queues]),
            rates_estimated=not by_broker
            and any(each.tallies is None and not each.queues <= queues for each in workers),
            rates_by_broker=by_broker,
            needs_holder=any(self.queues[queue].needs_holder for queue in queues),
            took_at=max((each.took_at for each in workers if each.took_at), default=None),
            has_estimates=any(self.queues[queue].estimated for queue in queues),
            doubt=self._doubt(queues, slots),
        )

    def _doubt(self, queues: frozenset[str], slots: int) -> str | None:
        if self.warming_up:
            return "the aggregator has only just started reading, and has not heard every worker yet"
        lost = sum(each.slots for each in self.vanished if each.queues & queues)
        if would_mislead(missing=lost, slots=slots):
            return (
                "many of its workers have just vanished without a goodbye, or lost the broker: "
                "are their sidecars running?"
            )
        if self._may_be_on_newer_pods(queues, slots):
            return "many of its pods may have a newer sidecar than we can read: upgrade the aggregator"
        return next(filter(None, (self.queues[queue].doubt for queue in sorted(queues))), None)

    def _may_be_on_newer_pods(self, queues: frozenset[str], slots: int) -> bool:
        """Those whose workers Celery's heartbeats show are counted all the same."""
        if not self.newer_pods:
            return False
        pools = [(self.pools.get(name, Pool()), pods) for name, pods in self.newer_pods.items()]
        newer = sum((pool.slots_per_pod or 1) * pods for pool, pods in pools if queues & set(pool.queues))
        unheard = newer - sum(worker.slots for worker in self.workers_of(queues) if not worker.pod)
        unplaced = sum(pods for pool, pods in pools if not pool.queues) - sum(
            not each.pod for each in self.workers
        )
        return would_mislead(missing=unheard, slots=slots) or (unplaced > 0 and not slots)


def _running_on(worker: Worker, tasks: Tasks) -> int | None:
    if worker.running is not None:
        return worker.running
    if worker.reading.ack.value is Ack.LATE:
        return 0  # Its running tasks are held ones, and were counted as reserved.
    return worker.slots if tasks.waiting else None
