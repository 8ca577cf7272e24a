"""The table of pods, and the view of one."""

from collections import Counter

from aggregator.fleet.reports import as_last_heard, decoded_again, detail_of
from aggregator.kubernetes.api import ANNOTATION
from aggregator.kubernetes.marks import MARKS, runs_long_task
from aggregator.model.pod import Pod, Shape
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import Worker
from aggregator.web.dashboard.query import Query, page_of
from aggregator.web.views import Json
from heartbeat.encoding import in_full
from heartbeat.models import State, WorkerReport
from heartbeat.pod_metadata import NOTE, PodMetadata
from heartbeat.readings import Reading, total

_FACTS = ("queues", "concurrency", "running", "pool_type", "prefetch", "ack")
_WORST_FIRST = ("stuck", "disconnected", "silent", "draining", "starting", "ready", "stopped")


def pod_counts(snapshot: Snapshot) -> Counter[str]:
    """How many pods are in each state. A worker with no sidecar counts as one."""
    counts = Counter[str]()
    for shape, ids in snapshot.fleet.shapes.items():
        if _is_shown(shape) and shape.state is not State.STOPPED:
            counts[_state(shape)] += len(ids)
    return counts


def pods_page(snapshot: Snapshot, query: Query) -> Json:
    """One page of the table."""
    pods = [
        pod
        for pod in snapshot.fleet.pods.values()
        if _is_shown(pod.shape) and pod.shape.state is not State.STOPPED
        if query.pool in (None, pod.shape.pool or "") and query.queue in (None, *_queues(pod))
    ]
    page = page_of(
        pods,
        query,
        orders={
            "name": lambda pod: pod.name,
            "pool": lambda pod: pod.shape.pool or "",
            "state": lambda pod: _WORST_FIRST.index(_state(pod.shape)),
            "running": lambda pod: _running(pod) or 0,
        },
        usual_sort="state",
        text=lambda pod: " ".join((_address(pod), pod.shape.pool or "", _state(pod.shape), *_queues(pod))),
    )
    return page | {"rows": [_summary(pod, snapshot.now) for pod in page["rows"]]}


def find_pod(snapshot: Snapshot, address: str) -> Pod | None:
    """The pod of this name. Of a StatefulSet's, it is the latest."""
    found = (
        pod
        for pod in snapshot.fleet.pods.values()
        if _is_shown(pod.shape) and address in (_address(pod), pod.name)
    )
    return max(found, key=lambda pod: pod.at, default=None)


def pod_view(pod: Pod, snapshot: Snapshot, metadata: PodMetadata | None) -> Json:
    """All about one pod. `metadata` is what Kubernetes has, where the aggregator may ask."""
    details, age = list(detail_of(pod)), snapshot.now - pod.at if pod.identity else 0
    listed = [reading.tasks.value for _, reading, _ in details]
    if is_silent := _state(pod.shape) == "silent":  # It has no workers, but its last heartbeat had.
        listed = [each.reading.tasks.value for each in as_last_heard(decoded_again(pod)).workers]
    return _summary(pod, snapshot.now) | {
        "workers": [_worker(*each) for each in details],
        "tasks": [
            in_full(task) | {"age_seconds": task.age_seconds + age * (not is_silent)}
            for tasks in listed
            for task in tasks or ()
        ],
        "silent_seconds": round(age) if is_silent else None,
        "lists_tasks": None not in listed,
        "grace_seconds": pod.identity and pod.shape.grace_seconds,
        "has_long_task": bool(pod.identity and runs_long_task(pod, snapshot)),
        "marks": metadata
        and {
            key: metadata.annotations[key]
            for key in (ANNOTATION, *MARKS, NOTE)
            if key in metadata.annotations
        },
    }


def _is_shown(shape: Shape) -> bool:
    return shape.is_ours or not shape.has_sidecar


def _state(shape: Shape) -> str:
    return "silent" if shape.is_silent and shape.state is not State.STOPPED else shape.state


def _address(pod: Pod) -> str:
    """What the page's address calls a pod."""
    return "/".join(filter(None, pod.address))


def _running(pod: Pod) -> int | None:
    return None if _state(pod.shape) == "silent" else total([each.running for each in pod.workers])


def _queues(pod: Pod) -> list[str]:
    return sorted({queue for each in pod.shape.setups for queue in each.queues})


def _summary(pod: Pod, now: float) -> Json:
    shape, report = pod.shape, pod.drain
    problems = shape.problems if shape.has_sidecar else ["it has no sidecar"]
    return {
        "address": _address(pod),
        "name": pod.name,
        "namespace": shape.namespace,
        "pool": shape.pool or "",
        "state": _state(shape),
        "running": _running(pod),
        "slots": sum(each.slots for each in shape.setups),
        "queues": _queues(pod),
        "drain": report
        and {
            "seconds": report.seconds,
            "seconds_left": round(report.deadline_in_seconds - (now - pod.at), 1),
            "tasks_left": report.tasks_left,
            "outcome": report.outcome and str(report.outcome),
            "unfinished": report.outcome and report.outcome.unfinished,
            "estimated": report.outcome and report.outcome.estimated,
        },
        "notes": [*problems, *(each.reason for each in shape.setups if each.state in _WORST_FIRST[:2])],
    }


def _worker(worker: Worker, reading: Reading, report: WorkerReport | None) -> Json:
    return {
        "name": worker.name,
        "state": worker.setup.state,
        "reason": worker.setup.reason,
        "memory_bytes": report and report.memory_bytes,
        "cpu_millicores": report and report.cpu_millicores,
        "facts": {name: in_full(getattr(reading, name)) for name in _FACTS},
    }
