"""What a sidecar's heartbeat says, in the parts of the neutral form that are alike for every kind."""

from collections.abc import Container, Iterator, Mapping

from msgspec.structs import replace

from aggregator.model.pod import Pod, Pool, pool_in
from aggregator.model.worker import NodePid, RunningTask, Worker
from heartbeat.ageing import aged
from heartbeat.encoding import heartbeat_of
from heartbeat.models import MAX_HEARTBEAT_BYTES, Heartbeat, Stored, WorkerReport
from heartbeat.readings import UNKNOWN, Fact, Reading, Record, Source, Task

CACHED_VALUES = 4096
"""The workers of a pool say the same and share one cached value, so this is enough for every pool."""


class SeenPod(Record, frozen=True):
    """A pod's decoded heartbeat. It is not kept: the roster reduces it to a Pod."""

    id: str
    heartbeat: Heartbeat
    at: float
    """When its sidecar was last heard."""
    written_at: float
    """The time to which the heartbeat's ages refer."""
    stored: Stored


def decoded(stored: Stored) -> SeenPod:
    """A heartbeat from Redis. Raises ValueError for one that cannot be read."""
    if not stored.text or len(stored.text) > MAX_HEARTBEAT_BYTES:
        raise ValueError("it is empty, or too large")
    return SeenPod(stored.pod_id, heartbeat_of(stored.text), stored.at, stored.written_at, stored)


def decoded_again(pod: Pod) -> SeenPod:
    """The latest heartbeat of a pod that has a sidecar."""
    if not pod.detail:
        raise ValueError("it has no sidecar")
    seen = decoded(pod.detail.stored)
    return replace(seen, at=max(seen.at, pod.at))


def in_its_pool(seen: SeenPod, pools: Mapping[str, Pool]) -> SeenPod:
    """The same heartbeat, with its pool under the name that the aggregator has for it."""
    beat = seen.heartbeat
    pool = pool_in(beat.pod.namespace, beat.pool, pools)
    return seen if pool == beat.pool else replace(seen, heartbeat=replace(beat, pool=pool))


def as_last_heard(pod: SeenPod) -> Heartbeat:
    """A pod's heartbeat, with its ages as they were when its sidecar was last heard."""
    return aged(pod.heartbeat, pod.at - pod.written_at)


def last_reported_tasks(pod: Pod, heard: Container[NodePid]) -> Iterator[tuple[RunningTask, float]]:
    """The running tasks that a silent pod's taps last listed, with their ages. A `heard` worker runs on."""
    for report in as_last_heard(decoded_again(pod)).workers if pod.shape.is_ours else ():
        for each in report.reading.tasks.value or ():
            if each.state == "running" and (report.reading.node.value, report.pid) not in heard:
                yield RunningTask(pod.at - each.age_seconds, each.queue, each.name), each.age_seconds


def settings_in(reading: Reading) -> Reading:
    """A reading without the worker's name, counts and tasks, which leaves what its whole pool has."""
    return replace(
        reading,
        node=UNKNOWN,
        running=UNKNOWN,
        tallies=UNKNOWN,
        tasks=UNKNOWN,
        finished=UNKNOWN,
        longest_seconds=UNKNOWN,
    )


def detail_of(pod: Pod) -> Iterator[tuple[Worker, Reading, WorkerReport | None]]:
    """Each of a pod's workers, with all that is known of it and its sidecar's report."""
    reports = {each.id: each for each in as_last_heard(decoded_again(pod)).workers} if pod.detail else {}
    for worker in pod.workers:
        report, settings = reports.get(worker.report_id or ""), worker.setup.reading
        reported = report.reading if report else Reading()
        source = settings.running.source
        tasks = tuple(
            Task(task.name, task.queue, "running", round(seconds, 1), id=task.id)
            for task, seconds in pod.task_seconds(worker)
            if task.name
        )
        is_listed = settings.lists_running.value and worker.setup.is_heard
        reading = replace(
            settings,
            node=UNKNOWN
            if settings.node.source is Source.UNKNOWN
            else Fact(worker.name, settings.node.source),
            running=Fact(worker.running, source),
            tallies=reported.tallies,
            tasks=Fact(tasks, source) if is_listed else reported.tasks,
            finished=reported.finished,
            longest_seconds=reported.longest_seconds,
        )
        yield worker, reading, report
