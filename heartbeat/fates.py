"""What becomes of the tasks that are on no record, when their worker is killed or its pod vanishes."""

from dataclasses import replace

from heartbeat.in_flight import RECORD_AFTER_SECONDS
from heartbeat.models import Outcome, WorkerReport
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


def if_vanished(report: WorkerReport, *, is_draining: bool) -> Outcome:
    """What a worker has lost beside its record of tasks, if its pod vanished soon after this report."""
    reading, tallies = report.reading, report.reading.tallies.value
    if tallies is None:
        if is_draining and not reading.running.observed:
            return Outcome(unknown=reading.running.value or 1, estimated=True)
        return if_killed_unseen(reading)
    if is_draining or reading.ack.value is Ack.LATE:
        return Outcome()
    early = sum(each.running - each.unacknowledged for each in tallies.values())
    running = (each for each in reading.tasks.value or () if each.state == "running")
    lost = max(0, min(early, sum(each.age_seconds < RECORD_AFTER_SECONDS for each in running)))
    # Any slot may have begun a task after the last heartbeat.
    return Outcome(cut_off=lost, unknown=max(0, (reading.concurrency.value or 0) - lost), estimated=True)


def in_doubt(outcome: Outcome) -> Outcome:
    """An outcome with its lost tasks made unknown ones, for a worker that may have finished them unheard."""
    return Outcome(unknown=outcome.cut_off + outcome.unknown, estimated=True)
