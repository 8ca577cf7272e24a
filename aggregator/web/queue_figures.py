"""One queue's numbers at one moment, as the charts, the API and Prometheus have them. None is unknown."""

from typing import NamedTuple

from aggregator.model.snapshot import Snapshot
from aggregator.scaling.sizing import queue_size


class QueueFigures(NamedTuple):
    """One queue's numbers. They are stored as a list, so a new field goes last."""

    load: float | None
    queued: float | None
    reserved: float | None
    scheduled: float | None
    running: int | None
    publish_rate: float | None
    finish_rate: float | None
    wait_seconds: float | None
    pods: int
    wanted_pods: int | None


def figures_of(name: str, snapshot: Snapshot) -> QueueFigures:
    """A queue's numbers in this snapshot."""
    demand, size = snapshot.demand(frozenset([name])), queue_size(name, snapshot)
    tasks, queue = demand.tasks, snapshot.queues[name]
    is_read = not queue.unread
    return QueueFigures(
        load=None if demand.doubt else demand.load,
        queued=tasks.queued if is_read else None,
        reserved=tasks.reserved if is_read else None,
        scheduled=tasks.scheduled if is_read else None,
        running=demand.running,
        publish_rate=queue.flow.publish_rate,
        finish_rate=queue.finish_rate,
        wait_seconds=queue.mean_wait_seconds,
        pods=size.pods,
        wanted_pods=size.wanted,
    )
