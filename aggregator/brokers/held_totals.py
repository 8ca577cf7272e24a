"""Works out a queue's held tasks from its workers, for RabbitMQ and SQS, which give only totals.

Such a broker tells at most how many tasks are unacknowledged: not whose, nor which are due. A worker that
counts its own says both. Of the rest, as many are taken to be due as the other workers could be holding, and
any more must have an ETA, since nothing else passes a prefetch limit.
"""

from collections.abc import Mapping, Sequence

from aggregator.brokers.samples import QueueSample, Samples
from aggregator.model.fleet import Fleet
from aggregator.model.worker import Group, Setup


def add_held_tasks(samples: Samples, unacknowledged: Mapping[str, int | None], fleet: Fleet) -> None:
    """Fill in each queue's held tasks."""
    backed_up = {queue for queue, each in samples.items() if each.queued >= 1}
    backlogs = {each.setup: len(each.setup.queues & backed_up) for each in fleet.groups}
    for queue, sample in samples.items():
        _add_to(sample, queue, unacknowledged[queue], fleet.groups_of([queue]), backlogs)


def _add_to(
    sample: QueueSample,
    queue: str,
    unacknowledged: int | None,
    groups: Sequence[Group],
    backlogs: Mapping[Setup, int],
) -> None:
    """`groups` are the queue's workers, and `backlogs` how many of each setup's queues have tasks queued."""
    counts = [each.of(queue) for each in groups]
    due = sum(each.due + each.unacknowledged for each in counts)
    scheduled = sum(each.scheduled for each in counts)
    unseen = [
        each
        for each in groups
        if not (each.setup.is_exact and (each.setup.reads_while_full or not each.is_full))
    ]
    room = sum(_room(each, queue, backlogs[each.setup]) for each in unseen)
    # The count may be late or missing, but a task waits in the queue only while each prefetch is full.
    is_backed_up = sample.queued >= 1 and bool(sample.consumers)
    least = sum(
        _room(each, queue, backlogs[each.setup]) / backlogs[each.setup]
        if is_backed_up and each.setup.is_ready and (each.is_full or each.running is None)
        else _running_late(each) / len(each.setup.queues)
        for each in unseen
    )
    has_strangers = (sample.consumers or 0) > sum(each.size for each in groups)
    rest = max(0, (unacknowledged or 0) - due - scheduled) if unseen or has_strangers else 0
    sample.held_lately = due + max(least, min(rest, room))
    sample.held = {"": round(sample.held_lately)}
    sample.held_for_eta = sum(each.fell_due for each in counts)
    sample.held_long = due + room * is_backed_up if unacknowledged is None else unacknowledged
    sample.held_scheduled = scheduled + max(0, rest - room)
    is_unseen = _may_run_unseen(sample, unacknowledged, groups)
    sample.needs_holder = bool(sample.consumers and sample.held_scheduled) or is_unseen
    sample.estimated |= bool(unseen)


def _may_run_unseen(sample: QueueSample, unacknowledged: int | None, groups: Sequence[Group]) -> bool:
    """Whether the broker shows signs of running tasks that no count has, as when the sidecars have died."""
    if unacknowledged is not None:
        return bool(unacknowledged and not groups)
    is_uncounted = any(each.running is None and each.setup.reading.running_are_held for each in groups)
    return bool(sample.consumers and (is_uncounted or not groups))


def _running_late(group: Group) -> int:
    return (group.running or 0) * (not group.setup.is_exact and group.setup.reading.running_are_held)


def _room(group: Group, queue: str, backlogs: int) -> float:
    """How many due tasks some workers could hold, beyond those that they count."""
    setup, counts = group.setup, group.of(queue)
    if setup.is_blocked or (setup.is_ready and not (group.may_hold([""]) or backlogs)):
        return _running_late(group)
    return max(0, group.size * setup.usual_prefetch - counts.due - counts.unacknowledged)
