"""The scaling rules that are compared. Each sees only what its real counterpart can."""

from typing import Protocol

from aggregator.planner.inputs import Capacity, Goal, Observation
from aggregator.planner.planner import Planner
from headroom.autoscaler import Metric
from headroom.simulation.fleet import Fleet


class Policy(Protocol):
    """A rule that gives the HPA its metric."""

    @property
    def period_seconds(self) -> int:
        """The time between two of its looks."""

    def look(self, fleet: Fleet) -> Metric:
        """The metric for the fleet as it is now."""


class TargetWait:
    """The production planner, told what the aggregator would tell it."""

    period_seconds = 1

    def __init__(self, goal: Goal) -> None:
        self._goal = goal
        self.planner = Planner()
        self._arrived = self._started = 0

    def look(self, fleet: Fleet) -> Metric:
        """The pods that the planner asks for."""
        shape, has_pods = fleet.shape, fleet.ready_pods > 0
        seen = Observation(
            now=fleet.now,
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
        )
        self._arrived, self._started = fleet.arrived, len(fleet.waits)
        return Metric(self.planner.step(self._goal, seen).replicas, 1, per_pod=True)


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
        """The load."""
        slots = max(1, fleet.ready_pods * fleet.shape.slots)
        return Metric(100 * (fleet.running_on_ready + fleet.queued) / slots, self._target, per_pod=False)
