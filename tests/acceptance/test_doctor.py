"""`headroom doctor`, on real fleets."""

import itertools
import json
import socket

import grpc
import pytest

from sidecar.settings import SidecarSettings
from tests.support.forking import headroom
from tests.support.stage import LATE, eventually, throughout


def doctor(aggregator, *flags):
    return headroom("doctor", f"--url=127.0.0.1:{aggregator.http_port}", *flags)


def verdict(aggregator):
    result = doctor(aggregator, "--json")
    return result.returncode, sorted(each["kind"] for each in json.loads(result.stdout or "[]"))


def test_a_sound_fleet_passes_and_a_wrong_prefix_a_wrong_queue_or_no_redis_is_named(stage):
    stage.pod("-c 2 -Q celery").ready()
    other_broker = stage.aggregator('--transport-options={"global_keyprefix": "x:"}')
    eventually(lambda: verdict(other_broker), (1, ["broker-prefix"]))
    other_broker.process.terminate()

    sound = stage.aggregator().ready()
    other_state = stage.aggregator("--key-prefix=other")
    assert (doctor(sound).returncode, "nothing is wrong" in doctor(sound).stdout) == (0, True)
    eventually(lambda: verdict(other_state), (0, ["key-prefix", "no-sidecar"]))

    sound.value(queue="[bold]ceelry\x1b[2J")
    eventually(lambda: verdict(sound), (1, ["never-seen"]))
    assert r"queue [bold]ceelry\x1b[2J: has never been seen" in doctor(sound).stdout
    assert "fix    check its name" in doctor(sound).stdout

    stage.stop_redis()
    eventually(lambda: verdict(sound), (1, ["unreachable"]))
    assert str(stage.port) in doctor(sound).stdout


@pytest.mark.slow
def test_a_task_that_will_outlast_the_visibility_timeout_is_warned_of_before_it_repeats(stage):
    options = {"visibility_timeout": 20}
    stage.configure(**LATE, broker_transport_options=options)
    aggregator = stage.aggregator(f"--transport-options={json.dumps(options)}").ready()
    stage.pod(grace=600).ready()
    stage.send(60)
    stage.wait_for("started", 1)
    assert "visibility-timeout" not in verdict(aggregator)[1]

    eventually(lambda: verdict(aggregator), (1, ["visibility-timeout"]))
    assert stage.count("started") == 1
    assert aggregator.log().count("visibility timeout") == 1


def test_an_eta_beyond_the_visibility_timeout_is_named_at_once(stage):
    aggregator = stage.aggregator().ready()
    stage.pod().ready()
    stage.send(0, countdown=7200)
    eventually(lambda: verdict(aggregator), (1, ["visibility-timeout"]))


@pytest.mark.optional
@pytest.mark.every_broker
def test_pickled_events_are_named_and_nothing_else_is_blamed(stage):
    stage.configure(event_serializer="pickle", accept_content=["json", "pickle"])
    aggregator = stage.aggregator()
    stage.pod("-P threads -c 2").ready()
    eventually(lambda: aggregator.workers("state"), [["ready"]])
    eventually(lambda: list(aggregator.diagnoses()), ["event-serializer"])
    with pytest.raises(grpc.RpcError, match="event_serializer"):
        aggregator.keda.metric({})


@pytest.mark.optional
def test_the_grace_advice_waits_for_a_long_task_to_end_and_goes_with_its_workload(stage):
    gate, aggregator = stage.folder / "gate", stage.aggregator().ready()
    pod = stage.tapped_pod(grace=5).ready()
    gate.touch()
    stage.send(str(gate), 3, task="until")
    stage.wait_for("finished", 3)
    gate.unlink()
    [task_id] = stage.send(str(gate), task="until")
    eventually(lambda: task_id in aggregator.diagnoses().get("long-task", ""), True)
    assert "still runs" in aggregator.diagnoses()["grace-period"]
    assert (aggregator.pool()["recommended_grace_seconds"], pod.state()) == (2, "ready")

    gate.touch()
    eventually(lambda: aggregator.pool()["recommended_grace_seconds"] > 30, True)
    eventually(lambda: verdict(aggregator), (1, ["grace-period"]))
    pod.delete()
    eventually(lambda: verdict(aggregator), (0, []))


def test_a_trigger_whose_queue_keda_could_not_resolve_gets_an_error_and_not_a_zero(stage):
    aggregator = stage.aggregator()
    stage.pod("-c 1 -Q mail").ready()
    eventually(lambda: (aggregator.value(), aggregator.active()), ("FAILED_PRECONDITION",) * 2)
    eventually(lambda: verdict(aggregator), (1, ["default-queue"]))
    assert "queueFromEnv" in doctor(aggregator).stdout
    assert (aggregator.value(queue="celery"), aggregator.value(queueFromEnv=" ")) == (0, "INVALID_ARGUMENT")


def test_a_malformed_request_is_refused_with_one_short_line(stage):
    aggregator, pod = stage.aggregator().ready(), stage.pod().ready()
    for path in "/externalscaler.ExternalScaler/GetMetrics", "/grpc.health.v1.Health/Check":
        with pytest.raises(grpc.RpcError) as refusal:
            aggregator.keda.channel.unary_unary(path)(b"\xff" * 5000, timeout=10)
        assert "Health" in path or refusal.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    with pytest.raises(grpc.RpcError):
        aggregator.keda.channel.stream_unary("/externalscaler.ExternalScaler/IsActive")(iter([]), timeout=2)
    requests = (
        b"\x16\x03\x01 no\r\n\r\n",
        b"GET / HTTP/1.1\r\nX: " + b"y" * 20000 + b"\r\n\r\n",
        b"GET http://[ HTTP/1.1\r\nHost: x\r\n\r\n",
    )
    for port, request in itertools.product((aggregator.http_port, pod.port), requests):
        with socket.create_connection(("127.0.0.1", port), timeout=10) as connection:
            connection.sendall(request)
            connection.recv(100)
    for log in aggregator.log(), pod.log("sidecar"):
        assert ("Traceback" in log, log.count("refused a malformed request")) == (False, 1)
        assert max(map(len, log.splitlines())) < 300


def test_beat_in_a_scaled_pool_and_a_pool_that_takes_busy_pods_first_are_named(stage):
    aggregator = stage.aggregator().ready()
    stage.pod(f"-B -s {stage.folder}/schedule", sidecar=["--pod-namespace=shop", "--pod-name=mail-x"]).ready()
    throughout(2, lambda: {"beat", "deletion-cost"} & set(aggregator.diagnoses()), set())
    eventually(
        lambda: (aggregator.value(), {"beat", "deletion-cost"} <= set(aggregator.diagnoses())), (100, True)
    )


def test_a_sidecar_whose_optional_secret_is_missing_still_lets_its_worker_be_ready(stage):
    settings = SidecarSettings(redis_url_secret="redis:url")
    stage.pod(sidecar=[f"--redis-url={settings.redis_url.get_secret_value()}"]).ready()
    assert SidecarSettings(redis_url_secret="redis:url", redis_url="redis://a").redis != settings.redis
