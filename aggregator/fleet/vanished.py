"""Workers that go without a goodbye, or lose the broker.

Their pods may still be Ready, and the HPA multiplies a Value metric by the Ready pods. So for a while,
the load on the workers that we still see would read as a spike.
"""

import math
from collections.abc import Sequence

from aggregator.model.grouping import grouped
from aggregator.model.pod import SeenPod
from aggregator.model.worker import OwnHeartbeat, Vanished, Worker
from heartbeat.models import State

DOUBT_SECONDS = 15.0
"""One sync of the HPA, by when Kubernetes has usually caught up with the pods."""
MOST_DOUBT_SECONDS = 40.0
"""Celery's longest pause before it reconnects, and a margin."""
_RECONNECT_MARGIN_SECONDS = 8.0
"""For a worker that has reconnected to start consuming again, and be reported."""


class VanishedWorkers:
    """Compares each snapshot's workers with the last one's."""

    def __init__(self) -> None:
        self._before: Sequence[Worker] = ()
        self._vanished: dict[str, Vanished] = {}
        self._updated_at = self._unsettled_until = 0.0
        self._is_interrupted = False

    def interrupt(self) -> None:
        """Note a gap in our reading, which may have been an outage for the workers too."""
        self._is_interrupted = bool(self._before)

    def update(self, workers: Sequence[Worker], pods: Sequence[SeenPod], now: float) -> list[Vanished]:
        """The workers that have vanished lately, and have not come back."""
        if self._is_interrupted:
            until = now + _reconnect_seconds(now - self._updated_at)
            self._unsettled_until, self._is_interrupted = max(until, self._unsettled_until), False
        present, is_ready = {worker.key: worker for worker in workers}, State.READY
        ready = {worker.key for worker in workers if worker.state is is_ready}
        gone = [each for each in self._before if each.key not in ready and each.state is is_ready]
        missed = _unexplained([each for each in gone if each.key not in present], workers, pods, now)
        missed += [each for each in gone if each.key in present and self._is_cut_off(present[each.key], now)]
        until = max(now + DOUBT_SECONDS, self._unsettled_until)
        self._vanished |= {each.key: Vanished(each.queues, each.slots, until) for each in missed}
        self._before, self._updated_at = workers, now
        self._vanished = {
            key: each
            for key, each in self._vanished.items()
            if not (key in ready and present[key].placed) and 0 < each.until - now <= MOST_DOUBT_SECONDS
        }
        return list(self._vanished.values())

    def _is_cut_off(self, worker: Worker, now: float) -> bool:
        if worker.state is State.DRAINING:
            # A worker also says goodbye when it is about to reconnect.
            return now < self._unsettled_until and not (worker.pod and worker.pod.heartbeat.drain)
        return worker.state in (State.DISCONNECTED, State.STARTING)


def _reconnect_seconds(outage_seconds: float) -> float:
    """How long workers may take to return after an outage. Each try waits 2 s longer than the last."""
    return min(
        max(DOUBT_SECONDS, 2 * math.sqrt(max(0, outage_seconds)) + _RECONNECT_MARGIN_SECONDS),
        MOST_DOUBT_SECONDS,
    )


def _unexplained(
    gone: Sequence[Worker], workers: Sequence[Worker], pods: Sequence[SeenPod], now: float
) -> list[Worker]:
    """Those of the gone workers that no sidecar saw go, and that are neither heard nor replaced."""
    if not gone:
        return []
    watched = {pod.id for pod in pods if not pod.is_stale(now)}
    nodes = {each.own_heartbeat.node for each in gone if each.own_heartbeat}
    by_node = grouped(
        (heard.node, heard) for each in workers if (heard := each.likely_heartbeat) and heard.node in nodes
    )

    def is_accounted_for(last: OwnHeartbeat | None) -> bool:
        return last is not None and (
            last.pod_id in watched
            or any(
                each.pid == last.pid or (each.started_at or 0) >= last.heard_at
                for each in by_node.get(last.node, ())
            )
        )

    return [each for each in gone if not (each.place in watched or is_accounted_for(each.own_heartbeat))]
