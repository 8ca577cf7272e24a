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
    running: float | None
    publish_rate: float | None
    finish_rate: float | None
    wait_seconds: float | None
    pods: int
    wanted_pods: int | None


def own_running(name: str, snapshot: Snapshot) -> float | None:
    """A queue's own tasks that run on workers which are not draining."""
    demand = snapshot.demand(frozenset([name]))
    if demand.running is None:
        return None
    # A worker that does not tell is taken to be full while work waits.
    assumed = demand.running - sum(each.running or 0 for each in demand.groups if each.setup.is_ready)
    return round(snapshot.queues[name].running + assumed, 1)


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
        running=own_running(name, snapshot),
        publish_rate=queue.flow.publish_rate,
        finish_rate=queue.finish_rate,
        wait_seconds=queue.mean_wait_seconds,
        pods=size.pods,
        wanted_pods=size.wanted,
    )
