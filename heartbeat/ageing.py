"""A heartbeat that only time has changed. A sidecar need not send one, since the aggregator can make it."""

from collections.abc import Callable

from msgspec.structs import replace

from heartbeat.models import Heartbeat, WorkerReport
from heartbeat.readings import UNKNOWN, Fact, Reading, Task

_SLACK_SECONDS = 0.5
"""A worker that has been idle for this much less than expected has started or ended a task meanwhile."""

Change = Callable[[float], float]


def aged(beat: Heartbeat, seconds: float) -> Heartbeat:
    """The same heartbeat, this much later."""
    workers = tuple(_with_ages(each, lambda age: age + seconds) for each in beat.workers)
    return replace(beat, age_seconds=beat.age_seconds + seconds, workers=workers)


def has_only_aged(old: Heartbeat, new: Heartbeat, seconds: float) -> bool:
    """Whether `aged` makes the new heartbeat of the old, apart from the workers' memory and CPU."""
    if new.drain or new.activity or new.endings or _timeless(old) != _timeless(new):
        return False
    return all(
        now.idle_seconds is None
        or abs((then.idle_seconds or 0) + seconds - now.idle_seconds) < _SLACK_SECONDS
        for then, now in zip(old.workers, new.workers, strict=True)
    )


def _timeless(beat: Heartbeat) -> Heartbeat:
    workers = (_with_ages(each, lambda _: 0) for each in beat.workers)
    return replace(
        beat,
        age_seconds=0,
        workers=tuple(
            replace(
                each,
                memory_bytes=None,
                cpu_millicores=None,
                strain=None,
                reading=replace(each.reading, longest_seconds=UNKNOWN),
            )
            for each in workers
        ),
    )


def _with_ages(report: WorkerReport, change: Change) -> WorkerReport:
    return replace(
        report,
        age_seconds=change(report.age_seconds),
        idle_seconds=None if report.idle_seconds is None else change(report.idle_seconds),
        reading=_of_reading(report.reading, change),
    )


def _of_reading(reading: Reading, change: Change) -> Reading:
    if reading.tallies.value is None:
        return reading
    tasks, longest = _of_tasks(reading.tasks, change), reading.longest_seconds
    running = (each.age_seconds for each in tasks.value or () if each.state == "running")
    tallies = {
        queue: replace(each, oldest_seconds=change(each.oldest_seconds)) if each.reserved else each
        for queue, each in reading.tallies.value.items()
    }
    return replace(
        reading,
        tasks=tasks,
        finished=_of_tasks(reading.finished, change),
        tallies=Fact(tallies, reading.tallies.source),
        longest_seconds=longest
        if longest.value is None
        else Fact(max([longest.value, *running]), longest.source),
    )


def _of_tasks(tasks: Fact[tuple[Task, ...]], change: Change) -> Fact[tuple[Task, ...]]:
    if not tasks.value:
        return tasks
    return Fact(
        tuple(replace(each, age_seconds=change(each.age_seconds)) for each in tasks.value), tasks.source
    )
