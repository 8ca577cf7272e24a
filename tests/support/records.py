"""Workers, pods and snapshots made by hand, for the tests of pure logic."""

from itertools import count

from msgspec.structs import replace

from aggregator.fleet.celery.workers import worker_of
from aggregator.fleet.matching import Match
from aggregator.model.pod import SeenPod
from aggregator.model.queue import Queue, Tasks
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import OwnHeartbeat
from heartbeat.models import VERSION, Heartbeat, PodIdentity, State, WorkerReport
from heartbeat.readings import Source, reading_from

NOW = 10_000.0
_numbers = count(1)


def report(*, state=State.READY, pid=7, age=100.0, source=Source.PROCESS_TABLE, **values):
    usual = {
        "node": f"w@{next(_numbers)}",
        "queues": ("q",),
        "concurrency": 4,
        "running": 0,
        "pool_type": "prefork",
    }
    return WorkerReport(str(pid), pid, state, "", age, reading_from(source, **usual | values))


def seen_pod(*reports, name=None, pool="pool", at=NOW, state=None, age=100.0, drain=None):
    name = name or f"pod-{next(_numbers)}"
    state = state or (reports[0].state if reports else State.STARTING)
    pod = PodIdentity("ns", name, "uid", name)
    return SeenPod(pod.id, Heartbeat(VERSION, pod, pool, state, 30, age, reports, drain), at)


def worker(*, pool="pool", inspection=None, heard=False, **values):
    one = report(**values)
    is_up, running = one.state is not State.STARTING, one.reading.running.value
    own = OwnHeartbeat(one.reading.node.value, one.pid, 0, None, NOW, running=running, is_periodic=is_up)
    return worker_of(Match.reported(seen_pod(one, pool=pool), one, own if heard else None), inspection, NOW)


def snapshot(*workers, tasks=None, flow=None, **fields):
    queue = Queue(tasks or Tasks(), known=True, **{"flow": flow} if flow else {})
    return Snapshot(NOW, {"q": queue}, workers, [each.pod for each in workers], **fields)


def with_heartbeat(worker, **changes):
    heard = replace(worker.own_heartbeat, **changes)
    return replace(worker, own_heartbeat=heard, likely_heartbeat=heard)
