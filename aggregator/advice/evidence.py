"""What advice for one pool rests on: its settings, and its history since they last changed."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, pairwise

from aggregator.model.history import WAIT_SHARE, Cause
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import WATCH, Mode, Trigger
from aggregator.model.usage import PoolSettings
from aggregator.planner.inputs import Goal
from aggregator.planner.planner import Plan
from aggregator.planner.sharing import QueueOrder
from aggregator.queues.periods import NameFigures, Period, sum_of
from aggregator.simulation.autoscaler import SCALE_DOWN_SECONDS, Behaviour
from aggregator.simulation.fleet import PodShape
from heartbeat.activity import OTHER

HISTORY_SECONDS = 86400
"""How far back advice looks. Over a whole day, it does not follow the day's own wave."""
MOST_TASKS = 150_000
"""The most tasks to replay, which bounds the time and memory that advice takes."""
LEAST_TASKS, LEAST_SECONDS = 200, 120
"""With less history than this, nothing is replayed."""
_MOVED_GAPS = 5
"""A name has left a queue if it has not come for this many of its longest gaps, and runs on another."""
_FIXED_SHARE = 0.9
"""A pool with no trigger has a fixed size if it had that size for this share of the time."""


@dataclass(frozen=True)
class Scaling:
    """How a pool is scaled."""

    targets: Mapping[str, float]
    """By queue. One that has no target is held to the wait that it has had."""
    goal: Goal | None
    """None for a pool that stays at its size."""
    behaviour: Behaviour
    has_target: bool
    is_saturated: bool


@dataclass(frozen=True)
class Evidence:
    """One pool's case. It goes to another process, as JSON."""

    pool: str
    kind: str
    settings: PoolSettings
    scaling: Scaling
    start_seconds: float
    order: QueueOrder
    periods: Sequence[Period]
    queues: Mapping[str, Sequence[Period]]
    is_shared: bool
    """Whether another pool serves one of its queues, so that their tasks are not all its own."""
    oom_kills: int

    @cached_property
    def whole(self) -> Period:
        """The pool's history as one period."""
        return sum_of(self.periods)

    @cached_property
    def names(self) -> dict[tuple[str, str], NameFigures]:
        """By queue and task name: its figures over the whole history."""
        return {
            (queue, name): each
            for queue, periods in self.queues.items()
            for name, each in sum_of(periods).names.items()
        }

    @cached_property
    def replayed(self) -> "Evidence":
        """Itself, or if that has too many tasks to replay, its newest part."""
        counts = accumulate(sum(each.arrivals.values()) for each in reversed(self.periods))
        if (kept := sum(each <= MOST_TASKS for each in counts)) == len(self.periods):
            return self
        since = self.periods[-kept - 1].until
        queues = {name: [each for each in own if each.start >= since] for name, own in self.queues.items()}
        return replace(self, periods=self.periods[len(self.periods) - kept :], queues=queues)

    @property
    def tasks(self) -> int:
        """How many tasks the history has."""
        return round(sum(self.whole.arrivals.values()))

    @cached_property
    def share_of_target(self) -> float:
        """The largest of its queues' real p95 waits, each as a share of its target."""
        return max(
            (_p95(periods) / self.scaling.targets[name] for name, periods in self.queues.items()), default=0
        )

    @property
    def has_missed(self) -> bool:
        """Whether any queue really missed its target. With none, any wait counts."""
        wholes = map(sum_of, self.queues.values())
        return not self.scaling.has_target or any(
            each.late > (1 - WAIT_SHARE) * each.judged for each in wholes
        )

    @property
    def why_not_replayed(self) -> str | None:
        """Why the history cannot show what a change would gain, if it cannot."""
        if self.is_shared:
            return "it shares a queue with another pool, so its own tasks cannot be replayed"
        if self.tasks < LEAST_TASKS or self.whole.seconds < LEAST_SECONDS:
            return f"too little history yet: it takes {LEAST_TASKS} tasks, over {LEAST_SECONDS // 60} minutes"
        if self.replayed.whole.seconds < LEAST_SECONDS:
            return "it has too many tasks a second to be replayed"
        return (
            None
            if self.whole.busy_seconds or any(each.seconds for each in self.names.values())
            else "no task has been seen running"
        )


def evidence_of(
    pool: str, periods: Sequence[Period], queues: Mapping[str, Sequence[Period]], snapshot: Snapshot
) -> Evidence | None:
    """A pool's case, from its last day and its queues'. None if it has had no ready pod."""
    if not (settings := next((each.settings for each in reversed(periods) if each.settings), None)):
        return None
    since = max(_changed_at(periods, settings), _moved_at(queues, snapshot))
    periods = [each for each in periods if each.start >= since]
    queues = {name: [each for each in own if each.start >= since] for name, own in queues.items()}
    setups = (setup for shape, _ in snapshot.fleet.shapes_of([pool]) for setup in shape.setups)
    incidents = snapshot.account.incidents.values() if snapshot.account else ()
    return Evidence(
        pool,
        snapshot.kind.name.lower(),
        settings,
        _scaling(pool, periods, queues, snapshot),
        round(snapshot.pools[pool].start_seconds or PodShape().start_seconds),
        next((each.reading.queue_order.value or () for each in setups), ()),
        periods,
        queues,
        is_shared=any(
            snapshot.coverage.is_in_use(each) for each in snapshot.coverage.pools_serving(queues) - {pool}
        ),
        oom_kills=sum(each.oom_kills for each in incidents if each.pool == pool and each.at >= since),
    )


