"""Whether a queue's tasks wait for a rate limit, and not for a slot."""

from collections import Counter
from collections.abc import Sequence

from aggregator.brokers.samples import QueueSample
from aggregator.model.queue import Tasks
from aggregator.model.worker import Worker
from heartbeat.models import State


def is_throttled(queue: str, sample: QueueSample, tasks: Tasks, workers: Sequence[Worker]) -> bool:
    """Whether half of its workers have free slots, while the tasks that they hold are mostly limited ones."""
    if tasks.waiting < 1:
        return False
    ready = [each for each in workers if each.state is State.READY]
    limited = (each for each in ready if not each.is_full and each.may_limit([""]))
    return bool(ready) and 2 * sum(_holds_limited(each, queue, sample) for each in limited) >= len(ready)


def _holds_limited(worker: Worker, queue: str, sample: QueueSample) -> bool:
    held = sample.held
    if sample.totals:  # The broker shows no names.
        listed = worker.reading.tasks.value
        names = (each.name for each in listed or () if each.state == "reserved" and each.queue == queue)
        held = Counter([""] * (sample.queued >= 1 or held.total() > 0) if listed is None else names)
    limited = sum(count for name, count in held.items() if worker.may_limit([name]))
    return limited > 0 and 2 * limited >= held.total()
