"""Gives each blind sidecar's pod the workers that are heard by themselves from its host name."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from aggregator.model.grouping import grouped
from aggregator.model.pod import SeenPod
from aggregator.model.worker import OwnHeartbeat, Worker
from heartbeat.models import State, WorkerReport
from heartbeat.readings import Source, reading_from

_REASON = "its sidecar cannot see it, and it is known from its own heartbeats"


def with_unseen_workers(pods: Sequence[SeenPod], last: Sequence[Worker], now: float) -> Sequence[SeenPod]:
    """The pods, each as if its sidecar reported those workers. `last` are those of the last snapshot."""
    if not any(pod.heartbeat.is_blind for pod in pods):
        return pods
    unseen = (each.own_heartbeat for each in last if not each.pod or each.pod.heartbeat.is_blind)
    heard = {(each.node, each.pid): each for each in unseen if each and each.is_fresh(now)}
    by_host = grouped((_host(each.node.rpartition("@")[2]), each) for each in heard.values())
    hosts = {pod.id: _host(pod.heartbeat.pod.hostname) for pod in pods if _may_have_workers(pod, now)}
    sharing = Counter(hosts.values())
    return [
        _with(pod, by_host[host])
        if pod.heartbeat.is_blind and (host := hosts.get(pod.id, "")) in by_host and sharing[host] == 1
        else pod
        for pod in pods
    ]


def _may_have_workers(pod: SeenPod, now: float) -> bool:
    return pod.heartbeat.state is not State.STOPPED and not pod.is_stale(now)


def _host(name: str) -> str:
    """A host name with no domain, and with none of what Sidekiq puts after it."""
    return name.partition(":")[0].partition(".")[0]


def _with(pod: SeenPod, heard: Sequence[OwnHeartbeat]) -> SeenPod:
    beat = pod.heartbeat
    state = State.DRAINING if beat.drain else State.READY
    reports = tuple(
        WorkerReport(
            f"unseen-{each.pid}",
            each.pid,
            state,
            _REASON,
            beat.age_seconds,
            reading_from(Source.ASSUMED, node=each.node),
        )
        for each in heard
    )
    return replace(pod, heartbeat=replace(beat, state=state, workers=reports))
