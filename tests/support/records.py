"""Workers, pods and snapshots made by hand, for the tests of pure logic."""

from itertools import count

from aggregator.counting import Tasks
from aggregator.pods import SeenPod
from aggregator.roster import Member
from aggregator.snapshot import Queue, Snapshot
from aggregator.voices import Voice
from aggregator.workers import worker_of
from heartbeat.models import VERSION, Heartbeat, Pod, State, WorkerReport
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
    pod = Pod("ns", name, "uid", name)
    return SeenPod(pod.id, Heartbeat(VERSION, pod, pool, state, 30, age, reports, drain), at)


def worker(*, pool="pool", answer=None, heard=False, **values):
    one = report(**values)
    is_up = one.state is not State.STARTING
    voice = Voice(one.reading.node.value, one.pid, 0, None, 0, heard_at=NOW, beating=is_up) if heard else None
    if voice:
        voice.active = one.reading.running.value
    return worker_of(Member.reported(seen_pod(one, pool=pool), one, voice), answer, NOW)


def snapshot(*workers, tasks=None, flow=None, **fields):
    queue = Queue(tasks or Tasks(), known=True, **{"flow": flow} if flow else {})
    return Snapshot(NOW, {"q": queue}, workers, [each.pod for each in workers], **fields)
