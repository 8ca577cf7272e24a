"""When a cold shutdown is safe, and what becomes of the tasks that a worker does not finish."""

from collections.abc import Sequence

from msgspec.structs import replace

from heartbeat.fates import if_killed
from heartbeat.models import Outcome
from heartbeat.readings import Ack, Fact, Reading, Source, is_at_least
from sidecar.celery.journals import Entry
from sidecar.celery.slots import Cut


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


def if_killed_with_tap(entries: Sequence[Entry], *, keeps_messages: bool) -> Outcome:
    """What a kill does to a tapped worker's running tasks: early-ack ones are parked, and others restored."""
    running = [entry for entry in entries if entry.is_running]
    early = [entry for entry in running if entry.is_early]
    parked = sum(entry.is_copied for entry in early) * keeps_messages
    return Outcome(requeued=len(running) - len(early), parked=parked, cut_off=len(early) - parked)


def of_slots_alone(cut: Cut, reading: Reading) -> Outcome:
    """What became of the tasks of children that died while their worker lived on."""
    if reading.ack.value is not Ack.LATE:
        return Outcome(cut_off=cut.surely, unknown=cut.perhaps, estimated=any(cut))
    reason = "Celery drops even a late-ack task whose child dies, unless task_reject_on_worker_lost is set"
    return Outcome(unknown=sum(cut), estimated=True, reason=reason) if any(cut) else Outcome()


def of_slots_with_worker(cut: Cut, reading: Reading) -> Outcome:
    """What became of the tasks of children that died along with their worker."""
    outcome = if_killed(replace(reading, running=Fact(cut.surely, Source.PROCESS_TABLE)))
    is_safe = reading.ack.value is Ack.LATE and reading.running.observed
    return outcome + Outcome(unknown=cut.perhaps, estimated=True) if cut.perhaps and not is_safe else outcome
