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
from heartbeat.readings import Ack

Claims = dict[frozenset[str], float]
"""How many held tasks are spoken for, by the queues that they may have come from."""


def count_tasks(samples: Mapping[str, QueueSample], workers: Sequence[Worker]) -> dict[str, Tasks]:
    """Sort each queue's tasks into queued, reserved, scheduled and stranded."""
    running_late: Claims = defaultdict(float)
    room: Claims = defaultdict(float)
    room_lately: Claims = defaultdict(float)
    largest_prefetch: dict[str, int] = defaultdict(int)
    # On a quorum queue, and from RabbitMQ 4.0, the limit holds for each queue apart.
    is_limit_shared = not any(sample.totals for sample in samples.values())
    for worker in workers:
        late = _late_ack_running(worker, samples)
        _add(running_late, late)
        # A new worker takes tasks a moment before its sidecar can tell that it is ready.
        if worker.state is State.READY or (worker.state is State.STARTING and worker.running != 0):
            prefetch = worker.prefetch if is_limit_shared else worker.prefetch * len(worker.queues)
            limit = max(0, prefetch - sum(late.values()))
            claims = _reserved(worker, limit)
            _add(room, claims)
            if not worker.blocked and may_hold_due_tasks(worker, samples):
                guesses = room if worker.tallies is None else room_lately
                guesses[worker.queues] += limit - sum(claims.values())
            for queue in worker.queues:
                largest_prefetch[queue] = max(largest_prefetch[queue], worker.prefetch)

    left = {queue: float(sample.held.total()) for queue, sample in samples.items()}
    running = _take(running_late, left)
    reserved = _take(room, left)
    lately = {queue: min(left[queue], sample.held_lately) for queue, sample in samples.items()}
    for queue, count in _take(room_lately, lately).items():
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


def _add(total: Claims, claims: Claims) -> None:
    for queues, count in claims.items():
        total[queues] += count


def _reserved(worker: Worker, limit: float) -> Claims:
    """The reserved tasks in a worker's tallies, up to its prefetch limit."""
    if not worker.tallies:
        return {}
    counts = {frozenset([queue]): tally.reserved for queue, tally in worker.tallies.items()}
    share = min(1, limit / (sum(counts.values()) or 1))
    return {queues: count * share for queues, count in counts.items()}


def _late_ack_running(worker: Worker, samples: Mapping[str, QueueSample]) -> Claims:
    """Those of a worker's running tasks that the broker also counts as held."""
    if worker.tallies is None:
        return {worker.queues: _estimate_late_ack_running(worker, samples)}
    return {frozenset([queue]): tally.unacknowledged for queue, tally in worker.tallies.items()}


def _estimate_late_ack_running(worker: Worker, samples: Mapping[str, QueueSample]) -> float:
    """The same for a worker with no tallies. An unknown ack mode is taken as early."""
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
    return (
        worker.is_full
        or worker.running is None
        or worker.may_limit(held_names(worker, samples))
        or any(samples[queue].queued for queue in worker.queues & samples.keys())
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
