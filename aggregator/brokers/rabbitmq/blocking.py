"""Workers that have free slots and can take nothing, because tasks with an ETA fill their prefetch.

Celery raises its limit for each such task, but on a quorum queue, and with kombu 5.7 on any queue of RabbitMQ
4, the new limit has no effect. A restart would only fetch the same tasks again, so these are not stuck.
"""

from collections.abc import Mapping

from aggregator.brokers.samples import QueueSample, Samples
from aggregator.model.fleet import Fleet
from aggregator.model.worker import Worker

PATIENCE_SECONDS = 10.0
"""A worker with a free slot takes a queued task at once, so this only has to cover our own lag."""
LAPSE_SECONDS = 120.0
"""How long the mark lasts when nothing shows what the worker holds, and no work is queued to try it."""


class BlockedWorkers:
    """Times how long each worker has looked blocked."""

    def __init__(self) -> None:
        self._suspects: dict[str, tuple[float, float]] = {}
        """By worker: since when it has looked blocked, and when there last was evidence of that."""

    def mark(
        self, samples: Samples, unacknowledged: Mapping[str, int | None], fleet: Fleet, now: float
    ) -> None:
        """List each blocked worker in the sample of one of its queues, until it takes a task."""
        before, self._suspects = self._suspects, {}
        for group in fleet.groups:
            setup = group.setup
            queues = [each for each in group.setup.queues & samples.keys() if samples[each].consumers]
            is_tried = setup.is_blocked or before or any(samples[each].queued for each in queues)
            if (
                not (is_tried and setup.is_ready and (setup.is_exact or not setup.may_limit()))
                or group.is_full
                or group.running is None
            ):
                continue
            for worker in group.workers:
                heard = fleet.heard.get(worker.node_pid) if setup.is_heard else None
                filled = [
                    each for each in queues if _is_filled(worker, each, samples[each], unacknowledged[each])
                ]
                if not filled or (heard and heard.is_silent(now)):
                    continue
                since, evident_at = before.get(worker.key, (now, now))
                since = max(since, worker.took_at or 0)
                has_work = any(samples[each].queued for each in filled)
                if has_work or setup.is_exact or any(unacknowledged[each] for each in filled):
                    evident_at = now
                is_blocked = now - since >= PATIENCE_SECONDS
                if has_work or (is_blocked and now - evident_at < LAPSE_SECONDS):
                    self._suspects[worker.key] = since, evident_at
                    samples[filled[0]].blocked += ((worker.pod_id, worker.key),) * is_blocked


def _is_filled(worker: Worker, queue: str, sample: QueueSample, unacknowledged: int | None) -> bool:
    """Whether a worker may hold all that it is allowed from one queue."""
    setup = worker.setup
    if setup.is_exact:
        own = (each for each in worker.counts if each.queue == queue and each.scheduled)
        return any(each.scheduled + each.unacknowledged >= setup.prefetch for each in own)
    return unacknowledged is None or unacknowledged >= min(setup.usual_prefetch, setup.slots) * (
        sample.consumers or 0
    )
