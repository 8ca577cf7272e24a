"""Counts each task once, from what the broker has and what the workers say.

The broker names no owner for a held task. So of a queue's due held tasks, the running late-ack ones are
taken off first; the workers that could be sitting on some get up to their prefetch limits, as reserved;
and the rest are stranded, since more pods would not help them. A worker with tallies claims just what it
has, and beyond that only what has come since it last reported.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from aggregator.brokers.samples import QueueSample
from aggregator.model.queue import Tasks
from aggregator.model.worker import Worker
from heartbeat.models import State
from heartbeat.readings import Ack, Tally

Claims = dict[frozenset[str], float]
"""How many held tasks are spoken for, by the queues that they may have come from."""


class _FleetsClaims:
    """What the workers together could have of the held tasks."""

    def __init__(self, samples: Mapping[str, QueueSample]) -> None:
        self.running_late: Claims = defaultdict(float)
        self.room: Claims = defaultdict(float)
        self.room_lately: Claims = defaultdict(float)
        self.largest_prefetch: dict[frozenset[str], int] = defaultdict(int)
        self._samples = samples
        self._backed_up = {queue for queue, sample in samples.items() if sample.queued}
        # On a quorum queue, and from RabbitMQ 4.0, the limit holds for each queue apart.
        self._is_limit_shared = not any(sample.totals for sample in samples.values())

    def add(self, worker: Worker) -> None:
        late = self._add_running(worker)
        # A new worker takes tasks a moment before its sidecar can tell that it is ready.
        if worker.state is State.READY or (worker.state is State.STARTING and worker.running != 0):
            queues, prefetch = worker.queues, worker.prefetch
            self.largest_prefetch[queues] = max(prefetch, self.largest_prefetch[queues])
            limit = max(0, prefetch * (1 if self._is_limit_shared else len(queues)) - late)
            limit -= self._add_reserved(worker.tallies, limit) if worker.tallies else 0
            is_offered = not self._backed_up.isdisjoint(queues)
            if not worker.blocked and (is_offered or _may_hold_unoffered(worker, self._samples)):
                (self.room if worker.tallies is None else self.room_lately)[queues] += limit

    def _add_running(self, worker: Worker) -> float:
        """Claim those of a worker's running tasks that the broker also counts as held."""
        late = 0.0
        if worker.tallies is None:
            self.running_late[worker.queues] += (late := _estimate_late_ack_running(worker, self._samples))
            return late
        for queue, tally in worker.tallies.items():
            if tally.unacknowledged:
                self.running_late[frozenset([queue])] += tally.unacknowledged
                late += tally.unacknowledged
        return late

    def _add_reserved(self, tallies: Mapping[str, Tally], limit: float) -> float:
        """Claim the reserved tasks in a worker's tallies, up to its prefetch limit."""
        if not (reserved := sum([tally.reserved for tally in tallies.values()])):
            return 0
        for queue, tally in tallies.items():
            self.room[frozenset([queue])] += tally.reserved * min(1, limit / reserved)
        return min(reserved, limit)


def count_tasks(samples: Mapping[str, QueueSample], workers: Sequence[Worker]) -> dict[str, Tasks]:
    """Sort each queue's tasks into queued, reserved, scheduled and stranded."""
    claims, largest_prefetch = _FleetsClaims(samples), defaultdict[str, int](int)
    # Only where something is held is there anything to share out.
    holding = {queue for queue, each in samples.items() if each.held or each.held_expired or each.imminent}
    for worker in workers if holding else ():
        if not (holding.isdisjoint(worker.queues) and holding.isdisjoint(worker.tallies or ())):
            claims.add(worker)
    for queues, prefetch in claims.largest_prefetch.items():
        largest_prefetch |= {queue: max(prefetch, largest_prefetch[queue]) for queue in queues}

    left = {queue: float(sample.held.total()) for queue, sample in samples.items()}
    running = _take(claims.running_late, left)
    reserved = _take(claims.room, left)
    lately = {queue: min(left[queue], sample.held_lately) for queue, sample in samples.items()}
    for queue, count in _take(claims.room_lately, lately).items():
        reserved[queue] += count
        left[queue] -= count
    counts = {}
    for queue, sample in samples.items():
        # Only a live worker restores what is past the visibility timeout, so with none it is demand.
        expired = 0 if largest_prefetch[queue] else min(sample.held_expired, left[queue])
        held_imminent = sum(each.tasks for each in sample.imminent if each.is_held)
        queued_imminent = sum(each.tasks for each in sample.imminent if not each.is_held)
        counts[queue] = Tasks(
            expired=sample.queued_expired,
            queued=sample.queued + expired,
            reserved=reserved[queue],
            scheduled=sample.queued_scheduled + sample.held_scheduled,
            # New pods cannot take what a worker already holds: enough to keep that worker, and no more.
            imminent=queued_imminent + min(held_imminent, largest_prefetch[queue]),
            stranded=left[queue] - expired,
            unacknowledged=reserved[queue] + running[queue],
        )
    return counts


def _estimate_late_ack_running(worker: Worker, samples: Mapping[str, QueueSample]) -> float:
    """How many of an untapped worker's running tasks the broker holds. An unknown ack mode is early."""
    running, ack = worker.running or 0, worker.reading.ack.value
    if worker.reading.running_are_held:
        return running
    if ack is Ack.MIXED and running and worker.inspection:
        held = [item for queue in worker.queues & samples.keys() for item in samples[queue].held.items()]
        late = sum(count for task, count in held if task in worker.inspection.late_ack_tasks)
        # Its running tasks are taken to be like the held ones.
        return late and min(late, running * late / sum(count for _, count in held))
    return 0


def may_hold_due_tasks(worker: Worker, samples: Mapping[str, QueueSample]) -> bool:
    """Whether a worker could have due tasks unstarted: it is full, rate-limited or being sent more."""
    return _may_hold_unoffered(worker, samples) or any(
        samples[queue].queued for queue in worker.queues & samples.keys()
    )


def held_names(worker: Worker, samples: Mapping[str, QueueSample]) -> Iterator[str]:
    """The names of the due tasks that are held from a worker's queues. An empty one stands for any."""
    for queue in worker.queues & samples.keys():
        sample = samples[queue]
        yield from [""] if sample.totals else (name for name, count in sample.held.items() if count)


def _take(claims: Claims, left: dict[str, float]) -> dict[str, float]:
    """Meet each claim from its queues in proportion, starting with the claims that have least choice."""
    taken: dict[str, float] = defaultdict(float)
    for queues in sorted(claims, key=lambda queues: (len(queues), sorted(queues))):
        sampled = queues & left.keys()
        available = sum(left[queue] for queue in sampled)
        share = min(1, claims[queues] / available) if available else 0
        for queue in sampled:
            taken[queue] += share * left[queue]
            left[queue] -= share * left[queue]
    return taken


def _may_hold_unoffered(worker: Worker, samples: Mapping[str, QueueSample]) -> bool:
    return worker.running is None or worker.is_full or worker.may_limit(held_names(worker, samples))
