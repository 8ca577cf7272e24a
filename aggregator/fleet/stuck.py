"""Finds the workers that are stuck: work waits, they have free slots or are frozen, and they start nothing.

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
        backed_up = {queue for queue, each in samples.items() if each.queued - each.unpromoted >= 1}
        offered = (
            each
            for each in workers
            if (report := each.report)
            and (not each.running or report.is_frozen or not backed_up.isdisjoint(each.queues))
        )
        suspects = [each for each in offered if self._patience_seconds and _ignores_work(each, samples, now)]
        self._suspected_since = since = {
            worker.key: max(self._suspected_since.get(worker.key, now), worker.took_at or 0)
            for worker in suspects
        }
        overdue = [
            each
            for each in suspects
            if (seconds := now - since[each.key] - self._patience_seconds) >= 0
            and seconds >= _lag_seconds(each, samples)
        ]
        if not (overdue or self._restarting):
            return {}
        sizes = Counter(worker.pool for worker in workers)
        # A worker keeps its place through its restart, or a whole pool could be down at once.
        places = {pod.id: pod.heartbeat.pool for pod in pods if pod.heartbeat.state is not State.READY}
        self._restarting &= places.keys()
        self._restarting -= {worker.place for worker in suspects}
        taken: Counter[str | None] = Counter(places[place] for place in self._restarting)
        stuck = {}
        for worker in sorted(
            overdue, key=lambda each: (each.state is not State.STUCK, since[each.key], each.key)
        ):
            has_place = taken[worker.pool] < max(1, int(MAX_STUCK_SHARE * sizes[worker.pool]))
            if has_place and not _has_an_excuse(worker, workers, samples, now):
                taken[worker.pool] += 1
                self._restarting.add(worker.place)
                how = "its processes are frozen" if _is_frozen(worker) else "it has free slots"
                stuck[worker.key] = (
                    f"{how}, and it has taken no waiting work for {self._patience_seconds:g} s"
                )
        return stuck


def _lag_seconds(worker: Worker, samples: Mapping[str, QueueSample]) -> float:
    """How late the broker may be to show held tasks that would explain this worker's stillness."""
    totals = (samples[queue].totals for queue in worker.queues & samples.keys())
    return max((each.lag_seconds for each in totals if each), default=0)


def _ignores_work(worker: Worker, samples: Mapping[str, QueueSample], now: float) -> bool:
    # A slot whose process is still starting is not free.
    starting = worker.report.slots_starting if worker.report else 0
    is_full = worker.is_full or (starting and (worker.running or 0) + starting >= worker.slots)
    if (is_full and not _is_frozen(worker)) or not _has_work(worker, worker.queues, samples):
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
    is_counted = reading.concurrency.observed and worker.running is not None
    has_free_slot = is_counted and worker.traits.can_be_stuck and not worker.blocked
    return bool(
        worker.report
        and (worker.state in (State.READY, State.STUCK) or is_wedged)
        and reading.queues.observed
        and (_is_frozen(worker) or (shows_progress and has_free_slot))
        and _has_work(worker, queues, samples)
    )


def _is_frozen(worker: Worker) -> bool:
    return bool(worker.report and worker.report.is_frozen)


def _has_work(worker: Worker, queues: frozenset[str], samples: Mapping[str, QueueSample]) -> bool:
    """Whether tasks are queued for a worker, or it holds due ones that it should have started."""
    for queue in queues:
        if (sample := samples.get(queue)) and sample.queued - sample.unpromoted >= 1:
            return True
    if worker.running != 0 and not _is_frozen(worker):
        return False
    if worker.tallies is not None:
        return any(each.reserved for each in worker.tallies.values())
    return _is_frozen(worker) and any(samples[each].held.total() for each in queues & samples.keys())


def _has_an_excuse(
    worker: Worker, workers: Sequence[Worker], samples: Mapping[str, QueueSample], now: float
) -> bool:
    """Whether a healthy worker could look like this. None could whose event loop has stopped."""
    heard = worker.own_heartbeat
    is_silent = heard and heard.is_periodic and heard.is_silent(now) and worker.traits.reads_while_full
    if _is_frozen(worker) or (is_silent and worker.running == 0):
        return False
    return _may_be_at_eta_limit(worker, samples) or _may_be_held_back(worker, workers, samples)


def _may_be_at_eta_limit(worker: Worker, samples: Mapping[str, QueueSample]) -> bool:
    """Whether it may have stopped fetching because it holds all the scheduled tasks it is allowed."""
    scheduled = sum(samples[queue].held_scheduled for queue in worker.queues & samples.keys())
    if worker.tallies is not None:
        scheduled = sum(tally.scheduled for tally in worker.tallies.values())
    return worker.traits.may_limit_scheduled and scheduled >= worker.usual_prefetch


def _may_be_held_back(worker: Worker, workers: Sequence[Worker], samples: Mapping[str, QueueSample]) -> bool:
    """Whether tasks that it may not start yet, as under a rate limit, could be filling its free slots."""
    sampled = [samples[queue] for queue in worker.queues & samples.keys()]
    limited, hides_etas = worker.reading.rate_limited.value, any(each.totals for each in sampled)
    if worker.tallies is not None:
        listed = (each.name for each in worker.reading.tasks.value or () if each.state == "reserved")
        held = sum(tally.reserved for tally in worker.tallies.values())
        if held and worker.may_limit(listed):
            return True
        held *= limited is None or worker.running != 0  # With -O fast, they may wait behind a long task.
        held += hides_etas * sum(tally.scheduled for tally in worker.tallies.values())
    else:
        held = round(sum(each.held_long for each in sampled))
        names = (name for each in sampled for name, count in each.held.items() if count)
        if limited is not None and not (hides_etas or worker.may_limit(names)):
            others = sum(
                other.prefetch for other in workers if other.is_full and other.queues & worker.queues
            )
            held = 0 if worker.running == 0 else held - others
    return held >= worker.slots - (worker.running or 0)
