"""Which pods to mark against voluntary eviction, and how a pod's metadata is to change for that.

Each mark is recorded on its pod, so any replica can tell it from the user's own, and can tell its age.
"""

import json
from contextlib import suppress
from itertools import chain
from typing import Any

from aggregator.model.pod import Pod
from aggregator.model.snapshot import Snapshot
from heartbeat.models import State
from heartbeat.pod_metadata import PREFIX, PodMetadata

MARKS = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
RECORD = f"{PREFIX}protected"
"""A label to find the pod by, and an annotation: `since` when it is marked, and which `marks` are ours."""
NODE_DRAIN_SECONDS = 600
"""The most that cluster-autoscaler gives a pod by default, whatever its grace period."""
_LEAST_AGE_SECONDS = 5.0
"""A younger task gets no mark, so that the short tasks of a name that is sometimes long cause no patches."""


def runs_long_task(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether a pod runs a task that a drain, begun now, might not finish."""
    if pod.shape.state in (State.STOPPED, State.STUCK):
        return False
    pool = snapshot.pools.get(pod.shape.pool or "")
    limit = min(pod.shape.grace_seconds, NODE_DRAIN_SECONDS)
    staying = (each for each in pod.workers if each.setup.state is not State.DRAINING)
    for task, age in chain.from_iterable(map(pod.task_seconds, staying)):
        if age >= _LEAST_AGE_SECONDS:
            # It may take as long as any of its name has, or past that, twice its age.
            usual = snapshot.durations.get((task.queue, task.name)) or pool
            longest = usual.longest_seconds if usual else 0
            if (longest if age <= longest else 2 * age) > limit:
                return True
    return False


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
        since = float(record["since"])
        marks = [key for key in MARKS if key in record["marks"] and pod.annotations.get(key) == MARKS[key]]
    if is_needed is False:
        return {"labels": {RECORD: None}, "annotations": dict.fromkeys([*marks, RECORD])}
    if marks and abs(now - since) >= most_seconds:
        return {"annotations": dict.fromkeys(marks) | _record(since, [])}
    return {}


def _record(since: float, marks: list[str]) -> dict[str, str]:
    return {RECORD: json.dumps({"since": round(since), "marks": marks})}
