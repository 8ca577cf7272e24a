"""Chooses the queues to read, and sums up what the broker and the workers together say of each."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aggregator.brokers.samples import MAX_SAMPLED_QUEUES, QueueSample
from aggregator.model.queue import NEVER_SEEN, Durations, Outlook, Queue
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import Worker, by_queue
from aggregator.queues.counting import count_tasks
from aggregator.queues.handover import Handover
from aggregator.queues.outlook import Outlooks
from aggregator.queues.rates import RateMeters
from aggregator.queues.throttling import is_throttled
from aggregator.runtime.malformed import MalformedInput
from heartbeat.outages import Outage

log = logging.getLogger(__name__)


_NO_OUTLOOK = Outlook()


class Fleet(NamedTuple):
    """What a sample shows of the workers."""

    workers: Sequence[Worker]
    served: set[str]
    """The queues that workers or pools are known to consume."""
    is_starting: bool
    """Whether any pod is starting, whose queues may not be known yet."""


def queues_to_read(named: set[str], served: set[str], malformed: MalformedInput) -> set[str]:
    """The queues that triggers name, and as many of those that workers serve as the limit allows."""
    others, room = served - named, max(0, MAX_SAMPLED_QUEUES - len(named))
    if len(others) <= room:
        return named | others
    malformed.note("queue", f"more than {MAX_SAMPLED_QUEUES} are in use")
    return named.union(sorted(others)[:room])


def log_news(snapshot: Snapshot, last: Snapshot) -> None:
    """Warn once of each queue that has never been seen, or has tasks at risk."""
    for name, queue in snapshot.queues.items():
        before = last.queues.get(name)
        if not (queue.known or snapshot.warming_up) and (last.warming_up or not before):
            log.warning("the queue %r %s", name, NEVER_SEEN)
        if queue.at_risk and not (before and before.at_risk):
            log.warning("the queue %r %s", name, queue.at_risk)


class QueueSummaries:
    """Makes the snapshot's Queue for each of the broker's samples."""

    def __init__(self, listening: Outage) -> None:
        self._listening = listening
        self._rates = RateMeters()
        self._outlooks = Outlooks()
        self._handovers: dict[str, Handover] = {}
        self._bare_queues: set[str] = set()
        """The queues that had a worker with no sidecar when we last could listen."""

    def reset(self) -> None:
        """Start measuring the rates afresh."""
        self._rates = RateMeters()

    def read(
        self,
        samples: Mapping[str, QueueSample],
        fleet: Fleet,
        durations: Mapping[tuple[str, str], Durations],
        now: float,
    ) -> dict[str, Queue]:
        """Each sampled queue's tasks, rates and doubts."""
        workers, served, serving = fleet.workers, fleet.served, by_queue(fleet.workers)
        counts = count_tasks(samples, workers)
        flows = self._rates.update(samples, counts, workers, now)
        self._handovers = {name: self._handovers.get(name) or Handover() for name in samples}
        for name, handover in self._handovers.items():
            about = counts[name], samples[name], serving.get(name, ())
            counts[name] = handover.count(
                *about, started=flows[name].started, is_starting=fleet.is_starting, now=now
            )
        outlooks = self._outlooks.update(samples, counts, serving, durations, now)
        doubts = self._doubts_while_not_listening(samples, workers)
        return {
            name: Queue(
                tasks=counts[name],
                known=sample.declared or name in served,
                declared=sample.declared,
                unread=bool(sample.doubt),
                outlook=outlooks.get(name, _NO_OUTLOOK),
                is_throttled=is_throttled(name, sample, counts[name], serving.get(name, ())),
                just_taken=0 if sample.totals else sample.held_lately,
                at_risk=sample.at_risk,
                estimated=sample.estimated,
                flow=flows[name],
                needs_holder=bool(sample.totals and sample.totals.consumers and sample.held_scheduled),
                doubt=sample.doubt or doubts.get(name),
                warning=sample.warning,
            )
            for name, sample in samples.items()
        }

    def _doubts_while_not_listening(
        self, samples: Mapping[str, QueueSample], workers: Sequence[Worker]
    ) -> dict[str, str]:
        """A doubt for each queue that may have a worker which only its own heartbeat would show."""
        if not (outage := self._listening.description):
            self._bare_queues = {queue for worker in workers if not worker.pod for queue in worker.queues}
            return {}
        covered = {queue for worker in workers for queue in worker.queues} - self._bare_queues
        return dict.fromkeys(samples.keys() - covered, outage)
