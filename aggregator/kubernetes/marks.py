"""Which pods to mark against voluntary eviction, and how a pod's metadata is to change for that.

Each mark is recorded on its pod, so any replica can tell it from the user's own, and can tell its age.
"""

import json
from contextlib import suppress
from typing import Any

from aggregator.model.pod import SeenPod
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import Worker
from heartbeat.models import State
from heartbeat.pod_metadata import PREFIX, PodMetadata

MARKS = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
RECORD = f"{PREFIX}protected"
"""A label to find the pod by, and an annotation: `since` when it is marked, and which `marks` are ours."""
NODE_DRAIN_SECONDS = 600
"""The most that cluster-autoscaler gives a pod by default, whatever its grace period."""
_LEAST_AGE_SECONDS = 5.0
"""A younger task gets no mark, so that the short tasks of a name that is sometimes long cause no patches."""


def runs_long_task(pod: SeenPod, snapshot: Snapshot) -> bool:
    """Whether a pod runs a task that a drain, begun now, might not finish."""
    beat, pool = pod.heartbeat, snapshot.pools.get(pod.heartbeat.pool)
    if beat.state in (State.DRAINING, State.STOPPED, State.STUCK):
        return False
    longest, limit = pool.longest_seconds if pool else 0, min(beat.grace_seconds, NODE_DRAIN_SECONDS)
    return any(
        _expected_seconds(each, snapshot, longest) > limit for each in snapshot.workers_by_pod.get(pod.id, ())
    )


def _expected_seconds(worker: Worker, snapshot: Snapshot, longest_in_pool: float) -> float:
    """How long its longest task may take: as long as any of its name has, or past that, twice its age."""
    if worker.running_seconds < _LEAST_AGE_SECONDS:
        return 0
    known = [
        (each.age_seconds, snapshot.durations.get((each.queue, each.name)))
        for each in worker.reading.tasks.value or ()
        if each.state == "running" and each.age_seconds >= _LEAST_AGE_SECONDS
    ]
    ages = [(age, usual.longest_seconds if usual else longest_in_pool) for age, usual in known]
    return max(
        longest if age <= longest else 2 * age
        for age, longest in ages or [(worker.running_seconds, longest_in_pool)]
    )


def next_changes(
    pod: PodMetadata, *, is_needed: bool | None, now: float, most_seconds: float
) -> dict[str, Any]:
    """The merge patch of a pod's metadata that is due, if any. With `is_needed` unknown, marks only lapse.

    A mark that has lapsed keeps its record, so that it is not set again until the pod has had no long task.
    """
    if RECORD not in pod.labels:
        ours = {key: value for key, value in MARKS.items() if key not in pod.annotations}
        return (
            {"labels": {RECORD: "true"}, "annotations": ours | _record(now, list(ours))} if is_needed else {}
        )
    since, marks = 0.0, []
    with suppress(KeyError, TypeError, ValueError):
        record = json.loads(pod.annotations[RECORD])
        # One that has another value now is the user's.
        since, marks = (
            float(record["since"]),
            [key for key in MARKS if key in record["marks"] and pod.annotations.get(key) == MARKS[key]],
        )
    if is_needed is False:
        return {"labels": {RECORD: None}, "annotations": dict.fromkeys([*marks, RECORD])}
    if marks and abs(now - since) >= most_seconds:
        return {"annotations": dict.fromkeys(marks) | _record(since, [])}
    return {}


def _record(since: float, marks: list[str]) -> dict[str, str]:
    return {RECORD: json.dumps({"since": round(since), "marks": marks})}
