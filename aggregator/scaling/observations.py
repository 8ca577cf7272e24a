"""What a snapshot tells the planner of one trigger."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from aggregator.model.errors import NotReadError, UnknowableError
from aggregator.model.history import RecentWaits
from aggregator.model.pod import Pool, median_slots
from aggregator.model.queue import Demand
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import Mode, Trigger
from aggregator.model.worker import REPORT_LAG_SECONDS
from aggregator.planner.inputs import Capacity, Goal, Observation
from aggregator.planner.moments import Moments
from aggregator.planner.planner import ASSUMED_TASK_SECONDS, Planner
from aggregator.queues.arrivals import ArrivalCounter
from heartbeat.models import State

_NO_POOL = Pool()


@dataclass(slots=True)
class Counters:
    """The running totals at a trigger's last observation, which the next one subtracts from its own."""

    arrivals: ArrivalCounter = field(default_factory=ArrivalCounter)
    waits: Mapping[str, RecentWaits] = field(default_factory=dict)


def observe(
    snapshot: Snapshot, trigger: Trigger, goal: Goal, planner: Planner, counters: Counters
) -> Observation | None:
    """What a snapshot shows of one trigger's queues.

    None if it is in doubt, and would mislead the planner.
    """
    try:
        queues = snapshot.queues_of(trigger)
        demand = snapshot.demand(queues)
    except (UnknowableError, NotReadError):
        return None
    if demand.doubt or demand.running is None:
        return None
    started, lag_seconds = demand.flow.started, demand.flow.lag_seconds
    if uncounted := demand.uncounted:
        task_seconds = goal.task_seconds or planner.durations.mean_seconds
        if not task_seconds:
            return None
        seconds = min(snapshot.now - planner.plan.at, REPORT_LAG_SECONDS) if planner.plan else 0
        busy = sum(each.busy for each in uncounted)
        started, lag_seconds = started + busy * seconds / task_seconds, max(lag_seconds, 2 * task_seconds)

    draining = sum(
        each.running or 0 for each in snapshot.fleet.groups_of(queues) if each.setup.state is State.DRAINING
    )
    # With work queued, a slot that looks free is between two tasks.
    running = max(demand.running, demand.slots if demand.tasks.queued >= 1 else 0)
    running += sum(each.running or 0 for each in demand.groups if not each.setup.is_ready)
    arrivals, before = counters.arrivals, counters.waits
    counters.waits = recent = {
        name: snapshot.recent_waits[name] for name in queues if name in snapshot.recent_waits
    }
    # A queue's tasks are judged by its shortest target, which says nothing of a longer one.
    judged = [
        name for name in recent.keys() & before.keys() if snapshot.target_wait(name) == goal.wait_seconds
    ]
    moments = Moments(*map(sum, zip(*(each.moments for each in recent.values()), strict=True)))
    scheduled, follows_gap = demand.scheduled_work, not arrivals.is_counting
    # A task that no new pod can get is counted only as it starts, so that no pod is ordered for it.
    stock = demand.tasks.due - scheduled.unmovable
    arrived = arrivals.update(snapshot.now, stock=stock, started=started, lag_seconds=lag_seconds)
    is_throttled = demand.throttled > demand.tasks.waiting / 2
    judged = [] if is_throttled or scheduled.unmovable >= 1 else judged
    task_seconds = goal.task_seconds or planner.durations.mean_seconds or ASSUMED_TASK_SECONDS
    return Observation(
        now=snapshot.now,
        follows_gap=follows_gap,
        arrived=min(arrived, started) if is_throttled else arrived,
        is_throttled=is_throttled,
        needs_a_worker=bool(demand.tasks.expired or demand.tasks.imminent),
        started=started,
        running=running + draining,
        running_draining=draining,
        queued=demand.tasks.queued,
        reserved=demand.tasks.reserved,
        imminent=scheduled.movable_unknown + scheduled.movable_seconds / task_seconds,
        oldest_seconds=max(snapshot.queues[name].oldest_wait_seconds or 0 for name in queues),
        judged=sum(
            max(0, sum(recent[name].waits.counts) - sum(before[name].waits.counts)) for name in judged
        ),
        late=sum(max(0, recent[name].late - before[name].late) for name in judged),
        variability=moments.variability,
        capacity=_capacity(snapshot, trigger, queues, demand, planner.slots_per_pod),
    )


def _capacity(
    snapshot: Snapshot, trigger: Trigger, queues: frozenset[str], demand: Demand, slots_before: int | None
) -> Capacity:
    fleet, names = snapshot.fleet, [trigger.pool] if trigger.pool else sorted(snapshot.pools_serving(queues))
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
    setups = [each.setup for each in demand.groups if each.setup.is_ready]
    ours = [each for each in setups if not trigger.pool or each.pool == trigger.pool]
    peer_slots = sum(
        [each.slots for each in demand.groups if each.setup.pool in peers and each.setup.is_ready]
    )
    return Capacity(
        ready_pods=sum([pods for _, pods in ready.values()]),
        starting_pods=sum(
            [pods for shape, pods in others if shape.state is State.STARTING and not shape.has_failed]
        ),
        failed_pods=sum([pods for shape, pods in others if shape.has_failed]),
        slots_per_pod=median_slots(ready.values()) if ready else slots_before or latest.slots_per_pod,
        prefetching=any(each.prefetches for each in ours) if ours else None,
        start_seconds=latest.start_seconds,
        fixed_slots=demand.slots - sum([slots * pods for slots, pods in ready.values()]) - peer_slots,
        peers=len(peers),
        peer_slots=peer_slots,
    )


def _peers(snapshot: Snapshot, trigger: Trigger, queues: frozenset[str]) -> set[str]:
    """The other pools that are scaled to a wait target on these queues."""
    others = (
        each for queue in queues for each in snapshot.triggers_on(queue) if each.mode is Mode.TARGET_WAIT
    )
    return {each.pool for each in others if trigger.pool and each.pool and each.pool != trigger.pool}
