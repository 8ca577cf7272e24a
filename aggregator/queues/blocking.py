"""Workers that have free slots and can take nothing, because tasks with an ETA fill their prefetch.

Celery raises its limit for each such task, but on a quorum queue, and with kombu 5.7 on any queue of RabbitMQ
4, the new limit has no effect. A restart would only fetch the same tasks again, so these are not stuck.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from aggregator.brokers.samples import QueueSample
from aggregator.model.worker import Worker
from heartbeat.models import State

PATIENCE_SECONDS = 10.0
"""A worker with a free slot takes a queued task at once, so this only has to cover our own lag."""
LAPSE_SECONDS = 120.0
"""How long the mark lasts when nothing shows what the worker holds, and no work is queued to try it."""
FIX = "raise worker_prefetch_multiplier, or use Celery's native delayed delivery"
REASON = f"it is blocked: tasks with an ETA fill its prefetch, so it takes no other; {FIX}"


class BlockedWorkers:
    """Times how long each worker has looked blocked."""

    def __init__(self) -> None:
        self._suspects: dict[str, tuple[float, float]] = {}
        """By worker: since when it has looked blocked, and when there last was evidence of that."""

    def mark(
        self, workers: Sequence[Worker], samples: Mapping[str, QueueSample], now: float
    ) -> Sequence[Worker]:
        """The same workers, with the blocked ones marked. The mark lasts until the worker takes a task."""
        before, self._suspects = self._suspects, {}
        if not any(sample.totals for sample in samples.values()):
            return workers
        marked = []
        for worker in workers:
            since, evident_at = before.get(worker.key, (now, now))
            since = max(since, worker.took_at or 0)
            is_blocked = now - since >= PATIENCE_SECONDS
            filled = [samples[queue] for queue in _filled_queues(worker, samples, now)]
            has_work = any(sample.queued >= 1 for sample in filled)
            is_counted = any(sample.totals and sample.totals.unacknowledged for sample in filled)
            if has_work or is_counted or worker.tallies is not None:
                evident_at = now
            if has_work or (filled and is_blocked and now - evident_at < LAPSE_SECONDS):
                self._suspects[worker.key] = since, evident_at
                worker = replace(worker, blocked=True, reason=REASON) if is_blocked else worker
            marked.append(worker)
        return marked


def _filled_queues(worker: Worker, samples: Mapping[str, QueueSample], now: float) -> list[str]:
    """The queues from which a worker with a free slot may hold all that it is allowed."""
    is_frozen = worker.own_heartbeat and worker.own_heartbeat.is_silent(now)
    is_limited = worker.tallies is None and worker.may_limit([""])
    if worker.state is not State.READY or worker.running is None or worker.is_full or is_frozen or is_limited:
        return []
    return [queue for queue in worker.queues & samples.keys() if _is_filled(worker, queue, samples[queue])]


def _is_filled(worker: Worker, queue: str, sample: QueueSample) -> bool:
    if not (sample.totals and sample.totals.consumers):
        return False
    if worker.tallies is not None:
        tally = worker.tallies.get(queue)
        return bool(tally and tally.scheduled and tally.scheduled + tally.unacknowledged >= worker.prefetch)
    held = sample.totals.unacknowledged
    return held is None or held >= min(worker.usual_prefetch, worker.slots) * sample.totals.consumers
