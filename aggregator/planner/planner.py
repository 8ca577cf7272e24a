"""The planner. It has no I/O and no clock, and all that it knows is in its fields, which are stored data."""

import math
from copy import deepcopy
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

from aggregator.planner import needs
from aggregator.planner.arrivals import Arrivals, Rate
from aggregator.planner.correction import Correction
from aggregator.planner.durations import DurationMoments
from aggregator.planner.forecast import Forecast, Run
from aggregator.planner.holding import Holding, HpaDelay
from aggregator.planner.inputs import (
    ASSUMED_VARIABILITY,
    HPA_SYNC_SECONDS,
    Estimates,
    Goal,
    Need,
    Observation,
    counted,
)
from aggregator.planner.saturation import SaturationGuard
from aggregator.planner.shortfall import Shortfall
from aggregator.planner.staffing import MAX_PODS
from aggregator.planner.standing import INSURED_SECONDS, standing_rate, standing_slots

ASSUMED_START_SECONDS = 30.0
"""A pod's start time until one has been seen: an ordinary app on a node that has its image."""
ASSUMED_TASK_SECONDS = 1.0
"""A task's duration until one has been seen. It is low, so that the first plan is small."""
FIRST_PODS = 4
"""The most pods to ask for on assumptions alone: the HPA's first step."""
_SILENCE_SECONDS = 60.0
"""With no arrival for this long, or for two tasks' or targets' time if that is more, the rate is zero."""
_DEVIATIONS = 1.0
"""Standard deviations of a count of arrivals that are put down to chance."""
_CHANGE_SECONDS, _DRAIN_SHARE = 20.0, 0.15
"""What it costs to remove pods and get them back, in the whole pool's time: this, and a share of a task."""
_LONGEST_HOLD_SECONDS = 200.0
"""No pod is held for longer than this, or than one task if that is more."""
_SMOOTHING_SECONDS = 20.0
"""The time over which running and reserved tasks are smoothed, since they jump with each heartbeat."""
_FADED = 0.01
"""A smoothed count of fewer tasks than this is none. It would otherwise never reach zero."""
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


class Assessment(NamedTuple):
    """What one observation calls for on the queues as a whole, before it is shared among their pools."""

    need: Need
    cap: Need | None
    known: Estimates
    assumed: tuple[str, ...]
    lasting_pods: int
    """The pods that the steady load and the bursts take, whatever waits just now."""
    seconds: float
    has_new_bucket: bool


