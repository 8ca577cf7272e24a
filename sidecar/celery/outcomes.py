"""When a cold shutdown is safe, and what becomes of the tasks that a worker does not finish."""

from collections.abc import Sequence
from dataclasses import replace

from heartbeat.models import Outcome
from heartbeat.readings import Ack, Reading, is_at_least
from sidecar.celery.journals import Entry


def may_push_back(reading: Reading) -> bool:
    """Whether SIGQUIT returns running tasks to their queue.

    Celery before 5.5, gevent and solo lose them, threads requeues them while they still run, and an
    early-ack task is lost on every pool. So every value must have been observed. RabbitMQ needs no help.
    """
    return (
        (reading.pool_type.observed and reading.pool_type.value == "prefork")
        and (reading.ack.observed and reading.ack.value is Ack.LATE)
        and is_at_least(reading.celery_version.value, 5, 5)
        and reading.transport.value != "amqp"
    )


def if_killed_with_tap(entries: Sequence[Entry]) -> Outcome:
    """What a kill does to a tapped worker's running tasks: those with a copy are parked, others restored."""
    running = [entry for entry in entries if entry.is_running]
    parked = sum(bool(entry.copy_size) for entry in running)
    return Outcome(requeued=len(running) - parked, parked=parked)


def if_killed(reading: Reading) -> Outcome:
    """What a kill does with no tap: an early-ack task is lost, and on Redis a late-ack one is delayed."""
    tasks = reading.running.value or 0
    if not reading.running.observed:
        tasks = max(1, tasks)  # A worker that has not left is waiting for something.
    if reading.ack.value is Ack.LATE:
        outcome = Outcome(requeued=tasks) if reading.transport.value == "amqp" else Outcome(delayed=tasks)
        return replace(outcome, estimated=not reading.running.observed)
    certain = reading.running.observed and (tasks == 0 or reading.ack.value is Ack.EARLY)
    return Outcome(cut_off=tasks, estimated=not certain)
