"""Finds the workers that are stuck: work waits, they have free slots, and they take nothing.

The verdict restarts a worker, so one that has any other explanation passes.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from aggregator.brokers.samples import QueueSample
from aggregator.model.pod import SeenPod
from aggregator.model.worker import Worker
from heartbeat.models import State

MAX_STUCK_SHARE = 0.1
"""The share of a pool that may be stuck at once. When more look stuck, the cause is likely elsewhere."""


class StuckDetector:
    """Times how long each worker has ignored waiting work."""

    def __init__(self, *, patience_seconds: float) -> None:
        self._patience_seconds = patience_seconds
        self._suspected_since: dict[str, float] = {}
        self._restarting: set[str] = set()

    def reset(self) -> None:
        """Start every worker's time again, since a gap in our reading is no evidence against it."""
        self._suspected_since = {}

    def update(
        self,
        workers: Sequence[Worker],
        pods: Sequence[SeenPod],
        samples: Mapping[str, QueueSample],
        now: float,
    ) -> dict[str, str]:
        """The reason for each stuck worker, by its key."""
        suspects = [
            worker for worker in workers if self._patience_seconds and _ignores_work(worker, samples, now)
        ]
        self._suspected_since = since = {
            worker.key: max(self._suspected_since.get(worker.key, now), worker.took_at or 0)
            for worker in suspects
        }
        if not (suspects or self._restarting):
            return {}
        sizes = Counter(worker.pool for worker in workers)
        # A worker keeps its place through its restart, or a whole pool could be down at once.
        places = {pod.id: pod.heartbeat.pool for pod in pods if pod.heartbeat.state is not State.READY}
        self._restarting &= places.keys()
        self._restarting -= {worker.place for worker in suspects}
        taken: Counter[str | None] = Counter(places[place] for place in self._restarting)
        stuck = {}
        for worker in sorted(
            suspects, key=lambda each: (each.state is not State.STUCK, since[each.key], each.key)
        ):
            overdue = now - since[worker.key] >= self._patience_seconds + _lag_seconds(worker, samples)
            has_place = taken[worker.pool] < max(1, int(MAX_STUCK_SHARE * sizes[worker.pool]))
            if (
                overdue
                and has_place
                and not (_may_be_at_eta_limit(worker, samples) or _may_be_held_back(worker, workers, samples))
            ):
                taken[worker.pool] += 1
                self._restarting.add(worker.place)
                stuck[worker.key] = (
                    f"it has free slots, and has taken no waiting work for {self._patience_seconds:g} s"
                )
        return stuck


def _lag_seconds(worker: Worker, samples: Mapping[str, QueueSample]) -> float:
    """How late the broker may be to show held tasks that would explain this worker's stillness."""
    totals = (samples[queue].totals for queue in worker.queues & samples.keys())
    return max((each.lag_seconds for each in totals if each), default=0)


def _ignores_work(worker: Worker, samples: Mapping[str, QueueSample], now: float) -> bool:
    if worker.is_full or not any(samples[queue].queued >= 1 for queue in worker.queues if queue in samples):
        return False
    reading = worker.reading
    # The sidecar's --queues is one list for all the workers of its pod.
    queues = worker.queues.intersection(worker.self_reported.queues.value or worker.queues)
    # After an outage, a worker can be back on the broker, heartbeats and all, and yet not poll its queues.
    is_wedged = (
        worker.state is State.DISCONNECTED and worker.own_heartbeat and worker.own_heartbeat.is_fresh(now)
    )
    shows_progress = (
        worker.tallies is not None
        or (worker.own_heartbeat and worker.own_heartbeat.is_periodic)
        or worker.traits.shows_starts
    )
    return bool(
        worker.report
        and (worker.state in (State.READY, State.STUCK) or is_wedged)
        and shows_progress
        and reading.queues.observed
        and reading.concurrency.observed
        and worker.traits.can_be_stuck
        and worker.running is not None
        and not worker.blocked
        and any(samples[queue].queued >= 1 for queue in queues & samples.keys())
    )


def _may_be_at_eta_limit(worker: Worker, samples: Mapping[str, QueueSample]) -> bool:
    """Whether it may have stopped fetching because it holds all the scheduled tasks it is allowed."""
    scheduled = sum(samples[queue].held_scheduled for queue in worker.queues & samples.keys())
    if worker.tallies is not None:
        scheduled = sum(tally.scheduled for tally in worker.tallies.values())
    return worker.traits.may_limit_scheduled and scheduled >= worker.usual_prefetch


def _may_be_held_back(worker: Worker, workers: Sequence[Worker], samples: Mapping[str, QueueSample]) -> bool:
    """Whether tasks that it may not start yet, as under a rate limit, could be filling its free slots."""
    held = sum(samples[queue].held_long for queue in worker.queues & samples.keys())
    if worker.tallies is not None:
        held = sum(tally.reserved for tally in worker.tallies.values())
        if any(samples[queue].totals for queue in worker.queues & samples.keys()):
            held += sum(tally.scheduled for tally in worker.tallies.values())
    elif worker.inspection and worker.inspection.rate_limited is False:
        held -= sum(other.prefetch for other in workers if other.is_full and other.queues & worker.queues)
    return held >= worker.slots - (worker.running or 0)
