"""The planner. It has no I/O and no clock, and all that it knows is in its fields, which are stored data."""

import math
from dataclasses import dataclass, field, replace

from aggregator.planner.bursts import standing_rate, standing_slots
from aggregator.planner.correction import Correction
from aggregator.planner.history import Arrivals, Durations
from aggregator.planner.inputs import Goal, Observation
from aggregator.planner.needs import HPA_SYNC_SECONDS, Estimates, Need, needs
from aggregator.planner.saturation import SaturationGuard
from aggregator.planner.staffing import MAX_PODS

ASSUMED_START_SECONDS = 30.0
"""A pod's start time until one has been seen: an ordinary app on a node that has its image."""
ASSUMED_TASK_SECONDS = 1.0
"""A task's duration until one has been seen. It is low, so that the first plan is small."""
FIRST_PODS = 4
"""The most pods to ask for on assumptions alone: the HPA's first step."""
STABLE_SECONDS = 60.0
"""The window of the arrival rate: long enough to even out chance."""
PANIC_SECONDS = 20.0
"""A shorter window, about one sync of the HPA, which counts when its rate is clearly higher."""
HOLD_SECONDS = 20.0
"""A lower plan must last this long before it counts, which is longer than one sync of the HPA."""
_SMOOTHING_SECONDS = 20.0
"""For the running and reserved tasks, which jump with each heartbeat."""
_MAX_GAP_SECONDS = 10.0
"""Observations further apart cannot tell when their tasks came."""
_PEER_PATIENCE_LEADS = 4
"""Start times to wait for another pool to grow, before making up for it."""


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


