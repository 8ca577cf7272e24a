"""Workers that go without a goodbye, or lose the broker.

Their pods may still be Ready, and the HPA multiplies a Value metric by the Ready pods. So for a while,
the load on the workers that we still see would read as a spike.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from aggregator.pods import SeenPod
from aggregator.workers import Worker
from heartbeat.models import State

DOUBT_SECONDS = 15.0
MOST_DOUBT_SECONDS = 40.0
_TOLERATED_SHARE = 0.2


@dataclass(frozen=True, slots=True)
class Vanished:
    queues: frozenset[str]
    slots: int
    until: float


def would_mislead(*, missing: float, slots: int) -> bool:
    return missing > 0 and missing >= _TOLERATED_SHARE * (missing + slots)


class Vanishings:
    def __init__(self) -> None:
        self._before: Sequence[Worker] = ()
        self._vanished: dict[str, Vanished] = {}
        self._updated_at = self._unsettled_until = 0.0
        self._is_interrupted = False

    def interrupt(self) -> None:
        """Our outage may have been the workers' too."""
        self._is_interrupted = bool(self._before)

    def update(self, workers: Sequence[Worker], pods: Sequence[SeenPod], now: float) -> list[Vanished]:
        if self._is_interrupted:
            until = now + _reconnect_seconds(now - self._updated_at)
            self._unsettled_until, self._is_interrupted = max(until, self._unsettled_until), False
        present = {worker.key: worker for worker in workers}
        ready = {worker.key for worker in workers if worker.state is State.READY}
        gone = [each for each in self._before if each.key not in ready and each.state is State.READY]
        watched = {pod.id for pod in pods if not pod.is_stale(now)} if gone else set()
        for worker in gone:
            if self._is_missed(worker, present.get(worker.key), watched, now):
                until = max(now + DOUBT_SECONDS, self._unsettled_until)
                self._vanished[worker.key] = Vanished(worker.queues, worker.slots, until)
        self._before, self._updated_at = workers, now
        self._vanished = {
            key: each
            for key, each in self._vanished.items()
            if not (key in ready and present[key].placed) and 0 < each.until - now <= MOST_DOUBT_SECONDS
        }
        return list(self._vanished.values())

    def _is_missed(self, before: Worker, after: Worker | None, watched: set[str], now: float) -> bool:
        if after is None:
            is_watched = before.pod and before.pod.id in watched
            return not (is_watched or (before.voice and (before.voice.left or before.voice.is_fresh(now))))
        if after.state is State.DRAINING:
            # Celery also says goodbye when it is about to reconnect.
            return now < self._unsettled_until and not (after.pod and after.pod.heartbeat.drain)
        return after.state in (State.DISCONNECTED, State.STARTING)


def _reconnect_seconds(outage_seconds: float) -> float:
    """Celery waits 2 s longer before each try, up to 32 s."""
    return min(max(DOUBT_SECONDS, 2 * math.sqrt(max(0, outage_seconds)) + 8), MOST_DOUBT_SECONDS)