def _changed_at(periods: Sequence[Period], settings: PoolSettings) -> int:
    """The end of the period in which a pool got these settings, or 0 if it has always had them."""
    old = [place for place, each in enumerate(periods) if each.settings not in (None, settings)]
    return periods[old[-1] + 1].until if old else 0


def _moved_at(queues: Mapping[str, Sequence[Period]], snapshot: Snapshot) -> int:
    """When the last task name was routed away from these queues."""
    elsewhere = {name for queue, name in snapshot.durations if queue not in queues}
    seen = defaultdict[str, list[Period]](list)
    for period in sorted(chain(*queues.values()), key=lambda each: each.start):
        for name in period.names.keys() & elsewhere - {OTHER}:
            seen[name] += [period] * bool(period.names[name].started)
    moved = [0]
    for name, periods in seen.items():
        if periods and not any(name in each.names for own in queues.values() for each in own[-1:]):
            mean = (periods[-1].until - periods[0].start) / sum(each.names[name].started for each in periods)
            gap = max([mean, *(later.start - earlier.until for earlier, later in pairwise(periods))])
            moved += [periods[-1].until] * (snapshot.now - periods[-1].until > _MOVED_GAPS * gap)
    return max(moved)


def _scaling(
    pool: str, periods: Sequence[Period], queues: Mapping[str, Sequence[Period]], snapshot: Snapshot
) -> Scaling:
    triggers = [
        each for name in queues for each in snapshot.coverage.triggers_on(name) if each.pool in (None, pool)
    ]
    trigger = max(triggers, key=lambda each: each.mode is Mode.TARGET_WAIT, default=None)
    targets = {
        name: snapshot.coverage.target_wait(name) or float(max(1, round(_p95(own))))
        for name, own in queues.items()
    }
    sizes = _seconds_by_size(periods)
    registration = snapshot.coverage.registration_of(trigger) if trigger else None
    is_watched = bool(registration and registration.scaled_object == WATCH)
    has_target = any(map(snapshot.coverage.target_wait, queues))
    plan = snapshot.plans.get(trigger.plan_id) if trigger else None
    is_saturated = bool(plan and plan.saturated) or any(Cause.SATURATED in each.causes for each in periods)
    [(usual, seconds)] = sizes.most_common(1)
    if trigger and not is_watched:
        is_fixed = len(sizes) == 1 and trigger.mode is not Mode.TARGET_WAIT
    else:  # A rollout at most doubles a pool, for a short while.
        is_fixed = seconds >= _FIXED_SHARE * sizes.total() and max(sizes) <= 2 * usual
    if is_fixed:
        fixed = Behaviour(min_replicas=max(1, usual), max_replicas=max(1, usual))
        return Scaling(
            targets if has_target else dict.fromkeys(targets, 1.0), None, fixed, has_target, is_saturated
        )
    least, most = _bounds(trigger, plan, periods, min(sizes), snapshot)
    behaviour = Behaviour(min_replicas=least, max_replicas=most)
    if not (plan and plan.estimates.hpa_holds):
        behaviour = replace(behaviour, stabilization_seconds=SCALE_DOWN_SECONDS, scale_up_pods=most)
    goal = (trigger and trigger.goal) or Goal(min(targets.values(), default=1))
    return Scaling(targets, goal, behaviour, has_target, is_saturated)


def _seconds_by_size(periods: Sequence[Period]) -> Counter[int]:
    """For how long a pool has had each number of pods."""
    sizes = Counter[int]()
    for each in filter(lambda each: each.seconds, periods):
        sizes[round(each.pod_seconds / each.seconds)] += round(each.seconds)
    return sizes or Counter([1])


def _bounds(
    trigger: Trigger | None, plan: Plan | None, periods: Sequence[Period], fewest: int, snapshot: Snapshot
) -> tuple[int, int]:
    """A pool's minimum and maximum: its ScaledObject's, or else those that it has been seen held at."""
    if trigger and (known := snapshot.scaled_object_of(trigger)):
        return known.least, known.most
    whole, wanted = sum_of(periods), plan.replicas if plan else fewest
    is_capped = Cause.MAXIMUM in whole.causes or wanted > whole.peak_pods == fewest
    most = max(1, whole.peak_pods if is_capped else max(whole.peak_pods, Behaviour().max_replicas))
    return fewest if wanted < fewest else min(1, fewest), most


def _p95(periods: Sequence[Period]) -> float:
    return sum_of(periods).p95 or 0
