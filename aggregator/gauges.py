"""Which queues to read, and what the broker's samples and the workers together say of each."""

import logging
from collections.abc import Mapping, Sequence

from aggregator.broker import MAX_SAMPLED_QUEUES, QueueSample
from aggregator.counting import count_tasks
from aggregator.rates import RateMeters
from aggregator.skips import Skips
from aggregator.snapshot import AT_RISK, NEVER_SEEN, Queue, Snapshot
from aggregator.workers import Worker
from heartbeat.outages import Outage

log = logging.getLogger(__name__)


def queues_to_read(named: set[str], served: set[str], skips: Skips) -> set[str]:
    others, room = served - named, max(0, MAX_SAMPLED_QUEUES - len(named))
    if len(others) <= room:
        return named | others
    skips.note("queue", f"more than {MAX_SAMPLED_QUEUES} are in use")
    return named.union(sorted(others)[:room])


def log_news(snapshot: Snapshot, last: Snapshot) -> None:
    for name, queue in snapshot.queues.items():
        before = last.queues.get(name)
        if not (queue.known or snapshot.warming_up) and (last.warming_up or not before):
            log.warning("the queue %r %s", name, NEVER_SEEN)
        if queue.at_risk and not (before and before.at_risk):
            log.warning("the queue %r %s", name, AT_RISK)


class Gauges:
    def __init__(self, listening: Outage) -> None:
        self._listening = listening
        self._rates = RateMeters()
        self._bare_queues: set[str] = set()
        """Those that had a worker with no sidecar when we last could hear."""

    def reset(self) -> None:
        self._rates.reset()

    def read(
        self, samples: Mapping[str, QueueSample], workers: Sequence[Worker], served: set[str], now: float
    ) -> dict[str, Queue]:
        counts = count_tasks(samples, workers)
        flows = self._rates.update(samples, counts, workers, now)
        doubts = self._doubts_while_deaf(samples, workers)
        return {
            name: Queue(
                tasks=counts[name],
                known=sample.declared or name in served,
                declared=sample.declared,
                unread=bool(sample.doubt),
                just_taken=0 if sample.totals else sample.held_lately,
                at_risk=sample.held_at_risk,
                estimated=sample.estimated,
                flow=flows[name],
                needs_holder=bool(sample.totals and sample.totals.consumers and sample.held_scheduled),
                doubt=sample.doubt or doubts.get(name),
                warning=sample.warning,
            )
            for name, sample in samples.items()
        }

    def _doubts_while_deaf(
        self, samples: Mapping[str, QueueSample], workers: Sequence[Worker]
    ) -> dict[str, str]:
        """Only the queues that sidecars speak for in full are above doubt."""
        if not (deafness := self._listening.description):
            self._bare_queues = {queue for worker in workers if not worker.pod for queue in worker.queues}
            return {}
        vouched_for = {queue for worker in workers for queue in worker.queues} - self._bare_queues
        return dict.fromkeys(samples.keys() - vouched_for, deafness)
