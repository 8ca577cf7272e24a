"""The scaling rules that are compared. Each sees only what its real counterpart can."""

from collections import deque
from typing import Protocol

from aggregator.planner.inputs import Capacity, Goal, Observation
from aggregator.planner.moments import Moments
from aggregator.planner.planner import Planner
from headroom.autoscaler import Metric
from headroom.simulation.fleet import Fleet

_LAG_SECONDS = 2
"""The mean age of what a plan rests on when KEDA reads it: half a heartbeat, and half of two samples."""
_MEASURED_EVERY_SECONDS = 5
"""Measured waits and durations reach the planner a slice at a time."""


class Policy(Protocol):
    """A rule that gives the HPA its metric."""

    @property
    def period_seconds(self) -> int:
        """The time between two of its looks."""

    def look(self, fleet: Fleet) -> Metric:
        """The metric for the fleet as it is now."""


class TargetWait:
    """The production planner, told what the aggregator would tell it, and as late."""

    period_seconds = 1

    def __init__(self, goal: Goal, *, clock_offset: float = 0) -> None:
        self._goal = goal
        self._clock_offset = clock_offset
        self.planner = Planner()
        self._on_the_way: deque[Observation] = deque()
        self.shortfall: str | None = None
        self._moments = Moments()
        self._arrived = self._started = self._judged = self._finished = 0

    def look(self, fleet: Fleet) -> Metric:
        """The pods that the planner asks for."""
        self._on_the_way.append(self._observe(fleet))
        if len(self._on_the_way) <= _LAG_SECONDS:
            return Metric(fleet.ready_pods + fleet.starting_pods, 1, per_pod=True)
        plan = self.planner.step(self._goal, self._on_the_way.popleft())
        self.shortfall = plan.shortfall or self.shortfall
        return Metric(plan.replicas, 1, per_pod=True)

    def _observe(self, fleet: Fleet) -> Observation:
        shape, has_pods, waits = fleet.shape, fleet.ready_pods > 0, []
        if round(fleet.now) % _MEASURED_EVERY_SECONDS == 0:
            waits, self._judged = fleet.waits[self._judged :], len(fleet.waits)
            durations, self._finished = fleet.durations[self._finished :], fleet.finished
            self._moments = self._moments.add((each, 1) for each in durations)
        seen = Observation(
            now=self._clock_offset + fleet.now + _LAG_SECONDS,
            arrived=fleet.arrived - self._arrived,
            started=len(fleet.waits) - self._started,
            running=fleet.running,
            running_draining=fleet.running - fleet.running_on_ready,
            queued=fleet.queued,
            reserved=fleet.reserved,
            capacity=Capacity(
                ready_pods=fleet.ready_pods,
                starting_pods=fleet.starting_pods,
                slots_per_pod=shape.slots if has_pods else None,
                prefetching=shape.prefetch > 0 if has_pods else None,
                start_seconds=shape.start_seconds if fleet.has_started_a_pod else None,
            ),
            oldest_seconds=fleet.oldest_seconds,
            judged=len(waits),
            late=sum(each > self._goal.wait_seconds for each in waits),
            variability=self._moments.variability if shape.is_tapped else None,
        )
        self._arrived, self._started = fleet.arrived, len(fleet.waits)
        return seen


class ListLength:
    """KEDA's `redis` scaler."""

    period_seconds = 15

    def __init__(self, target: float) -> None:
        self._target = target

    def look(self, fleet: Fleet) -> Metric:
        """The length of the list."""
        return Metric(fleet.queued, self._target, per_pod=True)


class LoadFormula:
    """100 x (running + queued) / slots, as keda-celery-scaler has it."""

    period_seconds = 15

    def __init__(self, target: float) -> None:
        self._target = target

    def look(self, fleet: Fleet) -> Metric:
        """The running and queued tasks, as a percentage of the ready slots."""
        slots = max(1, fleet.ready_pods * fleet.shape.slots)
        return Metric(100 * (fleet.running_on_ready + fleet.queued) / slots, self._target, per_pod=False)
