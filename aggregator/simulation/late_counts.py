"""The production planner on a broker whose counts are late, as SQS's are."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence

from aggregator.brokers.sqs.address import LAG_SECONDS
from aggregator.model.worker import REPORT_LAG_SECONDS
from aggregator.planner.inputs import Goal, QueueObservation
from aggregator.queues.arrivals import ArrivalCounter, ArrivalOrder
from aggregator.queues.late_count import LateCount
from aggregator.simulation.fleet import Fleet
from aggregator.simulation.policies import News, TargetWait


class _Queue:
    def __init__(self) -> None:
        self.counts: deque[float] = deque()
        self.late = LateCount()
        self.arrivals = ArrivalCounter()
        self.order = ArrivalOrder()
        self.started = 0


class LateTargetWait(TargetWait):
    """It is told only the late count and what the taps report: no arrivals, names or ages."""

    def __init__(
        self, goal: Goal, targets: Mapping[str, float], *, clock_offset: float, late_seconds: int
    ) -> None:
        """The counts are `late_seconds` old. The aggregator is not told that, and allows for the most."""
        super().__init__(goal, targets, clock_offset=clock_offset)
        self._late_seconds = late_seconds
        self._queues: dict[str, _Queue] = defaultdict(_Queue)

    def observe_queues(
        self, names: Sequence[str], target: float, fleet: Fleet, news: News
    ) -> QueueObservation:
        """What the aggregator would make of these queues."""
        true = super().observe_queues(names, target, fleet, news)
        own = self._queues[names[0]]
        now = fleet.now
        for task, wait in zip(fleet.started[own.started :], fleet.waits[own.started :], strict=True):
            if task.queue in names and fleet.shape.is_tapped:
                own.late.note_starts(task.at + wait, wait, 1)
        own.started = len(fleet.started)
        own.counts.append(true.queued)
        count = own.counts.popleft() if len(own.counts) > self._late_seconds else 0
        is_free = fleet.shape.is_tapped and fleet.running_on_ready < fleet.ready_pods * fleet.shape.slots
        queued = own.late.queued(count, LAG_SECONDS, now, 1, has_free_slots=is_free)
        stock, lag = queued + true.reserved, REPORT_LAG_SECONDS + LAG_SECONDS
        arrived = own.arrivals.update(now, stock=stock, started=true.started, lag_seconds=lag)
        own.order.take(true.started)
        own.order.add(now, stock - own.order.count)
        own.order.take(own.order.count - stock)
        return true._replace(
            arrived=arrived,
            queued=queued,
            queued_mix=(),
            lag_seconds=LAG_SECONDS,
            oldest_seconds=max(0, now - own.order.earliest),
        )
