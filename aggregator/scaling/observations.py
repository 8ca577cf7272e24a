"""What a snapshot tells the planner of one trigger."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median_low

from aggregator.fleet.pools import FIRST_START_SECONDS
from aggregator.model.errors import NotReadError, UnknowableError
from aggregator.model.history import RecentWaits
from aggregator.model.pod import Pool, SeenPod
from aggregator.model.queue import REPORT_LAG_SECONDS, Demand
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import Mode, Trigger
from aggregator.model.worker import slots_by_pod
from aggregator.planner.inputs import Capacity, Goal, Observation
from aggregator.planner.moments import Moments
from aggregator.planner.planner import ASSUMED_TASK_SECONDS, Planner
from aggregator.queues.arrivals import ArrivalCounter
from aggregator.queues.rates import is_uncounted
from heartbeat.models import State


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
    flows = [snapshot.queues[queue].flow for queue in queues]
    started, lag_seconds = sum(flow.started for flow in flows), max(flow.lag_seconds for flow in flows)
    if uncounted := [worker for worker in demand.workers if is_uncounted(worker)]:
        task_seconds = goal.task_seconds or planner.durations.mean_seconds
        if not task_seconds:
            return None
        seconds = min(snapshot.now - planner.plan.at, REPORT_LAG_SECONDS) if planner.plan else 0
        busy = sum(worker.slots if worker.running is None else worker.running for worker in uncounted)
        started, lag_seconds = started + busy * seconds / task_seconds, max(lag_seconds, 2 * task_seconds)

    draining = sum(each.running or 0 for each in snapshot.workers_of(queues) if each.state is State.DRAINING)
    # With work queued, a slot that looks free is between two tasks.
    running = max(demand.running, demand.slots if demand.tasks.queued >= 1 else 0)
    running += sum(each.running or 0 for each in demand.workers if each.state is not State.READY)
    arrivals, before = counters.arrivals, counters.waits
    counters.waits = recent = {
        name: snapshot.recent_waits[name] for name in queues if name in snapshot.recent_waits
    }
    # A queue's tasks are judged by its shortest target, which says nothing of a longer one.
    judged = [
        name for name in recent.keys() & before.keys() if snapshot.target_wait(name) == goal.wait_seconds
    ]
    moments = Moments(*map(sum, zip(*(each.moments for each in recent.values()), strict=True)))
    outlook, follows_gap = demand.outlook, not arrivals.is_counting
    # A task that no new pod can get is counted only as it starts, so that no pod is ordered for it.
    stock = demand.tasks.due - outlook.hoarded
    arrived = arrivals.update(snapshot.now, stock=stock, started=started, lag_seconds=lag_seconds)
    is_throttled = demand.throttled > demand.tasks.waiting / 2
    judged = [] if is_throttled or outlook.hoarded >= 1 else judged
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
        imminent=outlook.movable_unknown + outlook.movable_seconds / task_seconds,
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
    if trigger.pool:
        pools = {trigger.pool: snapshot.pools.get(trigger.pool, Pool())}
    else:
        pools = {name: snapshot.pools[name] for name in sorted(snapshot.pools_serving(queues))}
    ready = [each for each in demand.workers if each.state is State.READY]
    ours = [each for each in ready if not trigger.pool or each.pool == trigger.pool]
    peers = _peers(snapshot, trigger, queues)
    pod_slots = slots_by_pod(ours)
    # Pools that have been renamed or retired are still remembered.
    latest = max(pools.values(), key=lambda pool: pool.seen_at, default=Pool())
    peer_slots = sum(each.slots for each in ready if each.pool in peers)
    others = [pod for name in pools for pod in snapshot.pods_of(name) if pod.id not in pod_slots]
    failed = {pod.id for pod in others if _has_failed(pod, snapshot)}
    return Capacity(
        ready_pods=len(pod_slots),
        starting_pods=sum(pod.heartbeat.state is State.STARTING and pod.id not in failed for pod in others),
        failed_pods=len(failed),
        slots_per_pod=median_low(pod_slots.values()) if pod_slots else slots_before or latest.slots_per_pod,
        prefetching=any(each.prefetches for each in ours) if ours else None,
        start_seconds=latest.start_seconds,
        fixed_slots=demand.slots - sum(pod_slots.values()) - peer_slots,
        peers=len(peers),
        peer_slots=peer_slots,
    )


def _has_failed(pod: SeenPod, snapshot: Snapshot) -> bool:
    """Whether a pod that is not ready for work is neither about to be, nor on its way out."""
    beat = pod.heartbeat
    if beat.state is State.STARTING:
        return beat.age_seconds > FIRST_START_SECONDS
    workers = snapshot.workers_by_pod.get(pod.id, ())
    return any(each.has_given_up or each.state in (State.STUCK, State.DISCONNECTED) for each in workers)


def _peers(snapshot: Snapshot, trigger: Trigger, queues: frozenset[str]) -> set[str]:
    """The other pools that are scaled to a wait target on these queues."""
    others = (
        each for queue in queues for each in snapshot.triggers_on(queue) if each.mode is Mode.TARGET_WAIT
    )
    return {each.pool for each in others if trigger.pool and each.pool and each.pool != trigger.pool}
