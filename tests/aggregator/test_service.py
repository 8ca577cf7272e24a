"""A real aggregator, with heartbeats written by hand."""

import json
import subprocess

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from aggregator.keda import externalscaler_pb2 as wire
from aggregator.keda.server import SERVICE
from headroom.local.http import get
from headroom.local.processes import HEADROOM, free_port, is_listening
from heartbeat.encoding import encode
from tests.support.records import report, seen_pod
from tests.support.stage import eventually


def test_the_wire_format_is_kedas():
    fields = {
        name: [(field.number, field.name) for field in message.fields]
        for name, message in wire.DESCRIPTOR.message_types_by_name.items()
    }
    assert fields == {
        "ScaledObjectRef": [(1, "name"), (2, "namespace"), (3, "scalerMetadata")],
        "IsActiveResponse": [(1, "result")],
        "GetMetricSpecResponse": [(1, "metricSpecs")],
        "MetricSpec": [(1, "metricName"), (2, "targetSize"), (3, "targetSizeFloat")],
        "GetMetricsRequest": [(1, "scaledObjectRef"), (2, "metricName")],
        "GetMetricsResponse": [(1, "metricValues")],
        "MetricValue": [(1, "metricName"), (2, "metricValue"), (3, "metricValueFloat")],
    }


def test_with_no_redis_it_gives_specs_and_errors_but_no_number(stage):
    aggregator = stage.aggregator(url=f"redis://:s3cret@127.0.0.1:{free_port()}/0")
    grpc.channel_ready_future(aggregator.keda.channel).result(45)

    spec = aggregator.keda.spec({"scaleLoadValue": "72.5"})
    assert (spec.metricName, spec.targetSize, spec.targetSizeFloat) == ("workerLoad", 72, 72.5)
    assert (aggregator.value(), aggregator.active()) == ("UNAVAILABLE", "UNAVAILABLE")
    with pytest.raises(grpc.RpcError) as refusal:
        aggregator.keda.spec({"scaleLoadValue": "lots"})
    assert refusal.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert "scaleLoadValue" in refusal.value.details()
    diagnoses = {each["kind"]: each["problem"] for each in aggregator.api("diagnoses")["diagnoses"]}
    assert diagnoses["bad-trigger"] == refusal.value.details()
    health = health_pb2_grpc.HealthStub(aggregator.keda.channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health_pb2.HealthCheckResponse.SERVING
    assert [get(aggregator.http_port, path)[0] for path in ("/healthz", "/readyz", "/api/queues")] == [
        200,
        503,
        503,
    ]
    log = stage.processes.log(aggregator.name)
    assert (log.count("cannot read Redis"), "s3cret" in log) == (1, False)


def test_a_replica_that_loses_the_broker_leaves_the_planning_to_one_that_has_it(stage):
    relay, plan = stage.relay_to(stage.port), {"targetWaitSeconds": "5"}
    first = stage.aggregator(f"--broker-url=redis://127.0.0.1:{relay.port}/1").ready()
    second = stage.aggregator().ready()
    assert "holds the lease" in first.log()

    relay.cut()

    eventually(lambda: (first.value(**plan), second.value(**plan)), ("UNAVAILABLE", 0))


def test_a_replica_that_cannot_answer_leaves_kedas_rotation_only_while_another_can(stage):
    relay, healthy = stage.relay_to(stage.port), stage.aggregator().ready()
    url = f"redis://127.0.0.1:{relay.port}/1"
    sick = stage.aggregator(f"--peers=localhost:{healthy.http_port}", url=url).ready()
    both = f"ipv4:127.0.0.1:{healthy.grpc_port},127.0.0.1:{sick.grpc_port}"
    options = [("grpc.enable_http_proxy", 0), ("grpc.lb_policy_name", "round_robin")]
    is_active = stage.enter_context(grpc.insecure_channel(both, options)).unary_unary(f"/{SERVICE}/IsActive")

    def state():
        answers = [is_active.future(b"", timeout=10).exception() is None for _ in range(2)]
        return all(answers), is_listening(sick.grpc_port)

    eventually(state, (True, True))
    relay.cut()
    eventually(state, (True, False))

    stage.stop_redis()
    eventually(state, (False, True))
    grpc.channel_ready_future(sick.keda.channel).result(45)
    assert sick.keda.spec({}).metricName == "workerLoad"


def test_while_it_cannot_listen_only_a_queue_whose_workers_all_have_sidecars_is_known(stage):
    stage.redis.execute_command("ACL SETUSER deaf on >pw ~* &* +@all")
    aggregator = stage.aggregator("--queue-map=bare:mixed", url=stage.url.replace("//", "//deaf:pw@"))
    stage.bare_worker("-P threads")
    beat = encode(seen_pod(report(queues=("q", "mixed"), running=1)).heartbeat)

    def values():
        stage.store_heartbeat("pod", beat)
        return [aggregator.value(queue=name) for name in ("q", "mixed", "other")]

    eventually(values, [25, 20, 0])
    stage.redis.execute_command("ACL SETUSER deaf -subscribe")
    stage.redis.client_kill_filter(_type="pubsub", user="deaf")

    eventually(values, [25, "UNAVAILABLE", "UNAVAILABLE"])


def test_a_mistyped_queue_reads_zero_with_a_warning_and_names_stay_text(stage):
    aggregator = stage.aggregator("--log-format=JSON").ready()
    name = "[bold]ceelry\x1b[2J"
    assert (aggregator.value(queue=name), aggregator.active(queue=name)) == (0, False)

    status = [*HEADROOM, "status", f"--url=http://127.0.0.1:{aggregator.http_port}/"]
    assert r"queue [bold]ceelry\x1b[2J: has never been seen" in subprocess.check_output(status, text=True)
    assert json.loads(subprocess.check_output([*status, "--json"]))["queues"][0]["name"] == name
    records = map(json.loads, stage.processes.log(aggregator.name).splitlines())
    assert ["never been seen" in each["message"] for each in records if each["level"] == "warning"] == [True]


def test_malformed_heartbeats_and_events_are_counted_logged_once_and_skipped(stage):
    aggregator = stage.aggregator().ready()
    good = encode(seen_pod(report(queues=("celery",), running=1)).heartbeat)
    for number, text in enumerate([b"\xff", "{}", good.replace(b'"version":1', b'"version":0'), good]):
        stage.store_heartbeat(number, text)
    for text in ("{", json.dumps({"content-type": "application/x-python-serialize", "body": "gAQu"})):
        stage.redis.publish("/1.celeryev/worker.heartbeat", text)

    eventually(lambda: aggregator.api("queues")["skipped"], {"heartbeat": 3, "event": 2})
    assert aggregator.value() == 25
    assert stage.processes.log(aggregator.name).count("malformed heartbeat") == 1


def test_pods_of_a_newer_version_give_an_error_once_they_are_a_fifth_of_a_pool(stage):
    aggregator = stage.aggregator().ready()
    known = [seen_pod(report(queues=("celery",), running=1)).heartbeat for _ in range(5)]

    def value_beside(newer_pods):
        for heartbeat in known:
            stage.store_heartbeat(heartbeat.pod.id, encode(heartbeat))
        for number in range(newer_pods):
            stage.store_heartbeat(number, json.dumps({"version": 2, "pool": "pool", "state": "ready"}))
        return aggregator.value()

    eventually(lambda: (value_beside(1), aggregator.api("queues")["skipped"].keys()), (25, {"heartbeat"}))
    eventually(lambda: value_beside(2), "UNAVAILABLE")
    assert "upgrade the aggregator" in aggregator.queue("warnings")[0][0]
