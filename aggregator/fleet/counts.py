"""The counts of a worker that counts its own tasks. Most heartbeats change nothing else."""

from sys import intern

from msgspec.structs import replace

from aggregator.fleet.reports import settings_in
from aggregator.model.worker import Counts, RunningTask, Setup, Worker
from heartbeat.models import WorkerReport
from heartbeat.readings import Reading

MOST_TASKS = 10_000
"""The most running tasks to follow on one worker: several times what a gevent worker has."""


def changes_only_counts(worker: Worker, report: WorkerReport) -> bool:
    """Whether a report says the same of a worker as the last did, apart from its counts."""
    setup, reading = worker.setup, report.reading
    return (
        (report.id, report.state, report.reason, report.is_frozen)
        == (worker.report_id, setup.state, setup.reason, setup.is_frozen)
        and (reading.node.value, report.pid) == worker.node_pid
        and reading.tallies.value is not None
        and reading.running.value is not None
        and settings_in(reading) == setup.reported
    )


def with_counts(worker: Worker, report: WorkerReport, at: float) -> Worker:
    """A worker with the counts and tasks of a report whose ages refer to this time.

    It is the very same worker if no task has come, started or ended.
    """
    reading, counts, due_since, ended = report.reading, list[Counts](), [], 0
    for queue, tally in (reading.tallies.value or {}).items():
        reserved = limited = 0
        if tally.reserved:
            reserved = min(
                tally.reserved, _room(reading, worker.setup) - sum(each.reserved for each in counts)
            )
            limited = tally.reserved * _is_mostly_limited(reading, queue, worker.setup)
            due_since.append((queue, at - tally.oldest_seconds))
        held = reserved, tally.reserved - reserved, tally.scheduled, tally.fell_due, limited
        counts.append(Counts(intern(queue), tally.running, tally.unacknowledged, *held, tally.started))
        ended += sum(tally.outcomes.values())
    running = reading.running.value
    figures = tuple(counts), ended, running, report.slots_starting
    is_unchanged = figures == (worker.counts, worker.ended, worker.running, worker.slots_starting)
    if is_unchanged and counts and not due_since:
        return worker
    # Interned, since each heartbeat brings its own copies of the same few names.
    tasks = [
        RunningTask(at - each.age_seconds, intern(each.queue), intern(each.name), each.id)
        for each in reading.tasks.value or ()
        if each.state == "running"
    ]
    for queue, name, count in report.unlisted:
        tasks += [RunningTask(at, queue, name)] * min(count, MOST_TASKS - len(tasks))
    return replace(
        worker,
        running=running,
        took_at=worker.took_at if report.idle_seconds is None else at - report.idle_seconds,
        counts=tuple(counts),
        tasks=tuple(tasks),
        due_since=tuple(due_since),
        ended=ended,
        slots_starting=report.slots_starting,
    )


def _room(reading: Reading, setup: Setup) -> int:
    """How many due tasks a worker's prefetch limit allows it, beside those that it runs with a late ack."""
    running_late = sum(each.unacknowledged for each in (reading.tallies.value or {}).values())
    return max(0, setup.prefetch * setup.prefetch_limits - running_late)


def _is_mostly_limited(reading: Reading, queue: str, setup: Setup) -> bool:
    """Whether most of the due tasks that a worker lists from a queue have a rate limit."""
    if not reading.rate_limited.value:
        return False
    due = [
        each.name for each in reading.tasks.value or () if each.state == "reserved" and each.queue == queue
    ]
    return bool(due) and 2 * sum(setup.may_limit([name]) for name in due) >= len(due)
