"""The table of pods, and the view of one."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from aggregator.kubernetes.api import ANNOTATION
from aggregator.kubernetes.marks import MARKS, runs_long_task
from aggregator.model.pod import SeenPod
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import Worker
from aggregator.web.dashboard.query import Query, page_of
from aggregator.web.views import Json
from heartbeat.encoding import in_full
from heartbeat.models import State
from heartbeat.pod_metadata import NOTE, PodMetadata
from heartbeat.readings import total

_FACTS = ("queues", "concurrency", "running", "pool_type", "prefetch", "ack")
_WORST_FIRST = ("stuck", "disconnected", "silent", "draining", "starting", "ready", "stopped")


class Row(NamedTuple):
    """A pod, or a worker with no sidecar, which is taken to have a pod to itself."""

    name: str
    namespace: str
    pool: str
    state: str
    workers: Sequence[Worker]
    pod: SeenPod | None

    @property
    def address(self) -> str:
        """What the page's address calls it."""
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def running(self) -> int | None:
        """Its running tasks, if they are known."""
        return None if self.state == "silent" else total([each.running for each in self.workers])


def pod_rows(snapshot: Snapshot) -> list[Row]:
    """Every pod, those that have just stopped too."""
    bare = (workers for workers in snapshot.workers_by_pod.values() if not workers[0].pod)
    rows = [Row(each[0].name, "", each[0].pool or "", each[0].state, each, None) for each in bare]
    for seen in snapshot.pods:
        beat, pod = seen.heartbeat, seen.heartbeat.pod
        rows.append(
            Row(
                pod.name,
                pod.namespace,
                beat.pool,
                _state(seen, snapshot.now),
                snapshot.workers_by_pod.get(pod.id, ()),
                seen,
            )
        )
    return rows


def pod_counts(snapshot: Snapshot) -> Counter[str]:
    """How many pods are in each state."""
    bare = {each.place: each.state for each in reversed(snapshot.workers) if not each.pod}
    counts = Counter([*bare.values(), *(_state(each, snapshot.now) for each in snapshot.pods)])
    del counts[State.STOPPED]
    return counts


def _state(pod: SeenPod, now: float) -> str:
    state = pod.heartbeat.state
    return "silent" if pod.is_stale(now) and state is not State.STOPPED else state


def pods_page(snapshot: Snapshot, query: Query) -> Json:
    """One page of the table."""
    rows = [
        row for row in pod_rows(snapshot) if row.state != State.STOPPED and query.pool in (None, row.pool)
    ]
    return page_of(
        rows,
        query,
        orders={
            "name": lambda row: row.name,
            "pool": lambda row: row.pool,
            "state": lambda row: _WORST_FIRST.index(row.state),
            "running": lambda row: row.running or 0,
        },
        usual_sort="state",
        text=lambda row: " ".join(
            (row.address, row.pool, row.state, *(queue for each in row.workers for queue in each.queues))
        ),
        view=lambda row: _summary(row, snapshot.now),
    )


def find_pod(snapshot: Snapshot, address: str) -> Row | None:
    """The pod of this name. Of a StatefulSet's, it is the latest."""
    found = (row for row in pod_rows(snapshot) if address in (row.address, row.name))
    return max(found, key=lambda row: row.pod.at if row.pod else 0, default=None)


def pod_view(row: Row, snapshot: Snapshot, metadata: PodMetadata | None) -> Json:
    """All about one pod. `metadata` is what Kubernetes has, where the aggregator may ask."""
    age = snapshot.now - row.pod.at if row.pod else 0
    tasks = [
        in_full(task) | {"age_seconds": task.age_seconds + age}
        for worker in row.workers
        for task in worker.reading.tasks.value or ()
    ]
    return _summary(row, snapshot.now) | {
        "workers": list(map(_worker, row.workers)),
        "tasks": tasks,
        "lists_tasks": all(each.reading.tasks.value is not None for each in row.workers),
        "grace_seconds": row.pod and row.pod.heartbeat.grace_seconds,
        "has_long_task": bool(row.pod and runs_long_task(row.pod, snapshot)),
        "marks": metadata
        and {
            key: metadata.annotations[key]
            for key in (ANNOTATION, *MARKS, NOTE)
            if key in metadata.annotations
        },
    }


def _summary(row: Row, now: float) -> Json:
    beat, drain = row.pod and row.pod.heartbeat, None
    if row.pod and (report := row.pod.heartbeat.drain):
        drain = {
            "seconds": report.seconds,
            "seconds_left": round(report.deadline_in_seconds - (now - row.pod.at), 1),
            "tasks_left": report.tasks_left,
            "outcome": report.outcome and str(report.outcome),
        }
    problems = beat.problems if beat else ["it has no sidecar"]
    return {
        **{name: getattr(row, name) for name in ("address", "name", "namespace", "pool", "state", "running")},
        "slots": sum(each.slots for each in row.workers),
        "queues": sorted({queue for each in row.workers for queue in each.queues}),
        "drain": drain,
        "notes": [*problems, *(each.reason for each in row.workers if each.state in _WORST_FIRST[:2])],
    }


def _worker(worker: Worker) -> Json:
    report = worker.report
    return {
        "name": worker.name,
        "state": worker.state,
        "reason": worker.reason,
        "memory_bytes": report and report.memory_bytes,
        "cpu_millicores": report and report.cpu_millicores,
        "facts": {name: in_full(getattr(worker.reading, name)) for name in _FACTS},
    }
