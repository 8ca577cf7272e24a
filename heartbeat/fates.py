"""What a kill does to the running tasks of a worker that keeps no journal."""

from dataclasses import replace

from heartbeat.models import Outcome
from heartbeat.readings import Ack, Reading

_EARLY_BUILTINS = "chunks, map and starmap ack early unless task_acks_late is set, and were lost if they ran"


def if_killed(reading: Reading) -> Outcome:
    """What becomes of a worker's running tasks if it is killed now.

    An early-ack task is lost. A late-ack one is requeued by RabbitMQ, and delayed on Redis.
    """
    tasks = reading.running.value or 0
    if not reading.running.observed:
        tasks = max(1, tasks)  # A worker that has not left is waiting for something.
    if reading.lists_running.value:
        return Outcome(parked=tasks, estimated=True)
    if reading.running_are_held:
        outcome = Outcome(requeued=tasks) if reading.transport.value == "amqp" else Outcome(delayed=tasks)
        return replace(outcome, estimated=not reading.running.observed)
    certain = reading.running.observed and (tasks == 0 or reading.ack.value is Ack.EARLY)
    return Outcome(cut_off=tasks, estimated=not certain)


def allow_for_early_builtins(outcome: Outcome, reading: Reading, *, acknowledged: int = 0) -> Outcome:
    """Withdraw the claim that the broker has a worker's tasks, where some may have been acknowledged."""
    tasks = outcome.requeued + outcome.delayed
    if not (reading.early_builtins.value and tasks) or reading.pool_type.value == "solo":
        return outcome
    lost = min(tasks, acknowledged)
    doubt = Outcome(cut_off=lost, unknown=tasks - lost, estimated=lost < tasks, reason=_EARLY_BUILTINS)
    return replace(outcome, requeued=0, delayed=0) + doubt


def if_killed_unseen(reading: Reading) -> Outcome:
    """What became of a killed worker's tasks, from its last reading. A free slot may have taken one since."""
    running = reading.running.value or 0
    outcome = if_killed(reading) if running else Outcome()
    is_safe = reading.running_are_held and not reading.early_builtins.value
    free = 0 if is_safe else max(0, (reading.concurrency.value or 1) - running + outcome.parked)
    return allow_for_early_builtins(outcome, reading) + Outcome(unknown=free, estimated=True)
