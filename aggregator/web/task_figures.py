"""The figures for each task name, as /api/tasks shows them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain

from aggregator.history.store import History, OpenHistory, queue_series
from aggregator.model.grouping import grouped
from aggregator.model.history import RECENT_SECONDS
from aggregator.model.snapshot import Snapshot
from aggregator.queues.names import MAX_NAMES_PER_QUEUE
from aggregator.queues.periods import NameFigures, Period, sum_of
from aggregator.runtime.view_thread import in_view_thread
from aggregator.web.views import Json
from heartbeat.activity import OTHER
from heartbeat.histogram import Histogram, add_counts, percentiles

_OUTCOMES = {"succeeded": "succeeded", "failures": "failed", "retries": "retried"}
"""The outcome that each field counts."""


async def read_tasks(history: History, series: Mapping[str, OpenHistory], snapshot: Snapshot) -> list[Json]:
    """The figures of every queue and name, from the stored history."""
    minutes = {
        queue: await history.read_by_name(queue, present, now=snapshot.now)
        for queue in snapshot.queues
        if (present := series.get(queue_series(queue)))
    }
    return await in_view_thread(tasks_view, snapshot, minutes)


def tasks_view(snapshot: Snapshot, minutes: Mapping[str, Sequence[Period]]) -> list[Json]:
    """One entry for each queue and name, from these recent minutes. The busiest come first."""
    running, running_seconds = _running(snapshot)
    running_names = grouped(running.keys())
    views = []
    for queue, periods in minutes.items():
        whole = sum_of(periods)
        figures, counts, slot_seconds = whole.names, Counter[str](), dict[str, float]()
        for name in running_names.get(queue, ()):
            shown = name if name in figures or len(figures) < MAX_NAMES_PER_QUEUE else OTHER
            figures.setdefault(shown, NameFigures())
            counts[shown] += running[queue, name]
            add_counts(slot_seconds, {shown: running_seconds.get((queue, name), 0)})
        add_counts(slot_seconds, {name: each.slot_seconds for name, each in figures.items()})
        total = sum(slot_seconds.values())
        # Sidekiq 6, for one, tells of starts and never of how a job ended.
        has_ended = sum(each.started for each in figures.values()) > counts.total()
        is_untold = has_ended and not any(each.outcomes for each in figures.values())
        views += [
            {
                "name": name,
                "queue": queue,
                "rate": round(each.started / whole.seconds, 4) if whole.seconds else None,
                "running": counts[name],
                "started": round(each.started),
                **{
                    field: None if is_untold else round(each.outcomes.get(outcome, 0))
                    for field, outcome in _OUTCOMES.items()
                },
                "duration": _percentiles(each.durations),
                "wait": _percentiles(each.waits),
                "peak_memory_bytes": each.peak_bytes,
                "cpu_seconds": round(each.cpu_seconds / each.measured, 4) if each.measured else None,
                "memory_growth_bytes": None
                if each.peak_bytes is None
                else round(each.growth_bytes / (each.measured or 1)),
                "slot_seconds": round(slot_seconds[name], 3),
                "slot_share": round(slot_seconds[name] / total, 4) if total else None,
                "seconds": round(whole.seconds),
            }
            for name, each in figures.items()
        ]
    return sorted(views, key=lambda each: (-each["slot_seconds"], each["queue"], each["name"]))


def _running(snapshot: Snapshot) -> tuple[Counter[tuple[str, str]], dict[tuple[str, str], float]]:
    """The running tasks by queue and name, and how long those have run within the last RECENT_SECONDS."""
    counts = Counter[tuple[str, str]]()
    seconds = defaultdict[tuple[str, str], float](float)
    for pod in snapshot.fleet.pods.values():
        for task, age in chain.from_iterable(map(pod.task_seconds, pod.workers)):
            counts[task.queue, task.name] += 1
            seconds[task.queue, task.name] += min(max(0, age), RECENT_SECONDS)
    return counts, seconds


def _percentiles(histogram: Histogram) -> Json | None:
    return dict(zip(("p50", "p95", "p99"), percentiles(histogram), strict=True)) if histogram else None
