"""What in a pod goes wrong once it has several replicas, or none."""

from collections.abc import Iterator, Sequence

from headroom.inject.workloads import Container, PodSpec, Workload
from sidecar.celery.command_line import reading_of
from sidecar.drain.drain import PUSH_BACK_SECONDS
from sidecar.sidekiq.command_line import DEFAULT_TIMEOUT_SECONDS


def scheduler_problem(pod: PodSpec) -> str | None:
    """Why the pod must not be scaled, if it runs beat."""
    containers = [*pod.init_containers, *pod.containers]
    name = next((each.name for each in containers if each.runs_beat), None)
    return name and (
        f"its container {name} runs beat, so each replica would send the schedule, and none would at zero: "
        "run beat in a Deployment of its own"
    )


def node_name_problems(workload: Workload, workers: Sequence[Container]) -> Iterator[str]:
    """Why all replicas would have one node name, if they would."""
    harm = "so every replica has one node name, and their heartbeats and remote control are mixed up"
    hostname = workload.pod.hostname
    # A StatefulSet gives each pod its own name as its hostname.
    if hostname and workload.kind != "StatefulSet" and (workload.kind, workload.name) != ("Pod", hostname):
        yield f"it sets a fixed hostname, {harm}: take that out"
    for launch in (each for worker in workers for each in worker.launches):
        names = {reading_of(launch, hostname=each).node.value or "" for each in "ab"}
        if len(names) == 1 and set("$`").isdisjoint(*names):
            yield f"its worker's -n has no %h, {harm}: use NAME@%h"


def timeout_problems(workers: Sequence[Container], grace_seconds: int) -> Iterator[str]:
    """Why a worker could not push its jobs back before it is killed, if it could not."""
    given = (
        DEFAULT_TIMEOUT_SECONDS if each.timeout is None else each.timeout
        for worker in workers
        for each in worker.sidekiqs
    )
    if (least := max(given, default=-PUSH_BACK_SECONDS) + PUSH_BACK_SECONDS) > grace_seconds:
        yield f"Sidekiq could not push its jobs back in time: lower -t, or raise --grace-seconds to {least:g}"