@dataclass(slots=True)
class Planner:
    """Turns a series of observations into plans."""

    arrivals: Arrivals = field(default_factory=Arrivals)
    durations: DurationMoments = field(default_factory=DurationMoments)
    guard: SaturationGuard = field(default_factory=SaturationGuard)
    correction: Correction = field(default_factory=Correction)
    forecast: Forecast = field(default_factory=Forecast)
    holding: Holding = field(default_factory=Holding)
    hpa_delay: HpaDelay = field(default_factory=HpaDelay)
    shortfall: Shortfall = field(default_factory=Shortfall)
    subject: str = ""
    """Names its queues and pool, so that a planner for another target can carry on from this one."""
    slots_per_pod: int | None = None
    variability: float = ASSUMED_VARIABILITY
    prefetching: bool = True
    reserved: float = 0
    lasting: float = 0
    """The running tasks, followed at once as they fall and slowly as they rise."""
    standing_rate: float = 0
    burst_task_seconds: float = 0
    standing_age: float = HPA_SYNC_SECONDS
    peers_short_for: float = 0
    was_throttled: bool = False
    """Whether a rate limit held the last backlog back, as it may the next."""
    plan: Plan | None = None

    def step(self, goal: Goal, seen: Observation) -> Plan:
        """Learn from one observation, and plan afresh."""
        return self.conclude(goal, seen, self.assess(goal, seen))

    def assess(self, goal: Goal, seen: Observation) -> Assessment:
        """Learn from one observation, and work out the slots that it calls for."""
        # Time that nobody observed, as across a restart, is left out and not taken for silence.
        seconds, wait = seen.now - self.plan.at if self.plan else 0.0, goal.wait_seconds
        if seen.follows_gap or not 0 <= seconds <= _MAX_GAP_SECONDS:
            seen, seconds, self.durations.running = replace(seen, arrived=0, started=0), 0.0, seen.running
        has_new_bucket = self._learn(goal, seen, seconds)
        known, assumed = self._estimates(goal, seen, seconds), self._assumed(goal, seen)
        steady, running = needs.steady(known, wait), needs.running(known, seen, self.lasting)
        bursts = max(needs.standing(known), self.forecast.need(known, wait, seen.now))
        # Pods that were there for a burst, or that only short tasks have kept busy, go with no delay.
        held = [
            steady,
            needs.backlog(known, seen, wait),
            *[running] * (known.task_seconds >= HPA_SYNC_SECONDS),
        ]
        need = max(
            (
                self._hold(max(held), goal, known, seen.now),
                bursts,
                running,
                needs.no_retreat(known, seen, wait),
                needs.upkeep(seen),
            ),
            key=lambda each: _pods(each, known),
        )
        cap, lasting_pods = self._cap(goal, known, seen, assumed), _pods(max(steady, bursts), known)
        return Assessment(need, cap, known, assumed, lasting_pods, seconds, has_new_bucket)

    def conclude(self, goal: Goal, seen: Observation, assessment: Assessment) -> Plan:
        """Plan this pool's part of an assessment."""
        (need, cap, known, assumed, needed, seconds, has_new_bucket), wait = assessment, goal.wait_seconds
        capped = cap is not None and cap.slots < need.slots
        share = self._share(cap if cap and capped else need, known, seen, seconds)
        replicas = _pods(share, known)
        self.shortfall.observe(seen, self.arrivals, seconds, wait=wait, asked=replicas, needed=needed)
        self.hpa_delay.observe(
            seconds, pods=seen.capacity.ready_pods + seen.capacity.starting_pods, asked=replicas
        )
        last = None if has_new_bucket else self.plan
        reason = share.reason if need.slots else "there is no work, and none is due"
        # At most one for each that is planned, since a fault of the whole pool would befall these too.
        if stand_ins := min(seen.capacity.failed_pods, replicas):
            reason += f"; and {stand_ins} more, in place of pods that take no tasks"
        self.plan = Plan(
            seen.now,
            replicas + stand_ins,
            reason,
            known,
            assumed=assumed,
            saturated=capped and self.guard.limit is not None,
            coming=(coming := last.coming if last else self.forecast.next_runs(known, wait, seen.now)),
            expects=last.expects if last else str(coming[0]) if coming else None,
            shortfall=self.shortfall.advice(known, seen.now, wait=wait),
        )
        return self.plan

    def for_another_goal(self) -> "Planner":
        """A copy with what is known of the queues, and nothing that was worked out for this goal."""
        fresh = replace(self, correction=Correction(), holding=Holding(), shortfall=Shortfall(), plan=None)
        return deepcopy(replace(fresh, standing_age=HPA_SYNC_SECONDS))

    def _learn(self, goal: Goal, seen: Observation, seconds: float) -> bool:
        """Update every estimate from one observation. Returns whether a bucket of arrivals has closed."""
        finished = seen.started - (seen.running - self.durations.running) if self.plan else 0
        self.variability = self.variability if seen.variability is None else seen.variability
        self.durations.add(
            seconds,
            running=seen.running,
            started=seen.started,
            finished=finished,
            variability=self.variability,
        )
        closed = self.arrivals.add(seen.arrived, seconds, memory_seconds=goal.memory_seconds)
        for count in closed:
            self.forecast.add_bucket(count, self.arrivals, self.durations, goal, seen.now)
        if self.forecast.rise:
            self.forecast.rise.add_work(seen, seconds, finished=finished)
        self.slots_per_pod = seen.capacity.slots_per_pod or self.slots_per_pod
        slots_per_pod = goal.slots_per_pod or self.slots_per_pod or 1
        self.guard.observe(seen, seconds, finished=finished, slots_per_pod=slots_per_pod)
        if self.plan:
            known = self.plan.estimates
            if self._is_beyond_steady_plan(seen, known):
                self.correction.pause()
            self.correction.observe(seen, seconds, arrival_rate=known.arrival_rate, wait=goal.wait_seconds)
        running, share = seen.running - seen.running_draining, min(1, seconds / _SMOOTHING_SECONDS)
        self.lasting = min(running, self.lasting + (running - self.lasting) * share) if self.plan else running
        self.prefetching = (
            self.prefetching if seen.capacity.prefetching is None else seen.capacity.prefetching
        )
        self.reserved += (seen.reserved - self.reserved) * share
        self.reserved = self.reserved if seen.reserved or (seen.running and self.reserved > _FADED) else 0
        return bool(closed)

    def _is_beyond_steady_plan(self, seen: Observation, known: Estimates) -> bool:
        """Whether tasks are late for a reason that more room in the steady plan would not mend."""
        rise = self.forecast.rise
        is_deep = seen.queued * known.task_seconds > known.lead_seconds * seen.running
        return bool((rise and rise.is_steep) or is_deep or self.shortfall.is_binding or self.guard.limit)

    def _estimates(self, goal: Goal, seen: Observation, seconds: float) -> Estimates:
        task_seconds = goal.task_seconds or self.durations.mean_seconds or ASSUMED_TASK_SECONDS
        start_seconds = goal.start_seconds or seen.capacity.start_seconds or ASSUMED_START_SECONDS
        is_foreseen, burst_slots = self.forecast.accounts_for(seen.now), goal.burst_slots
        self.standing_age += seconds
        if burst_slots is None:
            burst_slots = self._standing_slots(goal, seen, task_seconds, start_seconds + HPA_SYNC_SECONDS)
        given = self.forecast.usual_rate if is_foreseen and goal.arrival_rate is None else goal.arrival_rate
        arrival_rate, sure_rate = self._rates(goal, task_seconds) if given is None else (given, given)
        return Estimates(
            arrival_rate=arrival_rate,
            sure_rate=sure_rate,
            margin=self.correction.margin,
            task_seconds=task_seconds,
            start_seconds=start_seconds,
            slots_per_pod=goal.slots_per_pod or self.slots_per_pod or 1,
            prefetching=self.prefetching,
            reserved=self.reserved,
            burst_slots=burst_slots,
            variability=self.variability,
            hpa_holds=self.hpa_delay.is_long,
        )

    def _cap(self, goal: Goal, known: Estimates, seen: Observation, assumed: tuple[str, ...]) -> Need | None:
        caps, ready_slots = [], seen.capacity.ready_slots(known.slots_per_pod)
        if seen.is_throttled or (seen.queued >= 1 and seen.running >= ready_slots > 0):
            self.was_throttled = seen.is_throttled
        if seen.is_throttled:
            caps.append(Need(max(ready_slots, 1), needs.THROTTLED))
        elif self.was_throttled and not ready_slots:
            caps.append(
                Need(known.slots_per_pod, "one pod will show whether a rate limit holds these tasks back")
            )
        if {"task_seconds", "slots_per_pod"} & set(assumed):
            more = max(0, FIRST_PODS - seen.capacity.ready_pods)
            slots = ready_slots + more * known.slots_per_pod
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
                    f"is the limit and more than {counted(limit.slots, 'slot')} would not help; {plan}",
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
        parts = f"the queues need {counted(need.slots, 'slot')}, of which this pool has {math.ceil(share):,}"
        return Need(share, f"{need.reason}; {parts}")

    def _assumed(self, goal: Goal, seen: Observation) -> tuple[str, ...]:
        sources = {
            "task_seconds": goal.task_seconds or self.durations.mean_seconds,
            "start_seconds": goal.start_seconds or seen.capacity.start_seconds,
            "slots_per_pod": goal.slots_per_pod or self.slots_per_pod,
        }
        return tuple(name for name, value in sources.items() if not value)

    def _rates(self, goal: Goal, task_seconds: float) -> tuple[float, float]:
        """The arrival rate, and the part of it that is sure."""
        # A burst shorter than a task, or than the wait that is allowed, is no rate that goes on.
        shortest = max(task_seconds, goal.wait_seconds)
        if not self.arrivals.over(max(_SILENCE_SECONDS, 2 * shortest)).tasks:
            return 0, 0
        tasks, seconds = self.arrivals.rate
        # Pods ordered for a burst that is already provided for would come after it.
        if self.standing_rate > (calmer := self.arrivals.over(max(_SILENCE_SECONDS, 2 * shortest))).value / 2:
            tasks, seconds = min(calmer, Rate(tasks, seconds), key=lambda each: each.value)
        if seconds < shortest:
            return tasks / shortest, tasks / shortest / 2
        return tasks / seconds, max(tasks / 2, tasks - _DEVIATIONS * math.sqrt(tasks)) / seconds

    def _hold(self, need: Need, goal: Goal, known: Estimates, now: float) -> Need:
        change = min(_CHANGE_SECONDS + _DRAIN_SHARE * known.task_seconds, goal.memory_seconds / 4)
        wanted = _pods(need, known)
        longest = HPA_SYNC_SECONDS if known.hpa_holds else max(_LONGEST_HOLD_SECONDS, known.task_seconds)
        pods = self.holding.pods(wanted, now, change_seconds=change, longest_seconds=longest)
        reason = f"it holds for a moment before going down to {counted(wanted, 'pod')}"
        return Need(pods * known.slots_per_pod, reason) if pods > wanted else need

    def _standing_slots(
        self, goal: Goal, seen: Observation, task_seconds: float, lead_seconds: float
    ) -> float:
        counts, forecast = self.arrivals.counts, self.forecast
        if self.standing_age >= HPA_SYNC_SECONDS and not (forecast.rise and forecast.accounts_for(seen.now)):
            strays, self.standing_age = forecast.strays(seen.now - goal.memory_seconds), 0
            bursts = len(strays) + forecast.is_in_large_burst
            if bursts == 1 and strays and seen.now - strays[0].at - strays[0].seconds > INSURED_SECONDS:
                bursts = 0
            self.standing_rate = standing_rate(
                counts,
                bursts=bursts,
                wait_seconds=goal.wait_seconds,
                lead_seconds=lead_seconds,
            )
            self.burst_task_seconds = fmean([each.task_seconds or task_seconds for each in strays] or [0])
        task_seconds = goal.task_seconds or self.burst_task_seconds or task_seconds
        return standing_slots(counts, rate=self.standing_rate, task_seconds=task_seconds)


def _pods(need: Need, known: Estimates) -> int:
    return min(math.ceil(need.slots / known.slots_per_pod - 1e-9), MAX_PODS)
