"""The fleet and the broker at one moment. Every answer is a pure function of one snapshot."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields
from functools import cached_property, reduce
from operator import add
from types import MappingProxyType

from aggregator.model.account import Account
from aggregator.model.errors import NotReadError, UnknowableError
from aggregator.model.fleet import Fleet, Vanished, would_mislead
from aggregator.model.grouping import grouped
from aggregator.model.history import MeasuredWait, RecentWaits
from aggregator.model.ordering import OrderingReport
from aggregator.model.pod import Pool
from aggregator.model.queue import Demand, Durations, Queue, Tasks
from aggregator.model.scaled_object import ScaledObject
from aggregator.model.trigger import WATCH, Registration, Trigger, deciding
from aggregator.model.worker import Group, Setup
from aggregator.planner.planner import Plan
from heartbeat.kinds import CELERY, Terms
from heartbeat.models import State
from heartbeat.readings import Ack, total

_FRESH_WAIT_SECONDS = 30.0
"""An older measured wait is not shown. This allows for a change of lease holder, and its warm-up."""


@dataclass(frozen=True)
class Snapshot:
    """All that is known at one moment. Any thread may read it: only each pod's `detail` can change."""

    now: float
    queues: Mapping[str, Queue]
    fleet: Fleet = field(default_factory=Fleet)
    pools: Mapping[str, Pool] = field(default_factory=dict)
    registrations: Sequence[Registration] = ()
    scaled_objects: Mapping[str, ScaledObject] = field(default_factory=dict)
    """By NAMESPACE/NAME, where they may be read."""
    vanished: Sequence[Vanished] = ()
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
    orderings: Mapping[str, OrderingReport] = field(default_factory=dict)
    recent_waits: Mapping[str, RecentWaits] = field(default_factory=dict)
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

    def with_plans(self, plans: Mapping[str, Plan]) -> "Snapshot":
        """A copy with the plans that were made from it. The copy shares this snapshot's indexes."""
        whole = copy(self)
        vars(whole)["plans"] = MappingProxyType(dict(plans))
        return whole

    def queues_of(self, trigger: Trigger) -> frozenset[str]:
        """A trigger's queues: those that it names, or else its pool's. Raises UnknowableError.

        A queue that only other pools consume is left out, unless the trigger would then have none.
        """
        if not (queues := self._known_queues_of(trigger)):
            raise UnknowableError(
                f"no pod of the pool {trigger.pool!r} has been seen ready, so its queues are unknown: "
                "start one, or name them in `queue`"
            )
        return queues

    def left_to_others(self, trigger: Trigger) -> frozenset[str]:
        """The queues of a trigger with a wait target that other pools consume, and its own pool does not.

        A pool at zero may have been given a queue since its last pod ran, so any named in full is kept.
        """
        pool = self.pools.get(trigger.pool or "")
        if not (trigger.goal and pool and (others := self.expand(trigger.queue).difference(pool.queues))):
            return frozenset()
        setups = [each for shape, _ in self.fleet.shapes_of([trigger.pool or ""]) for each in shape.setups]
        if ready := [each for each in setups if each.is_ready]:
            left = _unserved(others, ready)
        else:
            left = others.difference(trigger.queue) if pool.queues else frozenset()
        return left.difference(*(each.queues for each in setups)) & self._queues_in_use

    def expand(self, names: Iterable[str]) -> frozenset[str]:
        """These queues, with each pattern replaced by the queues that it matches."""
        if not self.patterns:
            return frozenset(names)
        return frozenset(queue for name in names for queue in self.patterns.get(name, (name,)))

    def demand(self, queues: frozenset[str]) -> Demand:
        """These queues taken together. Raises NotReadError if one has not been sampled yet."""
        if queues not in self._demands:
            if not queues <= self.queues.keys():
                raise NotReadError("this trigger's queues have not been read yet")
            self._demands[queues] = self._sum_up(queues)
        return self._demands[queues]

    def pools_serving(self, queues: Collection[str]) -> set[str]:
        """The pools that are known to consume any of these queues."""
        return {pool for queue in queues for pool in self._pools_by_queue.get(queue, ())}

    def triggers_on(self, queue: str) -> Sequence[Trigger]:
        """The triggers that decide a queue's size."""
        return self._triggers_by_queue.get(queue, ())

    def target_wait(self, queue: str) -> float | None:
        """The shortest wait target that a queue's triggers give it."""
        return min(filter(None, (each.target_of(queue) for each in self.triggers_on(queue))), default=None)

    def measured_wait(self, name: str) -> MeasuredWait | None:
        """A queue's recent waits. While it starts nothing, they are at least as long as it has stalled."""
        recent = self.recent_waits.get(name)
        stalled = round(self.queues[name].stalled_seconds, 3)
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

    def scaled_object_of(self, trigger: Trigger) -> ScaledObject | None:
        """The ScaledObject that has a trigger, if it may be read."""
        return (
            self.scaled_objects.get(asked.scaled_object) if (asked := self.registration_of(trigger)) else None
        )

    def registration_of(self, trigger: Trigger) -> Registration | None:
        """Who has last asked about a trigger, and when."""
        return self._registrations_by_trigger.get(trigger.id)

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
        return bool(self.fleet.shapes_of([name])) or self.is_scaled(name)

    @cached_property
    def current_registrations(self) -> Sequence[Registration]:
        """The registrations, without those of triggers that have since been edited.

        A trigger counts as edited if its ScaledObject has a newer one with the same mode and pool, on any of
        the same queues, and KEDA has not asked about the older one since.
        """

        def subjects(asked: Registration) -> list[object]:
            about = asked.scaled_object, asked.trigger.mode, asked.trigger.pool
            return [(about, queue) for queue in self._known_queues_of(asked.trigger) or [""]]

        by_time = sorted(self.registrations, key=lambda each: each.first_asked_at)
        edited_at = {subject: each.first_asked_at for each in by_time for subject in subjects(each)}
        return tuple(
            each
            for each in self.registrations
            if each.scaled_object == WATCH or each.asked_at >= max(map(edited_at.__getitem__, subjects(each)))
        )

    def _known_queues_of(self, trigger: Trigger) -> frozenset[str]:
        if not trigger.queue:
            return self.expand(pool.queues if (pool := self.pools.get(trigger.pool or "")) else ())
        named = self.expand(trigger.queue)
        return named - self.left_to_others(trigger) or named

    @cached_property
    def _registrations_by_trigger(self) -> Mapping[str, Registration]:
        by_time = sorted(self.registrations, key=lambda each: each.asked_at)
        return MappingProxyType({each.trigger.id: each for each in by_time})

    @cached_property
    def _pools_by_queue(self) -> Mapping[str, Sequence[str]]:
        return grouped((queue, name) for name, pool in self.pools.items() for queue in pool.queues)

    @cached_property
    def _queues_in_use(self) -> frozenset[str]:
        """The queues of the pools that have a pod, or that a trigger may give one."""
        triggers = [each.trigger for each in self.registrations]
        scaled = {each.pool for each in triggers}
        named = self.expand(queue for each in triggers if not each.pool for queue in each.queue)
        return frozenset(
            queue
            for name, pool in self.pools.items()
            for queue in pool.queues
            if name in scaled or queue in named or self.fleet.shapes_of([name])
        )

    @cached_property
    def _triggers_by_queue(self) -> Mapping[str, Sequence[Trigger]]:
        registered = grouped(
            (queue, each)
            for each in self.current_registrations
            for queue in self._known_queues_of(each.trigger)
        )
        return grouped(
            (queue, each.trigger) for queue, found in registered.items() for each in deciding(found)
        )

    def _sum_up(self, names: frozenset[str]) -> Demand:
        queues = [self.queues[name] for name in names] or [Queue(Tasks(), known=False)]
        tasks = reduce(add, [each.tasks for each in queues])
        groups = tuple(
            [each for each in self.fleet.groups_of(names) if each.setup.state is not State.DRAINING]
        )
        ready = [each for each in groups if each.setup.is_ready]
        slots = sum([each.slots for each in ready])
        unserved = _unserved(names, [each.setup for each in groups]) - self._queues_in_use
        held_back = [name for name in names if name in unserved or self.queues[name].is_throttled]
        return Demand(
            tasks,
            groups,
            slots,
            running=total([_running_on(each, tasks) for each in ready]),
            flow=reduce(add, [each.flow for each in queues]),
            needs_holder=any(each.needs_holder for each in queues),
            has_estimates=any(each.estimated for each in queues),
            started_at=max([each.started_at for each in queues]),
            doubt=self._doubt(names, slots),
            scheduled_work=reduce(add, [each.scheduled_work for each in queues]),
            throttled=sum([self.queues[name].tasks.waiting for name in held_back]),
            unserved=unserved,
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
        unheard = newer - sum(
            each.slots for each in self.fleet.groups_of(queues) if not each.setup.has_sidecar
        )
        bare = sum(each.size for each in self.fleet.groups if not each.setup.has_sidecar)
        unplaced = sum(pods for pool, pods in pools if not pool.queues) - bare
        return would_mislead(missing=unheard, slots=slots) or (unplaced > 0 and not slots)


def _unserved(names: frozenset[str], setups: Sequence[Setup]) -> frozenset[str]:
    """Those of some queues that these workers are seen not to consume."""
    if not any(each.is_ready for each in setups) or not all(each.reading.queues.observed for each in setups):
        return frozenset()
    return names.difference(*(each.queues for each in setups))


def _running_on(group: Group, tasks: Tasks) -> int | None:
    if group.running is not None:
        return group.running
    if group.setup.reading.ack.value is Ack.LATE:
        return 0  # Its running tasks are held ones, and were counted as reserved.
    return group.slots if tasks.waiting else None
