"""The metrics of each queue's measured waits and durations."""

import math
from functools import partial

from aggregator.model.history import METRIC_BUCKETS, RecentWaits
from aggregator.model.snapshot import Snapshot
from heartbeat.exposition import Families


def add_waits(families: Families, snapshot: Snapshot) -> None:
    """Add each queue's waits and durations to a scrape.

    The counters are the lease holder's, so every replica gives the same.
    """
    for name, queue in snapshot.queues.items():
        if (oldest := queue.oldest_wait_seconds) is None:
            continue
        recent = snapshot.recent_waits.get(name) or RecentWaits(0)
        measured = snapshot.measured_wait(name)
        for metric, meaning, (counts, seconds) in (
            (
                "task_wait_seconds",
                "Each task's wait: from when it was sent, or fell due, until it started.",
                recent.waits,
            ),
            (
                "task_duration_seconds",
                "How long each task ran. It needs the tap, or Celery's task events.",
                recent.durations,
            ),
        ):
            buckets = zip((*METRIC_BUCKETS, math.inf), counts, strict=False)
            families.add_histogram(metric, meaning, buckets, seconds, queue=name)
        add, target = partial(families.add, queue=name), snapshot.coverage.target_wait(name)
        add("late_tasks_total", "The tasks that started later than their queue's target.", round(recent.late))
        add("queue_target_wait_seconds", "The shortest p95 wait that any trigger sets for a queue.", target)
        add(
            "queue_p95_wait_seconds",
            "A queue's measured p95 wait, over the last five minutes.",
            measured and measured.p95,
        )
        add("queue_oldest_wait_seconds", "How long a queue's oldest due task has waited.", oldest)
        add(
            "queue_stalled_seconds",
            "How long a queue has had a due task and started none.",
            queue.stalled_seconds,
        )
