"""The scaling rules that are compared. Each sees only what its real counterpart can."""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple, Protocol

from aggregator.model.grouping import grouped
from aggregator.model.moments import Moments
from aggregator.model.queue import Durations
from aggregator.planner.inputs import Capacity, Goal, Observation, QueueObservation
from aggregator.planner.planner import Planner
from aggregator.planner.sharing import planned_as, weights_of
from aggregator.queues.names import TaskNames, mix_of
from aggregator.simulation.autoscaler import Metric
from aggregator.simulation.fleet import Fleet
from aggregator.simulation.queues import Arrival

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


class News(NamedTuple):
    """What one look finds of all the queues."""

    arrived: Counter[str]
    started: Counter[str]
    draining: Sequence[str]
    """The queue of each task that runs on a draining pod."""
    reserved: Sequence[Arrival]
    waits: Mapping[str, Sequence[float]]


class TargetWait:
    """The production planner, told what the aggregator would tell it, and as late."""

    def __init__(
        self,
        goal: Goal,
        targets: Mapping[str, float] | None = None,
        *,
        clock_offset: float = 0,
        period_seconds: int = 1,
    ) -> None:
        """A period of 5 s replays a long history in a fraction of the time."""
        self.period_seconds = period_seconds
        self._goal, self._targets = goal, targets or {}
        self._clock_offset = clock_offset
        self.planner = Planner()
        self._on_the_way: deque[Observation] = deque()
        self.shortfall: str | None = None
        self._moments: dict[str, Moments] = defaultdict(Moments)
        self._names = TaskNames()
        self._parts: Mapping[str, tuple[Sequence[str], float]] = {}
        self._weights: Mapping[str, float] = {}
        self._arrived = self._started = self._judged = self._finished = 0

    def look(self, fleet: Fleet) -> Metric:
        """The pods that the planner asks for."""
        self._on_the_way.append(self._observe(fleet))
        if len(self._on_the_way) * self.period_seconds <= _LAG_SECONDS:
            return Metric(fleet.ready_pods + fleet.starting_pods, 1, per_pod=True)
        plan = self.planner.step(self._goal, self._on_the_way.popleft())
        self.shortfall = plan.shortfall or self.shortfall
        return Metric(plan.replicas, 1, per_pod=True)

    def _observe(self, fleet: Fleet) -> Observation:
        shape, has_pods = fleet.shape, fleet.ready_pods > 0
        news = News(
            Counter(task.queue for task in fleet.arrivals[self._arrived : fleet.arrived]),
            Counter(task.queue for task in fleet.started[self._started :]),
            [task.queue for task in fleet.running_on_draining],
            fleet.reserved,
            self._measure(fleet) if round(fleet.now) % _MEASURED_EVERY_SECONDS == 0 else {},
        )
        self._arrived, self._started = fleet.arrived, len(fleet.started)
        if not self._parts:
            self._parts = planned_as(
                {name: self._targets.get(name, self._goal.wait_seconds) for name in fleet.queues.tasks}
            )
            self._weights = weights_of(shape.order)
        queues = {name: self.observe_queues(*part, fleet, news) for name, part in self._parts.items()}
        capacity = Capacity(
            ready_pods=fleet.ready_pods,
            starting_pods=fleet.starting_pods,
            slots_per_pod=shape.slots if has_pods else None,
            prefetching=shape.prefetch > 0 if has_pods else None,
            start_seconds=shape.start_seconds if fleet.has_started_a_pod else None,
        )
        return Observation(self._clock_offset + fleet.now + _LAG_SECONDS, queues, capacity)

    def observe_queues(
        self, names: Sequence[str], target: float, fleet: Fleet, news: News
    ) -> QueueObservation:
        """What the planner is told of some queues, which it plans for as one."""
        first, queues = names[0], [fleet.queues.tasks[name] for name in names]
        reserved = [task for task in news.reserved if task.queue in names]
        oldest = min(
            [task.at for task in reserved] + [each[0].at for each in queues if each], default=fleet.now
        )
        judged = [wait for name in names for wait in news.waits.get(name, ())]
        return QueueObservation(
            arrived=sum(map(news.arrived.__getitem__, names)),
            started=sum(map(news.started.__getitem__, names)),
            running=sum(map(fleet.running_by_queue.__getitem__, names)),
            running_draining=sum(map(news.draining.count, names)),
            queued=(queued := sum(map(len, queues))),
            reserved=len(reserved),
            queued_mix=mix_of(first, fleet.queues.names[first], self._names.durations)
            if queued and len(names) == 1
            else (),
            oldest_seconds=fleet.now - oldest,
            judged=len(judged),
            late=sum(each > target for each in judged),
            variability=self._moments[first].variability,
            wait_seconds=target,
            weight=self._weights.get(first),
        )

    def _measure(self, fleet: Fleet) -> Mapping[str, Sequence[float]]:
        """Take in the new durations, which only the tap tells. Returns each queue's new waits."""
        ended = fleet.ended[self._finished :] if fleet.shape.is_tapped else []
        for (queue, name), took in grouped(((task.queue, task.name), took) for task, took in ended).items():
            self._moments[queue] = self._moments[queue].add((each, 1) for each in took)
            self._names.add_durations(queue, name, Durations(len(took), fmean(took), max(took)))
        waits = zip(fleet.started[self._judged :], fleet.waits[self._judged :], strict=True)
        self._judged, self._finished = len(fleet.waits), fleet.finished
        return grouped((task.queue, wait) for task, wait in waits)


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
