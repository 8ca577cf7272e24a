"""What a snapshot tells the planner of one trigger."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from aggregator.model.errors import NotReadError, UnknowableError
from aggregator.model.history import RecentWaits
from aggregator.model.moments import Moments
from aggregator.model.pod import Pool, median_slots
from aggregator.model.queue import Demand
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import Mode, Trigger
from aggregator.model.worker import REPORT_LAG_SECONDS, Group, Setup
from aggregator.planner.inputs import Capacity, Goal, Observation, QueueObservation
from aggregator.planner.learner import ASSUMED_TASK_SECONDS
from aggregator.planner.planner import WHOLE_TRIGGER, Planner
from aggregator.planner.sharing import planned_as, weights_of
from aggregator.queues.arrivals import ArrivalCounter
from aggregator.scaling.sizing import pods_in
from heartbeat.models import State

_NO_POOL = Pool()


@dataclass(slots=True)
class Counters:
    """The running totals at a trigger's last observation, which the next one subtracts from its own."""

    arrivals: dict[str, ArrivalCounter] = field(default_factory=dict)
    waits: Mapping[str, RecentWaits] = field(default_factory=dict)


def observe(
    snapshot: Snapshot, trigger: Trigger, goal: Goal, planner: Planner, counters: Counters
) -> Observation | None:
    """What a snapshot shows of one trigger's queues, and of the others that their workers serve.

    None if it is in doubt, and would mislead the planner.
    """
    try:
        queues = snapshot.coverage.queues_of(trigger)
        demand = snapshot.demand(queues)
    except (UnknowableError, NotReadError):
        return None
    plan = planner.plan
    task_seconds = goal.task_seconds or (
        plan and "task_seconds" not in plan.assumed and plan.estimates.task_seconds
    )
    if demand.doubt or demand.running is None or (demand.uncounted and not task_seconds):
        return None
    seconds = min(snapshot.now - plan.at, REPORT_LAG_SECONDS) if plan else 0
    follows_gap = not counters.arrivals
    look = _Look(snapshot, demand, counters.waits, task_seconds or ASSUMED_TASK_SECONDS, seconds)
    parts = _parts(snapshot, trigger, queues, demand)
    counters.arrivals = {name: counters.arrivals.get(name) or ArrivalCounter() for name in parts}
    counters.waits = snapshot.recent_waits
    planned = {name for names, _ in parts.values() for name in names}
    return Observation(
        snapshot.now,
        {name: look.at(*part, counters.arrivals[name]) for name, part in parts.items()},
        _capacity(snapshot, trigger, queues, demand, planner.slots_per_pod, planned),
        needs_a_worker=bool(demand.tasks.expired or demand.tasks.imminent),
        follows_gap=follows_gap,
    )


def _parts(
    snapshot: Snapshot, trigger: Trigger, queues: frozenset[str], demand: Demand
) -> dict[str, tuple[Sequence[str], float]]:
    """By the name that the planner knows them under: some queues, and their target."""
    ours = (each.setup for each in demand.groups if trigger.pool in (None, each.setup.pool))
    others = set[str]().union(*(each.queues for each in ours)) - queues
    targets = {name: trigger.target_of(name) or math.inf for name in sorted(queues)}
    if trigger.arrival_rate is not None or not queues:  # That rate is the whole trigger's.
        return {
            WHOLE_TRIGGER: (list(targets), min(targets.values(), default=trigger.target_of("") or math.inf))
        }
    return planned_as(targets | dict.fromkeys(sorted(others & snapshot.queues.keys()), math.inf))


