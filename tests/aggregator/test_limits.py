"""Each stated limit holds what reaches it, and refuses what is just past it."""

import json
from base64 import b64encode

import grpc
import pytest

from aggregator.brokers.kombu_format import MAX_EVENT_BYTES
from aggregator.brokers.redis.held_tasks import MAX_NAMES
from aggregator.brokers.samples import MAX_SAMPLED_QUEUES
from aggregator.keda import externalscaler_pb2 as wire
from aggregator.keda.scaler import MAX_STREAMS
from aggregator.keda.server import MAX_REQUEST_BYTES, SERVICE
from aggregator.model import trigger as triggers
from aggregator.model.worker import MAX_WORKERS_HEARD
from aggregator.scaling import registry
from headroom.local.processes import wait_until
from heartbeat.encoding import encode
from heartbeat.models import MAX_HEARTBEAT_BYTES
from heartbeat.readings import MAX_NAME_LENGTH
from tests.support.queued import Driver, message
from tests.support.records import Edge, report, seen_pod
from tests.support.stage import eventually


def names(count, prefix="q"):
    return [f"{prefix}{number:05}" for number in range(count)]


def heartbeat_event(node, **fields):
    return {"type": "worker-heartbeat", "hostname": node, "pid": 1, "active": 0, "processed": 0, **fields}


def test_the_size_of_a_request(stage):
    aggregator = stage.aggregator().ready()

    def verdicts(limit, metadata):
        return [aggregator.value(**metadata(size)) for size in (limit, limit + 1)]

    refused = [0, "INVALID_ARGUMENT"]
    assert verdicts(triggers.MAX_QUEUES, lambda size: {"queue": ",".join(names(size))}) == refused
    assert verdicts(triggers.MAX_KEYS, lambda size: dict.fromkeys(names(size, "k"), "")) == refused
    assert verdicts(MAX_NAME_LENGTH, lambda size: {"queue": "q" * size}) == refused
    assert aggregator.value(note="x" * (MAX_REQUEST_BYTES - 100)) == 0
    assert aggregator.value(note="x" * MAX_REQUEST_BYTES) == "RESOURCE_EXHAUSTED"


def test_triggers_and_their_queues_are_bounded_and_known_ones_go_on_working(stage):
    aggregator = stage.aggregator().ready()
    groups = [",".join(names(100, f"g{group}-")) for group in range(registry.MAX_NAMED_QUEUES // 100)]
    for queues in groups:
        aggregator.keda.spec({"queue": queues})
    assert aggregator.value(queue="one-too-many") == "RESOURCE_EXHAUSTED"

    for number in range(len(groups), registry.MAX_TRIGGERS):
        aggregator.keda.spec({"queue": "g0-00000", "scaleLoadValue": str(number)})
    assert aggregator.value(queue="g0-00001") == "RESOURCE_EXHAUSTED"
    eventually(lambda: aggregator.value(queue=groups[-1]), 0)
    wait_until(lambda: stage.redis.hlen("headroom:triggers") == registry.MAX_TRIGGERS, "the triggers")
    assert all(stage.redis.ttl(key) > 0 for key in stage.redis.scan_iter())


def test_open_streams(stage):
    aggregator = stage.aggregator().ready()
    open_stream = aggregator.keda.channel.unary_stream(f"/{SERVICE}/StreamIsActive")
    streams = []
    for _ in range(MAX_STREAMS):
        streams.append(open_stream(wire.ScaledObjectRef().SerializeToString()))
        next(streams[-1])

    with pytest.raises(grpc.RpcError) as refusal:
        next(aggregator.keda.pushes({}))
    assert refusal.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    eventually(aggregator.value, 0)


def test_the_size_of_a_heartbeat_and_of_an_event(stage):
    aggregator = stage.aggregator("--no-ask-workers").ready()

    def nodes():
        for name, excess in (("at", 0), ("past", 1)):
            text = encode(seen_pod(report(node=f"{name}@pod"), name=name).heartbeat)
            stage.store_heartbeat(name, text.ljust(MAX_HEARTBEAT_BYTES + excess))
            body = b64encode(json.dumps(heartbeat_event(f"{name}@bare")).encode()).decode()
            event = json.dumps({"content-type": "application/json", "body": body})
            stage.redis.publish("/1.celeryev/worker.heartbeat", event.ljust(MAX_EVENT_BYTES + excess))
        return sorted(node["value"] for [node] in aggregator.workers("node"))

    eventually(nodes, ["at@bare", "at@pod"])
    eventually(lambda: aggregator.api("queues")["skipped"].keys(), {"heartbeat", "event"})
    assert nodes() == ["at@bare", "at@pod"]


def test_queues_past_the_limit_are_skipped_unless_a_trigger_names_them(stage):
    aggregator, queues = stage.aggregator("--no-ask-workers").ready(), names(MAX_SAMPLED_QUEUES + 1)
    text = encode(seen_pod(report(queues=tuple(queues), running=1)).heartbeat)

    eventually(lambda: stage.store_heartbeat("pod", text) or aggregator.value(queue=queues[-1]), 25, 90)

    assert f"more than {MAX_SAMPLED_QUEUES}" in aggregator.log()


def test_held_tasks_past_the_limit_of_names_still_count(stage):
    entries = {name: json.dumps([json.loads(message(name)), "", "q"]) for name in names(MAX_NAMES + 2)}
    stage.redis.hset("unacked", mapping=entries)
    stage.redis.zadd("unacked_index", {tag: number for number, tag in enumerate(entries)})
    driver = Driver(stage)

    eventually(lambda: driver.sample().held_due, MAX_NAMES + 2)
    assert (len(driver.sample().held), driver.sample().held[""]) == (MAX_NAMES + 1, 2)


def test_workers_heard():
    edge = Edge()
    for node in names(MAX_WORKERS_HEARD + 1):
        edge.hear(node)
    assert (len(edge.roster.own.latest), edge.malformed.counts) == (MAX_WORKERS_HEARD, {"event": 1})
