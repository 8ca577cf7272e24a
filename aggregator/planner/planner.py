"""The planner. It has no I/O and no clock, and all that it knows is in its fields, which are stored data."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

from aggregator.planner import needs
from aggregator.planner.arrivals import Arrivals
from aggregator.planner.backlog import no_retreat
from aggregator.planner.caps import FIRST_PODS, Caps, held_for_throttled, throttling_in
from aggregator.planner.correction import Correction
from aggregator.planner.forecast import RUNS_SHOWN, Run
from aggregator.planner.holding import Holding, HpaDelay, least_growth
from aggregator.planner.inputs import (
    HPA_SYNC_SECONDS,
    Capacity,
    Estimates,
    Goal,
    Need,
    Observation,
    QueueObservation,
    counted,
)
from aggregator.planner.learner import Learner, Load
from aggregator.planner.pool_needs import (
    MAX_PODS,
    NOTHING,
    need_unthrottled,
    needs_of,
    pods_for,
    with_cost_of_sharing,
)
from aggregator.planner.saturation import SaturationGuard
from aggregator.planner.sharing import as_rival, own_share, strictest_of, together
from aggregator.planner.shortfall import Shortfall

_CHANGE_SECONDS, _DRAIN_SHARE = 20.0, 0.15
"""What it costs to remove pods and get them back, in the whole pool's time: this, and a share of a task."""
_LONGEST_HOLD_SECONDS = 200.0
"""No pod is held for longer than this."""
WHOLE_TRIGGER = ""
"""In place of a queue's name: what version 1 learned, of all of a trigger's queues together."""
_NO_WORK = Need(0, "there is no work, and none is due")
_MAX_GAP_SECONDS = 10.0
"""The longest time between two observations that is learned from. A longer gap hides when tasks came."""
_PEER_PATIENCE_LEADS = 4
"""How many pod start times to wait for another pool on the same queues to grow, before making up for it."""


@dataclass(frozen=True, slots=True)
class Plan:
    """The pods that a trigger asks for, and why. Stored data."""

    at: float
    replicas: int
    reason: str
    estimates: Estimates
    assumed: tuple[str, ...] = ()
    """The estimates that have been neither learned nor given."""
    saturated: bool = False
    expects: str | None = None
    """The next burst that a schedule brings, and what is planned for it."""
    shortfall: str | None = None
    """Why the target cannot be met, and the setting that would meet it."""
    coming: tuple[Run, ...] = ()
    queues: tuple[tuple[str, Estimates], ...] = ()
    """Each queue's own estimates, if there are several."""


class Assessment(NamedTuple):
    """What one observation calls for on the queues as a whole, before it is shared among their pools."""

    need: Need
    cap: Need | None
    held: Need
    """The slots that this pool keeps beside a throttled backlog."""
    unshared: Need
    """What the queues need that no other pool serves."""
    loads: Sequence[Load]
    assumed: tuple[str, ...]
    lasting_pods: int
    """The pods that the steady load and the bursts take, whatever waits just now."""
    seconds: float
    has_new_bucket: bool