class _Look(NamedTuple):
    """What the observations of one trigger's queues have in common."""

    snapshot: Snapshot
    whole: Demand
    """The trigger's own queues together."""
    waits_before: Mapping[str, RecentWaits]
    task_seconds: float
    seconds: float

    def at(self, names: Sequence[str], target: float, arrivals: ArrivalCounter) -> QueueObservation:
        """Observe some queues as one. An unserved queue's backlog says nothing of the others'."""
        names = [name for name in names if name not in self.whole.unserved] or names
        snapshot, demand = self.snapshot, self.snapshot.demand(frozenset(names))
        queues = [snapshot.queues[name] for name in names]
        tasks = demand.tasks
        scheduled = demand.scheduled_work
        ours = [each for each in self.whole.groups if not each.setup.queues.isdisjoint(names)]
        started, lag_seconds = demand.flow.started, demand.flow.lag_seconds
        if uncounted := demand.uncounted:
            busy = sum(
                each.busy * len(each.setup.queues.intersection(names)) / len(each.setup.queues)
                for each in uncounted
            )
            started = started + busy * self.seconds / self.task_seconds
            lag_seconds = max(lag_seconds, 2 * self.task_seconds)
        # A task that no new pod can get is counted only as it starts, so that no pod is ordered for it.
        stock = tasks.due - scheduled.unmovable
        arrived = arrivals.update(snapshot.now, stock=stock, started=started, lag_seconds=lag_seconds)
        is_unserved = tasks.waiting >= 1 and self.whole.unserved.issuperset(names)
        is_throttled = is_unserved or demand.throttled > tasks.waiting / 2
        draining = sum(each.running_draining for each in queues)
        # Of a queue that is not the trigger's, only so much falls to these workers.
        share = (
            1
            if target < math.inf
            else sum(each.slots for each in ours) / (sum(each.slots for each in demand.groups) or 1)
        )
        running = sum(each.running for each in queues) + draining
        judged, late = self._judge(names, target) if not is_throttled and scheduled.unmovable < 1 else (0, 0)
        recent = (snapshot.recent_waits[name].moments for name in names if name in snapshot.recent_waits)
        return QueueObservation(
            arrived=share * (min(arrived, started) if is_throttled else arrived),
            started=share * started,
            running=share * running + sum(self._between_tasks(each, names) for each in ours),
            running_draining=share * draining,
            queued=share * tasks.queued,
            reserved=share * tasks.reserved,
            imminent=scheduled.movable_unknown,
            imminent_seconds=scheduled.movable_seconds,
            queued_mix=queues[0].mix if len(queues) == 1 else (),
            oldest_seconds=max((each.oldest_wait_seconds or 0 for each in queues), default=0),
            judged=judged,
            late=late,
            variability=Moments(*map(sum, zip(*recent, strict=True))).variability,
            wait_seconds=target,
            weight=max((_weight(each.setup, names) for each in ours), default=None),
            is_throttled=is_throttled,
            has_doubtful_durations=all(each.has_doubtful_durations for each in queues),
            lag_seconds=max((each.count_lag_seconds for each in queues), default=0),
        )

    def _between_tasks(self, group: Group, names: Sequence[str]) -> float:
        """These queues' share of the slots that only look free, since they are taking queued work."""
        if group.is_full or not group.setup.is_ready:
            return 0
        queues = ((name, self.snapshot.queues.get(name)) for name in group.setup.queues)
        lately = self.snapshot.now - group.setup.lag_seconds
        queued = ((name, each) for name, each in queues if each and each.tasks.queued >= 1)
        takers = {name for name, each in queued if not each.is_throttled and each.started_at >= lately}
        return (group.slots - (group.running or 0)) * len(takers.intersection(names)) / (len(takers) or 1)

    def _judge(self, names: Sequence[str], target: float) -> tuple[float, float]:
        """The tasks whose waits have been measured since the last observation, and the late ones."""
        # A queue's tasks are judged by its shortest target, which says nothing of a longer one.
        pairs = [
            (self.snapshot.recent_waits.get(name), self.waits_before.get(name))
            for name in names
            if self.snapshot.coverage.target_wait(name) == target
        ]
        changed = [(new, old) for new, old in pairs if new and old and new is not old]
        judged = sum(max(0, sum(new.waits.counts) - sum(old.waits.counts)) for new, old in changed)
        return judged, sum(max(0, new.late - old.late) for new, old in changed)


