"""Workers that go without a goodbye, or lose the broker.

Their pods may still be Ready, and the HPA multiplies a Value metric by the Ready pods. So for a while,
the load on the workers that we still see would read as a spike.
"""

import math
from collections.abc import Mapping

from aggregator.model.fleet import Fleet, Vanished
from aggregator.model.pod import Pod
from aggregator.model.worker import Setup, Worker
from heartbeat.models import State

DOUBT_SECONDS = 15.0
"""One sync of the HPA, by when Kubernetes has usually caught up with the pods."""
MOST_DOUBT_SECONDS = 40.0
"""Celery's longest pause before it reconnects, and a margin."""
_RECONNECT_MARGIN_SECONDS = 8.0
"""For a worker that has reconnected to start consuming again, and be reported."""


class VanishedWorkers:
    """Looks at each ready worker that has ceased to be."""

    def __init__(self) -> None:
        self._vanished: dict[tuple[str, str], Vanished] = {}
        """By the ids of the pod and the worker."""
        self._updated_at = self._unsettled_until = 0.0
        self._had_workers = self._is_interrupted = False

    def interrupt(self) -> None:
        """Note a gap in our reading, which may have been an outage for the workers too."""
        self._is_interrupted = self._had_workers

    def update(self, fleet: Fleet, reshaped: Mapping[str, Pod | None], now: float) -> list[Vanished]:
        """The workers that have vanished lately, and have not come back."""
        if self._is_interrupted:
            until = now + _reconnect_seconds(now - self._updated_at)
            self._unsettled_until = max(until, self._unsettled_until)
            self._is_interrupted = False
        self._had_workers, self._updated_at = bool(fleet.groups), now
        until = max(now + DOUBT_SECONDS, self._unsettled_until)
        for was in (each for old in reshaped.values() if old for each in old.workers if each.setup.is_ready):
            setup = _setup_now(fleet, was.pod_id, was.key)
            if self._is_cut_off(setup, now) if setup else not _is_accounted_for(was, fleet):
                self._vanished[was.pod_id, was.key] = Vanished(was.setup.queues, was.setup.slots, until)
        self._vanished = {
            key: each
            for key, each in self._vanished.items()
            if 0 < each.until - now <= MOST_DOUBT_SECONDS
            and not ((setup := _setup_now(fleet, *key)) and setup.is_ready and setup.is_placed)
        }
        return list(self._vanished.values())

    def _is_cut_off(self, setup: Setup, now: float) -> bool:
        if setup.state is State.DRAINING:
            # A worker also says goodbye when it is about to reconnect.
            return now < self._unsettled_until and (setup.has_given_up or not setup.has_sidecar)
        return setup.state in (State.DISCONNECTED, State.STARTING)


def _reconnect_seconds(outage_seconds: float) -> float:
    """How long workers may take to return after an outage. Each try waits 2 s longer than the last."""
    return min(
        max(DOUBT_SECONDS, 2 * math.sqrt(max(0, outage_seconds)) + _RECONNECT_MARGIN_SECONDS),
        MOST_DOUBT_SECONDS,
    )


def _setup_now(fleet: Fleet, pod_id: str, key: str) -> Setup | None:
    workers = pod.workers if (pod := fleet.pods.get(pod_id)) else ()
    return next((each.setup for each in workers if each.key == key), None)


def _is_accounted_for(gone: Worker, fleet: Fleet) -> bool:
    """Whether a sidecar saw a worker go, or it is still heard, or it has been replaced."""
    last = departed.heard if (departed := fleet.departed.get(gone.node_pid)) else None
    pods = (fleet.pods.get(each or "") for each in (gone.pod_id, last.pod_id if last else None))
    if any(pod and pod.shape.has_sidecar and not pod.shape.is_silent for pod in pods):
        return True
    return (gone.setup.is_heard and gone.node_pid in fleet.heard) or bool(
        last and fleet.started_at.get(last.node, 0) >= last.heard_at
    )
