"""Estimates a queue's held tasks from the workers' reports, where the broker gives only totals.

RabbitMQ tells at most how many tasks are unacknowledged: not whose they are, nor which are due. A tally says
both. Of the rest, as many are taken to be due as the other workers could be holding, and any more must have
an ETA, since nothing else passes a prefetch limit.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from aggregator.brokers.samples import QueueSample, Totals
from aggregator.model.worker import Worker, by_queue
from aggregator.queues.counting import may_hold_due_tasks
from heartbeat.models import State
from heartbeat.readings import Tally

_NO_LEADER = "RabbitMQ shows neither its backlog nor its workers any more: check that the queue has a leader"


def estimate_held(samples: Mapping[str, QueueSample], workers: Sequence[Worker]) -> Mapping[str, QueueSample]:
    """The samples, with held tasks filled in for each that has only totals."""
    if not any(sample.totals for sample in samples.values()):
        return samples
    serving = by_queue(workers)
    return {
        queue: _with_held_tasks(queue, sample.totals, samples, serving.get(queue, ()))
        if sample.totals
        else sample
        for queue, sample in samples.items()
    }


def _with_held_tasks(
    queue: str, totals: Totals, samples: Mapping[str, QueueSample], workers: Sequence[Worker]
) -> QueueSample:
    sample = samples[queue]
    due = sum(_tallied_due(worker, queue) for worker in workers)
    scheduled = sum(_tally(worker, queue).scheduled for worker in workers)
    unseen = [worker for worker in workers if not _tells_all(worker)]
    room = sum(_room(worker, queue, samples) for worker in unseen)
    # The count may be late or missing, but a task waits in the queue only while each prefetch is full.
    is_backed_up = sample.queued >= 1 and totals.consumers > 0
    least = sum(
        _room(worker, queue, samples) / _backlogs(worker, samples)
        if is_backed_up and worker.state is State.READY and (worker.is_full or worker.running is None)
        else _running_late(worker) / len(worker.queues)
        for worker in unseen
    )
    has_strangers = totals.consumers > len(workers)
    rest = max(0, (totals.unacknowledged or 0) - due - scheduled) if unseen or has_strangers else 0
    held = due + max(least, min(rest, room))
    is_leaderless = totals.has_gone_blank and any(worker.state is State.READY for worker in workers)
    return replace(
        sample,
        doubt=sample.doubt or (_NO_LEADER if is_leaderless else None),
        held=Counter({"": round(held)}),
        held_lately=held,
        held_for_eta=sum(_tally(worker, queue).fell_due for worker in workers),
        held_long=due + room * is_backed_up if totals.unacknowledged is None else totals.unacknowledged,
        held_scheduled=scheduled + max(0, rest - room),
        estimated=bool(unseen),
    )


def _tally(worker: Worker, queue: str) -> Tally:
    return (worker.tallies or {}).get(queue, Tally())


def _tallied_due(worker: Worker, queue: str) -> int:
    tally = _tally(worker, queue)
    return tally.reserved + tally.unacknowledged


def _tells_all(worker: Worker) -> bool:
    """Whether its tallies cover every task that the broker has sent it."""
    return worker.tallies is not None and (worker.traits.reads_while_full or not worker.is_full)


def _running_late(worker: Worker) -> int:
    is_late = worker.tallies is None and worker.reading.running_are_held
    return (worker.running or 0) if is_late else 0


def _room(worker: Worker, queue: str, samples: Mapping[str, QueueSample]) -> float:
    """How many due tasks it could hold, beyond those in its tally."""
    if worker.blocked or (worker.state is State.READY and not may_hold_due_tasks(worker, samples)):
        return _running_late(worker)
    return max(0, worker.usual_prefetch - _tallied_due(worker, queue))


def _backlogs(worker: Worker, samples: Mapping[str, QueueSample]) -> int:
    return sum(samples[queue].queued >= 1 for queue in worker.queues & samples.keys())