def _weight(setup: Setup, names: Sequence[str]) -> float:
    weights = weights_of(setup.reading.queue_order.value or ())
    return max(weights.get(name, 1) for name in names)


def _capacity(
    snapshot: Snapshot,
    trigger: Trigger,
    queues: frozenset[str],
    demand: Demand,
    slots_before: int | None,
    planned: set[str],
) -> Capacity:
    fleet = snapshot.fleet
    names = [trigger.pool] if trigger.pool else sorted(snapshot.coverage.pools_serving(queues))
    # Pools that have been renamed or retired are still remembered.
    latest = max(
        filter(None, map(snapshot.pools.get, names)), key=lambda pool: pool.seen_at, default=_NO_POOL
    )
    ready = {
        shape: (sum([each.slots for each in setups]), pods)
        for shape, pods in fleet.shapes_serving(queues).items()
        if (not trigger.pool or shape.pool == trigger.pool)
        and (
            setups := [each for each in shape.setups if each.is_ready and not queues.isdisjoint(each.queues)]
        )
    }
    others = [each for each in fleet.shapes_of(names) if each[0] not in ready]
    peers = _peers(snapshot, trigger, queues)
    by_queue = {name: len(_peers(snapshot, trigger, [name])) for name in queues} if peers else {}
    shared = {name for name, count in by_queue.items() if count}
    setups = [each.setup for each in demand.groups if each.setup.is_ready]
    ours = [each for each in setups if not trigger.pool or each.pool == trigger.pool]
    shared.update(*(each.queues for each in setups if trigger.pool and each.pool != trigger.pool))
    outside = [
        (each.setup.pool in peers, each.slots - _busy_elsewhere(snapshot, each, planned))
        for each in demand.groups
        if each.setup.is_ready and trigger.pool not in (None, each.setup.pool)
    ]
    return Capacity(
        ready_pods=sum([pods for _, pods in ready.values()]),
        starting_pods=sum(
            [pods for shape, pods in others if shape.state is State.STARTING and not shape.has_failed]
        ),
        failed_pods=sum([pods for shape, pods in others if shape.has_failed]),
        slots_per_pod=median_slots(ready.values()) if ready else slots_before or latest.slots_per_pod,
        prefetching=any(each.prefetches for each in ours) if ours else None,
        start_seconds=latest.start_seconds,
        fixed_slots=sum([slots for is_peer, slots in outside if not is_peer]),
        peers=len(peers),
        peer_slots=sum([slots for is_peer, slots in outside if is_peer]),
        most_pods=known.most * (not known.is_paused)
        if (known := snapshot.scaled_object_of(trigger))
        else None,
        peers_by_queue={name: count for name, count in by_queue.items() if count < len(peers)},
        unshared=queues - shared if shared else frozenset(),
    )


def _busy_elsewhere(snapshot: Snapshot, group: Group, planned: set[str]) -> int:
    """The slots that a group of another pool's workers spends on queues which are not planned for here."""
    busy = sum(
        snapshot.queues[name].running / (snapshot.demand(frozenset([name])).slots or 1)
        for name in (group.setup.queues - planned) & snapshot.queues.keys()
    )
    return round(group.slots * min(1, busy))


def _peers(snapshot: Snapshot, trigger: Trigger, queues: Iterable[str]) -> set[str]:
    """The other pools that are scaled to a wait target on these queues, and can be counted on for a share.

    A pool is left out if it is known not to consume the queue. So is a pool with no pod, which may have been
    deleted, unless this trigger's pool has none either.
    """
    scaled = (
        (each.pool, queue)
        for queue in queues
        for each in snapshot.coverage.triggers_on(queue)
        if each.mode is Mode.TARGET_WAIT and trigger.pool and each.pool and each.pool != trigger.pool
    )
    return {
        pool
        for pool, queue in scaled
        if queue in (snapshot.pools.get(pool, _NO_POOL).queues or [queue])
        and (pods_in([pool], snapshot) or not pods_in([trigger.pool or ""], snapshot))
    }