@dataclass(slots=True)
class Planner:
    """Turns a series of observations into plans."""

    learners: dict[str, Learner] = field(default_factory=dict)
    """By queue."""
    holding: Holding = field(default_factory=Holding)
    hpa_delay: HpaDelay = field(default_factory=HpaDelay)
    guard: SaturationGuard = field(default_factory=SaturationGuard)
    caps: Caps = field(default_factory=Caps)
    shortfall: Shortfall = field(default_factory=Shortfall)
    subject: str = ""
    """Names its queues and pool, so that a planner for another target can carry on from this one."""
    slots_per_pod: int | None = None
    prefetching: bool = True
    standing_age: float = HPA_SYNC_SECONDS
    peers_short_for: float = 0
    plan: Plan | None = None
    observed_at: float | None = None
    """When it last had an observation, which may have been for another goal."""

    def step(self, goal: Goal, seen: Observation) -> Plan:
        """Learn from one observation, and plan afresh."""
        return self.conclude(seen, self.assess(goal, seen))

    def assess(self, goal: Goal, seen: Observation) -> Assessment:
        """Learn from one observation, and work out the slots that it calls for."""
        seconds = seen.now - self.plan.at if self.plan else 0.0
        capacity = self._completed(seen.capacity, goal)
        # Time that nobody observed, as across a restart, is left out and not taken for silence.
        is_gap = seen.follows_gap or not 0 <= seconds <= _MAX_GAP_SECONDS
        seen = seen._replace(capacity=capacity, follows_gap=is_gap)
        seconds = 0.0 if is_gap else seconds
        loads, has_new_bucket = self._learn(goal, seen, seconds)
        sources = {
            "task_seconds": any(each.is_measured for each in loads),
            "start_seconds": capacity.start_seconds,
            "slots_per_pod": capacity.slots_per_pod,
        }
        assumed = tuple(name for name, value in sources.items() if not value)
        need, lasting = self._largest_need(goal, loads, seen)
        own = [each for each in loads if each.name in capacity.unshared]
        alone = seen._replace(capacity=capacity.of(own[0].name)) if own else None
        unshared = need_unthrottled(own, goal, alone) if alone else NOTHING
        caps = list(self.caps.find(goal, loads, capacity))
        if self.guard.limit:
            caps.append(self.guard.limit.cap(loads, capacity.slots_per_pod or 1))
        held = held_for_throttled(loads, capacity)
        if held.slots:
            held = min([held, *caps])
            caps.append(max(need_unthrottled(loads, goal, seen), unshared))
        return Assessment(
            need, min(caps, default=None), held, unshared, loads, assumed, lasting, seconds, has_new_bucket
        )

    def conclude(self, seen: Observation, assessment: Assessment) -> Plan:
        """Plan this pool's part of an assessment."""
        need, cap, held, unshared, loads, assumed, needed, seconds, has_new_bucket = assessment
        need = max(need, unshared, key=lambda each: each.slots)
        capped = cap is not None and cap.slots < need.slots
        known = together(loads)
        capacity = seen.capacity
        worst = max(
            loads, key=lambda each: (each.seen.oldest_seconds / each.wait_seconds, -each.wait_seconds)
        )
        # No peer grows for a queue that it does not serve, even if a shared queue's tasks are in its way.
        is_alone = (
            not cap and worst.name in capacity.unshared and worst.seen.oldest_seconds > worst.wait_seconds
        )
        share = self._share(cap if cap and capped else need, assessment, capacity, is_alone=is_alone)
        if capped and held.slots and held.slots >= share.slots:
            share = held._replace(slots=min(held.slots, need.slots))
        replicas = min(pods_for(share, known), FIRST_PODS if "slots_per_pod" in assumed else MAX_PODS)
        if replicas > capacity.pods and not capped and _cannot_wait(worst, is_lasting=needed > capacity.pods):
            replicas = max(replicas, least_growth(capacity.pods))
        self.shortfall.observe(seen, worst, seconds, asked=replicas, needed=needed)
        self.hpa_delay.observe(seconds, pods=capacity.pods, asked=replicas)
        coming = self.plan.coming if self.plan and not has_new_bucket else _coming(loads, seen.now)
        reason = _reason(share if need.slots else _NO_WORK, loads, capacity)
        # At most one for each that is planned, since a fault of the whole pool would befall these too.
        if stand_ins := min(capacity.failed_pods, replicas):
            reason += f"; and {stand_ins} more, in place of pods that take no tasks"
        self.plan = Plan(
            seen.now,
            replicas + stand_ins,
            reason,
            known,
            assumed=assumed,
            saturated=capped and bool(self.guard.limit),
            coming=coming,
            expects=str(coming[0]) if coming else None,
            shortfall=self.shortfall.advice(known, seen.now),
            queues=tuple((each.name, each.known) for each in loads if len(loads) > 1),
        )
        return self.plan

    def for_another_goal(self) -> "Planner":
        """A copy with what is known of the queues, and nothing that was worked out for this goal."""
        learners = {
            name: replace(each, correction=Correction(), standing_correction=Correction())
            for name, each in self.learners.items()
        }
        fresh = replace(self, learners=learners, holding=Holding(), shortfall=Shortfall(), plan=None)
        return deepcopy(replace(fresh, standing_age=HPA_SYNC_SECONDS))

    def _completed(self, capacity: Capacity, goal: Goal) -> Capacity:
        """The pods as they are seen, with what is given in the goal, or remembered while there are none."""
        if capacity.slots_per_pod not in (None, self.slots_per_pod):  # The held pods were another size.
            self.slots_per_pod, self.holding = capacity.slots_per_pod, Holding()
        self.prefetching = self.prefetching if capacity.prefetching is None else capacity.prefetching
        return capacity._replace(
            slots_per_pod=goal.slots_per_pod or self.slots_per_pod,
            prefetching=self.prefetching,
            start_seconds=goal.start_seconds or capacity.start_seconds,
        )

    def _learn(self, goal: Goal, seen: Observation, seconds: float) -> tuple[list[Load], bool]:
        """Pass an observation to the learners. Also returns whether a bucket of arrivals has closed."""
        if self.learners.keys() != seen.queues.keys():
            self._change_queues(seen)
        is_stale = seen.now - (self.observed_at or seen.now) > goal.memory_seconds
        self.observed_at, has_new_bucket = seen.now, False
        for name, learner in self.learners.items():
            queue = _observed(name, learner, seen)
            if is_stale:
                learner.check_old_rate(queue)
            has_new_bucket |= learner.learn(goal, queue, seen, seconds)
        self.guard.observe(seen, seconds, gets_no_more_pods=self.shortfall.is_binding)
        loads = self._loads(goal, seen)
        self.standing_age += seconds
        if self.standing_age >= HPA_SYNC_SECONDS or seen.follows_gap:
            self.standing_age, shortest = 0, strictest_of(loads).wait_seconds
            for each in loads:
                each.learner.review_bursts(each, shortest, goal, seen.now)
            loads = self._loads(goal, seen)
        is_excused = self.shortfall.is_binding or bool(self.guard.limit)
        for each in loads:
            each.learner.correct(each, seen.capacity, seconds, is_excused=is_excused)
        strictest = strictest_of(loads)
        return [as_rival(each, strictest, seen.now) for each in loads], has_new_bucket

    def _loads(self, goal: Goal, seen: Observation) -> list[Load]:
        """Each queue as its learner has it. A given rate is not for a queue that is only remembered."""
        return [
            each.load(
                name,
                goal if name in seen.queues else replace(goal, arrival_rate=None),
                seen,
                _observed(name, each, seen),
                hpa_holds=self.hpa_delay.is_long,
            )
            for name, each in self.learners.items()
        ]

    def _change_queues(self, seen: Observation) -> None:
        """Have a learner for each queue that is observed, and for any other with a target and a schedule."""
        planned = [name for name, each in seen.queues.items() if each.wait_seconds != math.inf]
        if WHOLE_TRIGGER in self.learners.keys() - seen.queues.keys() and len(planned) == 1:
            self.learners.setdefault(planned[0], self.learners.pop(WHOLE_TRIGGER))
        self.learners = {
            name: each if name in seen.queues else replace(each, arrivals=Arrivals())
            for name, each in self.learners.items()
            if name in seen.queues
            or not (
                each.wait_seconds == 0
                or all(run.has_lapsed(seen.now) for run in each.forecast.schedules.known)
            )
        } | {name: Learner() for name in seen.queues if name not in self.learners}

    def _largest_need(self, goal: Goal, loads: Sequence[Load], seen: Observation) -> tuple[Need, int]:
        """The largest of the queues' needs, and the pods for just their steady load and their bursts."""
        measured, known = [each for each in loads if each.is_measured], loads[0].known
        found = needs_of(measured or loads, goal, seen)
        need = max(
            *found,
            needs.upkeep(seen),
            *(no_retreat(each, loads, seen.capacity.of(each.name)) for each in loads if each.has_target),
            *(needs.trial(each, loads) for each in loads if not each.is_measured),
            key=lambda each: pods_for(each, known),
        )
        need = self._hold(found.steady if measured else NOTHING, need, goal, loads, seen)
        if len(measured) > 1 and need.queue:
            need = with_cost_of_sharing(need, measured, goal, seen)
        return need, pods_for(max(found.steady, found.bursts), known)

    def _share(self, need: Need, assessed: Assessment, capacity: Capacity, *, is_alone: bool) -> Need:
        """This pool's part of a need. Planned pools split what they share, and make up for a short one.

        With `is_alone`, it does not wait for them first.
        """
        loads = assessed.loads
        known = assessed.loads[0].known
        own = min(assessed.unshared.slots, need.slots)
        if not (capacity.fixed_slots or capacity.peers):
            return need
        open_slots = max(0, need.slots - own - capacity.fixed_slots)
        share = open_slots * own_share(loads, capacity)
        short = open_slots - share - capacity.peer_slots > known.slots_per_pod
        self.peers_short_for = self.peers_short_for + assessed.seconds if short else 0
        if is_alone or self.peers_short_for > _PEER_PATIENCE_LEADS * known.lead_seconds:
            share = max(share, open_slots - capacity.peer_slots)
        whole, slots = counted(math.ceil(need.slots), "slot"), own + share
        parts = f"the queues need {whole}, of which this pool has {math.ceil(slots):,}"
        return Need(slots, f"{need.reason}; {parts}", need.queue)

    def _hold(self, steady: Need, need: Need, goal: Goal, loads: Sequence[Load], seen: Observation) -> Need:
        """A need, or the steady load's recent one if that is more. Pods for a burst go as soon as it has."""
        known = loads[0].known
        drain = max((each.known.remaining_seconds for each in loads if each.running), default=0)
        change = min(_CHANGE_SECONDS + _DRAIN_SHARE * drain, goal.memory_seconds / 4)
        longest = HPA_SYNC_SECONDS if known.hpa_holds else _LONGEST_HOLD_SECONDS
        pods = self.holding.pods(
            pods_for(steady, known), seen.now, change_seconds=change, longest_seconds=longest
        )
        if pods <= (wanted := pods_for(need, known)):
            return need
        is_growing = seen.capacity.pods < pods
        reason = (
            f"the load of a moment ago takes {counted(pods, 'pod')}, and may come back"
            if is_growing
            else f"it holds for a moment before going down to {counted(wanted, 'pod')}"
        )
        return Need(pods * known.slots_per_pod, reason)