@dataclass(slots=True)
class Planner:
    """Turns a series of observations into plans."""

    arrivals: Arrivals = field(default_factory=Arrivals)
    durations: Durations = field(default_factory=Durations)
    guard: SaturationGuard = field(default_factory=SaturationGuard)
    correction: Correction = field(default_factory=Correction)
    slots_per_pod: int | None = None
    prefetching: bool = True
    reserved: float = 0
    lasting: float = 0
    """The running tasks, followed at once as they fall and slowly as they rise."""
    standing_rate: float = 0
    standing_age: float = HPA_SYNC_SECONDS
    peers_short_for: float = 0
    lower_for: float = 0
    plan: Plan | None = None

    def step(self, goal: Goal, seen: Observation) -> Plan:
        """Learn from one observation, and plan afresh."""
        # Time that nobody observed, as across a restart, is left out and not taken for silence.
        seconds = seen.now - self.plan.at if self.plan else 0.0
        if seen.follows_gap or not 0 <= seconds <= _MAX_GAP_SECONDS:
            seen, seconds, self.durations.running = replace(seen, arrived=0, started=0), 0.0, seen.running
        self._learn(goal, seen, seconds)
        known = self._estimates(goal, seen, seconds)
        need = max(
            needs(known, seen, goal.wait_seconds, lasting=self.lasting),
            key=lambda each: math.ceil(each.slots / known.slots_per_pod),
        )
        assumed = self._assumed(goal, seen)
        cap = self._cap(goal, known, seen, assumed)
        capped = cap is not None and cap.slots < need.slots
        slots, reason = self._share(cap if cap and capped else need, known, seen, seconds)
        replicas = min(math.ceil(slots / known.slots_per_pod - 1e-9), MAX_PODS)
        self.lower_for = self.lower_for + seconds if self.plan and replicas < self.plan.replicas else 0
        if self.plan and 0 < self.lower_for < min(HOLD_SECONDS, goal.memory_seconds / 4) and not capped:
            replicas, reason = self.plan.replicas, f"it holds for a moment before going down to {replicas}"
        self.plan = Plan(
            seen.now,
            replicas,
            reason if need.slots or replicas else "there is no work, and none is expected",
            known,
            assumed=assumed,
            saturated=capped and self.guard.limit is not None,
        )
        return self.plan

    def _learn(self, goal: Goal, seen: Observation, seconds: float) -> None:
        self.arrivals.add(seen.arrived, seconds, memory_seconds=goal.memory_seconds)
        finished = seen.started - (seen.running - self.durations.running) if self.plan else 0
        self.durations.add(seconds, running=seen.running, started=seen.started, finished=finished)
        self.slots_per_pod = seen.capacity.slots_per_pod or self.slots_per_pod
        slots_per_pod = goal.slots_per_pod or self.slots_per_pod or 1
        self.guard.observe(seen, seconds, finished=finished, slots_per_pod=slots_per_pod)
        if self.plan:
            self.correction.observe(
                seconds,
                waiting=self.reserved + seen.queued,
                arrival_rate=self.plan.estimates.arrival_rate,
                wait_seconds=goal.wait_seconds,
            )
        running, share = seen.running - seen.running_draining, min(1, seconds / _SMOOTHING_SECONDS)
        self.lasting = min(running, self.lasting + (running - self.lasting) * share) if self.plan else running
        self.reserved += (seen.reserved - self.reserved) * share
        self.reserved = self.reserved if seen.reserved or (seen.running and self.reserved > 0.01) else 0
        self.prefetching = (
            self.prefetching if seen.capacity.prefetching is None else seen.capacity.prefetching
        )

    def _estimates(self, goal: Goal, seen: Observation, seconds: float) -> Estimates:
        task_seconds = goal.task_seconds or self.durations.mean_seconds or ASSUMED_TASK_SECONDS
        start_seconds = goal.start_seconds or seen.capacity.start_seconds or ASSUMED_START_SECONDS
        self.standing_age += seconds
        if self.standing_age >= HPA_SYNC_SECONDS and goal.burst_slots is None:
            self.standing_age = 0
            self.standing_rate = standing_rate(
                self.arrivals.counts,
                wait_seconds=goal.wait_seconds,
                lead_seconds=start_seconds + HPA_SYNC_SECONDS,
            )
        burst_slots = standing_slots(self.arrivals.counts, rate=self.standing_rate, task_seconds=task_seconds)
        given = goal.arrival_rate
        arrival_rate, sure_rate = (
            self._rates(task_seconds, goal.wait_seconds) if given is None else (given, given)
        )
        return Estimates(
            arrival_rate=max(arrival_rate, sure_rate),
            sure_rate=sure_rate,
            margin=self.correction.margin,
            task_seconds=task_seconds,
            start_seconds=start_seconds,
            slots_per_pod=goal.slots_per_pod or self.slots_per_pod or 1,
            prefetching=self.prefetching,
            reserved=self.reserved,
            burst_slots=burst_slots if goal.burst_slots is None else goal.burst_slots,
        )

    def _rates(self, task_seconds: float, wait_seconds: float) -> tuple[float, float]:
        """The arrival rate, and the part of it that is sure. The panic window counts when clearly higher."""
        # A burst shorter than a task, or than the wait that is allowed, is no rate that goes on.
        shortest = max(task_seconds, wait_seconds)
        stable = self.arrivals.rate(max(STABLE_SECONDS, 2 * shortest), at_least=task_seconds)
        panic = self.arrivals.rate(max(PANIC_SECONDS, shortest), at_least=task_seconds)
        # Pods ordered for a burst that is already provided for would come after it.
        if self.standing_rate > stable.value / 2 or panic.sure <= stable.sure:
            return stable.value, stable.sure
        return stable.value, panic.sure

    def _cap(self, goal: Goal, known: Estimates, seen: Observation, assumed: tuple[str, ...]) -> Need | None:
        caps = []
        if {"task_seconds", "slots_per_pod"} & set(assumed):
            more = max(0, FIRST_PODS - seen.capacity.ready_pods)
            slots = seen.capacity.ready_slots(known.slots_per_pod) + more * known.slots_per_pod
            caps.append(Need(slots, "work is waiting, and these first pods will show how much one can do"))
        if limit := self.guard.limit:
            plan = (
                "it is trying a few more"
                if limit.probing
                else f"it tries more in {max(0, limit.probe_in_seconds):.0f} s"
            )
            caps.append(
                Need(
                    limit.allowed_slots(known.slots_per_pod),
                    f"throughput stopped rising at {limit.rate:.3g} tasks a second, so something downstream "
                    f"is the limit and more than {limit.slots:.0f} slots would not help; {plan}",
                )
            )
        if goal.max_deliver_rate:
            pods = max(1, math.floor(goal.max_deliver_rate * known.task_seconds / known.slots_per_pod))
            reason = f"more slots would take over {goal.max_deliver_rate:g} tasks a second (maxDeliverRate)"
            caps.append(Need(pods * known.slots_per_pod, reason))
        return min(caps, default=None)

    def _share(self, need: Need, known: Estimates, seen: Observation, seconds: float) -> Need:
        """This pool's part of a need. Planned pools split it evenly, and make up for one that cannot grow."""
        if not (seen.capacity.fixed_slots or seen.capacity.peers):
            return need
        open_slots = max(0, need.slots - seen.capacity.fixed_slots)
        share = open_slots / (seen.capacity.peers + 1)
        short = open_slots - share - seen.capacity.peer_slots > known.slots_per_pod
        self.peers_short_for = self.peers_short_for + seconds if short else 0
        if self.peers_short_for > _PEER_PATIENCE_LEADS * known.lead_seconds:
            share = open_slots - seen.capacity.peer_slots
        return Need(
            share,
            f"{need.reason}; other pools are left {need.slots - share:.0f} of those {need.slots:.0f} slots",
        )

    def _assumed(self, goal: Goal, seen: Observation) -> tuple[str, ...]:
        sources = {
            "task_seconds": goal.task_seconds or self.durations.mean_seconds,
            "start_seconds": goal.start_seconds or seen.capacity.start_seconds,
            "slots_per_pod": goal.slots_per_pod or self.slots_per_pod,
        }
        return tuple(name for name, value in sources.items() if not value)
