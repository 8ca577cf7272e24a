"""The fleet and the broker at one moment. Every answer is a pure function of one snapshot."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields
from functools import cached_property
from types import MappingProxyType

from aggregator.model.account import Account, Success
from aggregator.model.errors import NotReadError, UnknowableError
from aggregator.model.grouping import grouped
from aggregator.model.history import MeasuredWait, RecentWaits
from aggregator.model.ordering import OrderingReport
from aggregator.model.pod import Pool, SeenPod, Stranger
from aggregator.model.queue import Demand, Durations, Outlook, Queue, Tasks, Throughput
from aggregator.model.trigger import Registration, Trigger, deciding
from aggregator.model.worker import OwnHeartbeat, Vanished, Worker, by_queue, would_mislead
from aggregator.planner.planner import Plan
from heartbeat.kinds import CELERY, Terms
from heartbeat.models import State
from heartbeat.readings import Ack, total

_FRESH_WAIT_SECONDS = 30.0
"""An older measured wait is not shown. This allows for a change of lease holder, and its warm-up."""


@dataclass(frozen=True)
class Snapshot:
    """All that is known at one moment. It is frozen all the way down, so any thread may read it."""

    now: float
    queues: Mapping[str, Queue]
    workers: Sequence[Worker] = ()
    pods: Sequence[SeenPod] = ()
    pools: Mapping[str, Pool] = field(default_factory=dict)
    registrations: Sequence[Registration] = ()
    vanished: Sequence[Vanished] = ()
    strangers: Sequence[Stranger] = ()
    has_schedule: bool = False
    """Whether the broker holds periodic tasks that any pool's workers may be the ones to send."""
    newer_pods: Mapping[str, int] = field(default_factory=dict)
    """By pool: the ready pods whose heartbeats are of a later version."""
    warming_up: bool = False
    plans: Mapping[str, Plan] = field(default_factory=dict)
    listening_since: float = math.inf
    """When the last gap in our reading ended. Silence from before then means nothing."""
    failed_at: float = -math.inf
    """When this replica last failed to read. Sidecars may have been unable to write as well."""
    hears_workers: bool = True
    """False while the workers' own heartbeats cannot be listened to, and only the sidecars are heard."""
    parked: int | None = 0
    account: Account | None = field(default_factory=Account)
    heard_successes: Sequence[Success] = ()
    """The latest that are known from task events, and not from a tap."""
    orderings: Mapping[str, OrderingReport] = field(default_factory=dict)
    throughputs: Mapping[str, Throughput] = field(default_factory=dict)
    recent_waits: Mapping[str, RecentWaits] = field(default_factory=dict)
    heard_running: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """By queue and name: the running tasks that are known from task events, and not from a tap."""
    heard_oldest: Mapping[tuple[str, str], float] = field(default_factory=dict)
    """Likewise, how long the oldest of those has run."""
    durations: Mapping[tuple[str, str], Durations] = field(default_factory=dict)
    """By queue and name."""
    patterns: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """The queues that each pattern in a trigger matches, if it matches any."""
    kind: Terms = CELERY
    has_unreadable_events: bool = False
    """Whether workers send their heartbeats in another form than JSON."""
    failed_reads: Sequence[str] = ()
    """Why each part that scaling can do without is missing."""
    _demands: dict[frozenset[str], Demand] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(self) if each.init):
            if isinstance(part := getattr(self, name), dict | list):
                vars(self)[name] = MappingProxyType(dict(part)) if isinstance(part, dict) else tuple(part)

    def with_results(self, plans: Mapping[str, Plan], throughputs: Mapping[str, Throughput]) -> "Snapshot":
        """A copy with the plans and throughputs that were made from it.

        The copy shares this one's indexes, which take a while to build and depend on neither.
        """
        whole = copy(self)
        vars(whole).update(plans=plans, throughputs=throughputs)
        whole.__post_init__()
        return whole

    def queues_of(self, trigger: Trigger) -> frozenset[str]:
        """A trigger's queues: those that it names, or else its pool's. Raises UnknowableError."""
        pool = self.pools.get(trigger.pool or "", Pool())
        if not (trigger.queue or pool.queues):
            raise UnknowableError(
                f"no pod of the pool {trigger.pool!r} has been seen ready, so its queues are unknown: "
                "start one, or name them in `queue`"
            )
        return self.expand(trigger.queue or pool.queues)

    def expand(self, names: Iterable[str]) -> frozenset[str]:
        """These queues, with each pattern replaced by the queues that it matches."""
        return frozenset(queue for name in names for queue in self.patterns.get(name, (name,)))

    def demand(self, queues: frozenset[str]) -> Demand:
        """These queues taken together. Raises NotReadError if one has not been sampled yet."""
        if queues not in self._demands:
            if not queues <= self.queues.keys():
                raise NotReadError("this trigger's queues have not been read yet")
            self._demands[queues] = self._sum_up(queues)
        return self._demands[queues]

    def workers_of(self, queues: frozenset[str]) -> Sequence[Worker]:
        """The workers of any of these queues, each once."""
        if len(queues) == 1:
            return self._serving.get(min(queues), ())
        serving = (self._serving.get(queue, ()) for queue in sorted(queues))
        return tuple({each.key: each for workers in serving for each in workers}.values())

    def pods_of(self, pool: str) -> Sequence[SeenPod]:
        """A pool's pods that are still heard from, and have not stopped."""
        return self._members.get(pool, ())

    def pools_serving(self, queues: Collection[str]) -> set[str]:
        """The pools that are known to consume any of these queues."""
        return {pool for queue in queues for pool in self._pools_by_queue.get(queue, ())}

    def triggers_on(self, queue: str) -> Sequence[Trigger]:
        """The triggers that decide a queue's size."""
        return self._triggers_by_queue.get(queue, ())

    def target_wait(self, queue: str) -> float | None:
        """The shortest wait target of a queue's triggers."""
        return min(filter(None, (each.target_wait_seconds for each in self.triggers_on(queue))), default=None)

    def measured_wait(self, name: str) -> MeasuredWait | None:
        """A queue's recent waits. While it starts nothing, they are at least as long as it has stalled."""
        recent, stalled = self.recent_waits.get(name), round(self.queues[name].stalled_seconds, 3)
        wait = recent.measured if recent and abs(self.now - recent.at) < _FRESH_WAIT_SECONDS else None
        if wait and stalled > wait.p95:
            return wait._replace(p95=stalled, p99=max(wait.p99, stalled), estimated=True)
        return wait

    def foremost_queues(self, count: int) -> list[str]:
        """At most this many queues' names. Those that have triggers come first."""
        return sorted(self.queues, key=lambda name: (not self.triggers_on(name), name))[:count]

    def pools_of(self, trigger: Trigger) -> set[str]:
        """The pool that a trigger names, or else those that serve its queues."""
        return {trigger.pool} if trigger.pool else self.pools_serving(self.expand(trigger.queue))

    def runs_beat(self, trigger: Trigger) -> bool:
        """Whether the pods that a trigger scales send the periodic schedule, as only one should."""
        names = self.pools_of(trigger)
        return bool(names) and all(name in self.pools and self.pools[name].runs_beat for name in names)

    def is_scaled(self, name: str) -> bool:
        """Whether a pool has a trigger."""
        triggers = (each for queue in self.pools[name].queues for each in self.triggers_on(queue))
        return any(each.pool in (None, name) for each in triggers)

    def is_in_use(self, name: str) -> bool:
        """Whether a pool has a pod or a trigger. One with neither may have been deleted."""
        return bool(self.pods_of(name)) or self.is_scaled(name)

    @cached_property
    def bare_hosts(self) -> frozenset[str]:
        """The host names of the workers that have no sidecar."""
        return frozenset(each.name.rpartition("@")[2] for each in self.workers if not each.pod)

    @cached_property
    def _pools_by_queue(self) -> Mapping[str, Sequence[str]]:
        return grouped((queue, name) for name, pool in self.pools.items() for queue in pool.queues)

    @cached_property
    def _triggers_by_queue(self) -> Mapping[str, Sequence[Trigger]]:
        registered = grouped(
            (queue, each)
            for each in self.registrations
            for queue in self.expand(
                each.trigger.queue or self.pools.get(each.trigger.pool or "", Pool()).queues
            )
        )
        return grouped(
            (queue, each.trigger) for queue, found in registered.items() for each in deciding(found)
        )

    @cached_property
    def _members(self) -> Mapping[str, Sequence[SeenPod]]:
        present = (pod for pod in self.pods if pod.heartbeat.state is not State.STOPPED)
        return grouped((pod.heartbeat.pool, pod) for pod in present if not pod.is_stale(self.now))

    @cached_property
    def _serving(self) -> Mapping[str, Sequence[Worker]]:
        return by_queue(self.workers)

    def _sum_up(self, queues: frozenset[str]) -> Demand:
        tasks = sum((self.queues[queue].tasks for queue in queues), Tasks())
        workers = tuple(each for each in self.workers_of(queues) if each.state is not State.DRAINING)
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
            outlook=sum((self.queues[queue].outlook for queue in queues), Outlook()),
            throttled=sum(
                self.queues[each].tasks.waiting for each in queues if self.queues[each].is_throttled
            ),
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
        """Whether many of the queues' slots may be in pods that we can neither read nor hear."""
        if not self.newer_pods:
            return False
        pools = [(self.pools.get(name, Pool()), pods) for name, pods in self.newer_pods.items()]
        newer = sum((pool.slots_per_pod or 1) * pods for pool, pods in pools if queues & set(pool.queues))
        unheard = newer - sum(worker.slots for worker in self.workers_of(queues) if not worker.pod)
        unplaced = sum(pods for pool, pods in pools if not pool.queues) - sum(
            not each.pod for each in self.workers
        )
        return would_mislead(missing=unheard, slots=slots) or (unplaced > 0 and not slots)

    @cached_property
    def pods_by_id(self) -> Mapping[str, SeenPod]:
        """The pods, silent ones too."""
        return MappingProxyType({pod.id: pod for pod in self.pods})

    @cached_property
    def own_heartbeats(self) -> Mapping[tuple[str, int], Sequence[OwnHeartbeat]]:
        """What the workers last said by themselves, by node name and pid."""
        heard = (worker.likely_heartbeat for worker in self.workers)
        return grouped(((each.node, each.pid), each) for each in heard if each)

    @cached_property
    def workers_by_pod(self) -> Mapping[str, Sequence[Worker]]:
        """The workers, by their `place`."""
        return grouped((worker.place, worker) for worker in self.workers)


def _running_on(worker: Worker, tasks: Tasks) -> int | None:
    if worker.running is not None:
        return worker.running
    if worker.reading.ack.value is Ack.LATE:
        return 0  # Its running tasks are held ones, and were counted as reserved.
    return worker.slots if tasks.waiting else None
