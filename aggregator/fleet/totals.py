"""The fleet's running totals. A changed pod takes its old figures out, and puts its new ones in.

Workers are totalled by their setup, and pods by their shape. A pool has few of either, so what follows costs
the same for ten pods as for ten thousand.
"""

from collections import defaultdict
from collections.abc import Set
from itertools import zip_longest
from types import MappingProxyType

from msgspec.structs import astuple

from aggregator.model.fleet import Departed, Fleet
from aggregator.model.pod import Pod, Shape
from aggregator.model.worker import Counts, Group, NodePid, OwnHeartbeat, Setup, Worker


class _GroupTotals:
    """One group's workers and sums, and the frozen copy of those while nothing changes."""

    __slots__ = ("counts", "frozen", "running", "workers")

    def __init__(self) -> None:
        self.workers: dict[int, Worker] = {}
        self.running = 0
        self.counts: dict[str, list[int]] = {}
        """By queue: the sums of the fields of Counts, from `running` to `limited`."""
        self.frozen: Group | None = None

    def freeze(self, setup: Setup, is_full: bool) -> Group:
        if not self.frozen:
            self.counts = {queue: sums for queue, sums in self.counts.items() if any(sums)}
            counts = MappingProxyType({queue: Counts(queue, *sums) for queue, sums in self.counts.items()})
            workers = tuple(self.workers.values())
            running = None if workers[0].running is None else self.running
            holding = workers if any(each.due for each in counts.values()) else ()
            latest_first = sorted((pair for each in holding for pair in each.due_since), reverse=True)
            due_since = MappingProxyType(dict(latest_first))
            self.frozen = Group(setup, is_full, workers, running, counts, due_since)
        return self.frozen


class Totals:
    """Every pod, and the sums of their workers."""

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        self._reshaped: dict[str, Pod | None] = {}
        self._groups: dict[tuple[Setup, bool], _GroupTotals] = defaultdict(_GroupTotals)
        self._shapes: dict[Shape, dict[str, None]] = {}
        self._frozen_shapes: dict[Shape, tuple[str, ...]] = {}

    def recount(self, before: Worker | None, worker: Worker | None) -> None:
        """Take a worker's old figures out of the sums, and put its new ones in."""
        if before:
            del self._count(before, -1).workers[id(before)]
        if worker:
            self._count(worker, 1).workers[id(worker)] = worker

    def put(self, pod_id: str, pod: Pod | None) -> bool:
        """Replace a pod's figures, or with None remove them. Returns whether more than its counts changed."""
        old = self.pods.get(pod_id) if pod else self.pods.pop(pod_id, None)
        for before, worker in zip_longest(old.workers if old else (), pod.workers if pod else ()):
            self.recount(before, worker)
        if pod:
            self.pods[pod_id] = pod
        if old and pod and old.shape == pod.shape and all(map(_is_the_same_worker, old.workers, pod.workers)):
            return False
        self._reshaped.setdefault(pod_id, old)
        if old:
            del self._shapes[old.shape][pod_id]
            self._frozen_shapes.pop(old.shape, None)
        if pod:
            self._shapes.setdefault(pod.shape, {})[pod_id] = None
            self._frozen_shapes.pop(pod.shape, None)
        return True

    def take_reshaped(self) -> dict[str, Pod | None]:
        """Each pod that has come, gone or changed in more than counts since the last call, as it was."""
        reshaped, self._reshaped = self._reshaped, {}
        return reshaped

    def freeze(
        self, heard: dict[NodePid, OwnHeartbeat], departed: dict[NodePid, Departed], shared_names: Set[str]
    ) -> Fleet:
        """The totals as they are now, in a form that never changes."""
        for key in [key for key, group in self._groups.items() if not group.workers]:
            del self._groups[key]
        for shape in self._shapes.keys() - self._frozen_shapes.keys():
            if self._shapes[shape]:
                self._frozen_shapes[shape] = tuple(self._shapes[shape])
            else:
                del self._shapes[shape]
        return Fleet(
            tuple([group.frozen or group.freeze(*key) for key, group in self._groups.items()]),
            MappingProxyType(self._frozen_shapes.copy()),
            MappingProxyType(self.pods.copy()),
            MappingProxyType(heard.copy()),
            MappingProxyType(departed.copy()),
            frozenset(shared_names),
        )

    def _count(self, worker: Worker, sign: int) -> _GroupTotals:
        group = self._groups[worker.setup, worker.is_full]
        group.running += sign * (worker.running or 0)
        group.frozen = None
        for each in worker.counts:
            sums = group.counts.get(each.queue) or group.counts.setdefault(each.queue, [0] * 7)
            sums[0] += sign * each.running
            # Most workers hold nothing but their running tasks.
            if each.unacknowledged or each.reserved or each.stranded or each.scheduled or each.fell_due:
                sums[1:] = [was + sign * more for was, more in zip(sums[1:], astuple(each)[2:], strict=False)]
        return group


def _is_the_same_worker(before: Worker, worker: Worker) -> bool:
    return (
        before.key == worker.key and before.node_pid == worker.node_pid and before.finding == worker.finding
    )
