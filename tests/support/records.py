"""Heartbeats made by hand, and the real edge to reduce them, for the tests of pure logic on supplied time."""

import json
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from aggregator.fleet.celery.heartbeats import CeleryHeartbeats
from aggregator.fleet.celery.inspection import Inspection
from aggregator.fleet.celery.workers import CURRENT_SECONDS, Told, worker_of
from aggregator.fleet.reports import decoded
from aggregator.fleet.roster import Roster
from aggregator.model.queue import Queue, Tasks
from aggregator.model.snapshot import Snapshot
from aggregator.planner.inputs import Capacity, Observation, QueueObservation
from aggregator.queues.running import RunningTasks
from aggregator.runtime.malformed import MalformedInput
from heartbeat.encoding import encode
from heartbeat.models import VERSION, Heartbeat, PodIdentity, State, Stored, WorkerReport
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


def seen_pod(
    *reports, name=None, pool="pool", at=NOW, state=None, age=100.0, grace=30, namespace="ns", **fields
):
    name = name or f"pod-{next(_numbers)}"
    state = state or (reports[0].state if reports else State.STARTING)
    beat = Heartbeat(
        VERSION, PodIdentity(namespace, name, "uid", name), pool, state, grace, age, reports, **fields
    )
    return decoded(Stored(beat.pod.id, at, at, encode(beat)))


class Edge:
    """Celery's edge, with no Redis and no broker."""

    def __init__(self, transport="redis", **options):
        self.inspections, self.malformed = {}, MalformedInput()

        def workers_of(match, now):
            return [worker_of(match, Told(self.inspections.get(match.node_pid[0])), transport, now)]

        self.roster = Roster(workers_of, current_seconds=CURRENT_SECONDS)
        self.heartbeats = CeleryHeartbeats(self.roster, self.malformed, **options)

    def beat(self, *pods):
        for each in pods:
            self.roster.take(each, each.at)
        return self

    def hear(self, node, at=NOW, kind="heartbeat", **fields):
        event = {"type": f"worker-{kind}", "hostname": node, "pid": 7, "active": 0} | fields
        self.heartbeats.hear(json.dumps(event).encode(), at)
        return self

    def fleet(self, now=NOW):
        self.roster.touch(self.roster.brokers.accept(self.roster.brokers.doubted))
        self.roster.expire(now)
        self.heartbeats.forget_replaced()
        for _ in self.roster.settle(now).__await__():
            pass
        return self.roster.freeze()

    def reshaped(self):
        return self.roster.totals.take_reshaped()


class Made(NamedTuple):
    """A pod with one worker."""

    report: WorkerReport
    about: dict
    is_heard: bool
    inspection: Inspection | None

    @property
    def node(self):
        return self.report.reading.node.value

    def pod(self, at=NOW):
        return seen_pod(self.report, at=at, **self.about)


def worker(*, pool="pool", inspection=None, heard=False, idle=None, pod=(), **values):
    about = {"name": f"pod-{next(_numbers)}", "pool": pool} | dict(pod)
    return Made(replace(report(**values), idle_seconds=idle), about, heard, inspection)


def edge_of(*workers, now=NOW, transport="redis"):
    edge = Edge(transport)
    for each in workers:
        edge.inspections[each.node] = each.inspection
        if each.is_heard:
            kind = "online" if each.report.state is State.STARTING else "heartbeat"
            for at in (now - 60, now):
                edge.hear(each.node, at, kind, active=each.report.reading.running.value or 0, processed=1)
        edge.beat(each.pod(now))
    return edge


def fleet_of(*workers, now=NOW, pods=(), transport="redis"):
    return edge_of(*workers, now=now, transport=transport).beat(*pods).fleet(now)


def snapshot(*workers, tasks=None, flow=None, pods=(), now=NOW, **fields):
    fleet, running = fleet_of(*workers, now=now, pods=pods), RunningTasks()
    running.update(fleet, {}, 1, {})
    counts = {"running": running.staying["q"], "running_draining": running.draining["q"]}
    queue = Queue(tasks or Tasks(), known=True, **counts, **{"flow": flow} if flow else {})
    return Snapshot(now, {"q": queue}, fleet, **fields)


def seen_at(now, capacity=None, **counts):
    """What the planner is told of one queue."""
    return Observation(now, {"q": QueueObservation(**counts)}, capacity or Capacity())
