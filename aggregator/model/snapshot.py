"""The fleet and the broker at one moment. Every answer is a pure function of one snapshot."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields
from functools import cached_property, reduce
from operator import add
from types import MappingProxyType

from aggregator.model.account import Account
from aggregator.model.coverage import Coverage
from aggregator.model.errors import NotReadError
from aggregator.model.fleet import Fleet, Vanished, would_mislead
from aggregator.model.history import MeasuredWait, RecentWaits
from aggregator.model.ordering import OrderingReport
from aggregator.model.pod import Pool
from aggregator.model.queue import Demand, Durations, Queue, Tasks
from aggregator.model.scaled_object import ScaledObject
from aggregator.model.trigger import Registration, Trigger
from aggregator.model.worker import Group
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

    @cached_property
    def coverage(self) -> Coverage:
        """Which triggers, pools and queues go together."""
        return Coverage(self.fleet, self.pools, self.registrations, self.patterns, self.queues.keys())

    def demand(self, queues: frozenset[str]) -> Demand:
        """These queues taken together. Raises NotReadError if one has not been sampled yet."""
        if queues not in self._demands:
            if not queues <= self.queues.keys():
                raise NotReadError("this trigger's queues have not been read yet")
            self._demands[queues] = self._sum_up(queues)
        return self._demands[queues]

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
        return sorted(self.queues, key=lambda name: (not self.coverage.triggers_on(name), name))[:count]

    def scaled_object_of(self, trigger: Trigger) -> ScaledObject | None:
        """The ScaledObject that has a trigger, if it may be read."""
        asked = self.coverage.registration_of(trigger)
        return self.scaled_objects.get(asked.scaled_object) if asked else None

    def runs_beat(self, trigger: Trigger) -> bool:
        """Whether the pods that a trigger scales send the periodic schedule, as only one should."""
        names = self.coverage.pools_of(trigger)
        return bool(names) and all(name in self.pools and self.pools[name].runs_beat for name in names)

    def _sum_up(self, names: frozenset[str]) -> Demand:
        queues = [self.queues[name] for name in names] or [Queue(Tasks(), known=False)]
        tasks = reduce(add, [each.tasks for each in queues])
        groups = tuple(
            [each for each in self.fleet.groups_of(names) if each.setup.state is not State.DRAINING]
        )
        ready = [each for each in groups if each.setup.is_ready]
        slots = sum([each.slots for each in ready])
        unserved = self.coverage.unserved(names, [each.setup for each in groups])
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


def _running_on(group: Group, tasks: Tasks) -> int | None:
    if group.running is not None:
        return group.running
    if group.setup.reading.ack.value is Ack.LATE:
        return 0  # Its running tasks are held ones, and were counted as reserved.
    return group.slots if tasks.waiting else None
