"""What each pod's deletion would interrupt, and when that is worth telling Kubernetes."""

import math
import re
from collections.abc import Collection

from aggregator.model.apps import is_listed
from aggregator.model.grouping import grouped
from aggregator.model.pod import Pod
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import deciding
from aggregator.model.worker import Worker
from aggregator.scaling.sizing import pods_in, trigger_size
from heartbeat.models import PodIdentity, State

PATCHES_PER_SECOND = 5
"""The most pods to patch in a second. Frequent updates of the cost load Kubernetes' API server."""
POD_SECONDS = 3.0
"""The least time between two patches of one pod, whose cost cannot be fresher than its heartbeat."""
SLOW_POD_SECONDS = 60.0
"""The least time between two patches of one pod, once its pool has not shrunk in PATIENCE_SECONDS."""
PATIENCE_SECONDS = 900.0
"""A pool that does not shrink in this time is being held, as by minReplicaCount."""

_ORDINAL = re.compile(r"-\d{1,4}$")


def cost_of(pod: Pod) -> int:
    """A pod's deletion cost: 0 when idle, and one more each time its work doubles, so it seldom changes."""
    return math.ceil(sum(_work(pod, worker) for worker in pod.workers)).bit_length()


def _work(pod: Pod, worker: Worker) -> float:
    """A worker's work in progress: one for each task that it has, and one for each second they have run."""
    running = worker.setup.slots if worker.running is None else worker.running
    held = sum(each.due + each.scheduled for each in worker.counts)
    return running + held + sum(max(0, seconds) for _, seconds in pod.task_seconds(worker))


def shrinking_pools(snapshot: Snapshot) -> dict[str, int]:
    """The pools that every trigger would have smaller, with their sizes. The HPA follows after its window."""
    registered = grouped(
        (pool, each)
        for each in snapshot.coverage.current_registrations
        for pool in snapshot.coverage.pools_of(each.trigger)
    )
    return {
        pool: pods
        for pool, found in registered.items()
        if (pods := pods_in([pool], snapshot)) > 1
        and all(trigger_size(each.trigger, snapshot).would_shrink for each in deciding(found))
    }


class PatchScheduler:
    """Chooses the patches to make in one second."""

    def __init__(self, namespaces: Collection[str]) -> None:
        self._namespaces = namespaces
        self._marked: dict[PodIdentity, tuple[int, float]] = {}
        self._shrinking: dict[tuple[str, int], float] = {}

    def due(self, snapshot: Snapshot) -> list[tuple[PodIdentity, int]]:
        """The pods whose costs are most out of date, each with its right cost."""
        now = snapshot.now
        self._marked = {pod: mark for pod, mark in self._marked.items() if pod.id in snapshot.fleet.pods}
        self._shrinking = {each: self._shrinking.get(each, now) for each in shrinking_pools(snapshot).items()}
        wrong = []
        for (pool, _), since in self._shrinking.items():
            pause = SLOW_POD_SECONDS if now - since > PATIENCE_SECONDS else POD_SECONDS
            for each in filter(heeds_cost, snapshot.fleet.pods_of(pool)):
                if not (pod := each.identity) or not is_listed(pod.namespace, self._namespaces):
                    continue
                cost = cost_of(each)
                # An earlier lease holder may have left any cost.
                marked, at = self._marked.get(pod, (None, -math.inf))
                if cost != marked and abs(now - at) >= pause:
                    wrong.append((-abs(cost - (marked or 0)), at, pod.id, pod, cost))
        return [(pod, cost) for *_, pod, cost in sorted(wrong)[:PATCHES_PER_SECOND]]

    def note(self, pod: PodIdentity, cost: int, now: float) -> None:
        """Remember a patch that has been made."""
        self._marked[pod] = cost, now


def heeds_cost(pod: Pod) -> bool:
    """Whether a cost matters for this pod. An unready pod goes first anyway, and a StatefulSet ignores it."""
    return pod.shape.state is State.READY and not _ORDINAL.search(pod.name)