def _reason(need: Need, loads: Sequence[Load], capacity: Capacity) -> str:
    """A need's reason, with the queue that binds if there are several, and any that is throttled."""
    reason = f'for "{need.queue}", {need.reason}' if len(loads) > 1 and need.queue else need.reason
    throttling = throttling_in(loads, capacity)
    return reason if throttling in reason else f"{reason}; {throttling}"


def _cannot_wait(load: Load, *, is_lasting: bool) -> bool:
    """Whether a queue is so late that a few more pods must be had, though the HPA would ignore so few.

    A backlog gets a pod's start in which to pass, as does any need where the HPA holds pods for minutes.
    """
    patience = 0 if is_lasting and not load.known.hpa_holds else load.known.lead_seconds
    return load.seen.oldest_seconds > load.wait_seconds + patience


def _observed(name: str, learner: Learner, seen: Observation) -> QueueObservation:
    """What is seen of a queue. One that is only remembered is empty."""
    return seen.queues.get(name) or QueueObservation(wait_seconds=learner.wait_seconds)


def _coming(loads: Sequence[Load], now: float) -> tuple[Run, ...]:
    """The runs that the queues' schedules bring next, soonest first."""
    runs = (
        each.learner.forecast.next_runs(each.known, each.wait_seconds, now)
        for each in loads
        if each.has_target
    )
    coming = sorted(chain.from_iterable(runs), key=lambda run: run.at)[:RUNS_SHOWN]
    if len(loads) == 1:
        return tuple(coming)
    # The other queues' load, and their targets, call for more pods than a run would take alone.
    return tuple(
        run._replace(pods=max(run.pods, pods_for(max(needs.bursts(loads, run.at)), loads[0].known)))
        for run in coming
    )
