"""With a tap, the sidecar sees exactly what nothing else shows."""

import signal
import socket
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.stage import (
    EVERY_POOL,
    NO_REMOTE_CONTROL,
    QUIET,
    WORKER_PYTHON,
    TappedPod,
    TappedPodInSight,
    celery,
    eventually,
    in_shell,
    supervisord,
    throughout,
)
from tests.support.traffic import Traffic

pytestmark = [pytest.mark.optional, pytest.mark.every_broker]

HOST = socket.gethostname()


@pytest.mark.parametrize("pool", EVERY_POOL)
def test_every_task_is_seen_by_queue_with_its_name_age_and_outcome(stage, pool):
    slots = 1 if pool == "solo" else 2
    config = {"worker_concurrency": 2, "task_queues": {"a": {}, "b": {}}, "task_default_queue": "a"}
    env = {"APP_LATE_TASK": "1", "TZ": "JST-9"}
    pod = stage.tapped_pod(f"-P {pool}", config=config, env=env, wrap=in_shell).ready()
    assert pod.facts("node", "queues", "concurrency", "pool_type", "ack") == [
        [(value, "tap") for value in (f"{pod.name}@{HOST}", ["a", "b"], slots, pool, "mixed")]
    ]
    stage.send(0.3, queue="a")
    eventually(lambda: len(pod.values("finished")[0][0]), 1)
    [[[work]]] = pod.values("finished")
    assert (work["name"], work["state"], work["duration_seconds"] >= 0.3) == ("work", "succeeded", True)
    stage.send(0, task="fail", queue="a")
    eventually(lambda: pod.tally("outcomes", queue="a"), [{"succeeded": 1, "retried": 1, "failed": 1}])
    stage.send(0, 3, queue="b", eta=datetime.now(UTC).replace(tzinfo=None) + timedelta(hours=1))
    eventually(lambda: pod.tally("scheduled", queue="b"), [3])
    stage.send(600, slots, task="late", queue="b")
    stage.wait_for("started", 1 + slots)
    stage.send(600, 3, queue="a")

    # A green pool stops fetching while one task waits for a slot, and solo while one runs.
    reserved = {"solo": 0, "gevent": 1, "eventlet": 1}.get(pool, 3)
    fields = "running", "reserved", "scheduled", "unacknowledged", "started"
    eventually(
        lambda: [pod.tally(*fields, queue=queue) for queue in "ab"],
        [[0, reserved, 0, 0, 3], [slots, 0, 3, slots, slots]],
    )
    eventually(lambda: stage.in_broker("b"), (0, slots + 3 + reserved * (not stage.on_rabbit)))
    [[tasks]] = pod.values("tasks")
    assert [(each["name"], each["queue"], each["state"]) for each in tasks] == [
        *[("late", "b", "running")] * slots,
        *[("work", "b", "scheduled")] * 3,
        *[("work", "a", "reserved")] * reserved,
    ]
    assert tasks[slots]["age_seconds"] > tasks[0]["age_seconds"] > 0
    assert pod.status()["workers"][0]["hints"] == pod.tap_lines() == []


@pytest.mark.parametrize("kind", [TappedPod, TappedPodInSight])
def test_each_worker_is_seen_once_however_it_was_launched(stage, kind):
    commands = {
        "own": [WORKER_PYTHON, "-m", "tests.support.own_cli", "own"],
        "beat": celery(f"-B --autoscale 5,1 -Q a,b -X b {QUIET}", "beat"),
    }
    command = supervisord(stage.folder, **commands)
    pod = stage.tapped_pod(command=command, kind=kind, env={"NOSETPS": ""})
    stage.send(600, task="shell_out", queue="a")

    def seen():
        return pod.state(), sorted(pod.values("node", "queues", "concurrency", "running"))

    expected = "ready", [[f"beat@{HOST}", ["a"], 5, 1], [f"own@{HOST}", ["own"], 2, 0]]
    eventually(seen, expected)
    throughout(2.5, seen, expected)
    assert len(list(pod.run_dir.glob("tapped/*.slots"))) == 2
    eventually(lambda: {bool(each["memory_bytes"]) for each in pod.status()["workers"]}, {True})


def test_an_outcome_is_told_by_the_kind_of_exception_and_an_eta_in_protocol_1_too(stage):
    stage.configure(task_protocol=1)
    pod = stage.tapped_pod().ready()
    stage.send(0, task="skip")
    stage.send(0, task="time_out")
    stage.send(0, countdown=600)

    eventually(lambda: pod.tally("reserved", "scheduled", "outcomes"), [0, 1, {"ignored": 1, "failed": 1}])


@pytest.mark.every_celery
def test_a_task_that_ends_without_a_result_frees_its_slot(stage):
    pod = stage.tapped_pod().ready()
    stage.send(600, time_limit=1)
    stage.send(0, expires=-1)
    stage.send(0, task="unknown")

    eventually(lambda: pod.tally("running", "reserved", "outcomes"), [0, 0, {"failed": 1}])
    eventually(stage.in_broker, (0, 0))


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_a_tapped_worker_is_ready_only_while_it_consumes(stage, pool):
    stage.broker.stop()
    pod = stage.tapped_pod(f"-P {pool} -c 2")
    eventually(lambda: "not consuming" in pod.probe("readyz")[1], True)
    stage.broker.restart()
    pod.ready()
    stage.send(0, countdown=3600)
    eventually(lambda: pod.tally("scheduled"), [1])

    stage.broker.stop()
    eventually(pod.state, "disconnected")
    stage.broker.restart()
    stage.send(600)

    eventually(lambda: (pod.state(), pod.tally("running", "scheduled")), ("ready", [1, int(stage.on_rabbit)]))
    assert pod.tap_lines() == []


def test_load_and_grace_advice_are_right_in_a_fleet_where_only_some_pods_have_a_tap(stage):
    aggregator = stage.aggregator()
    stage.tapped_pod("-P threads -c 2 --prefetch-multiplier 2", env={"APP_LATE_TASK": "1"}).ready()
    stage.send(4)
    stage.wait_for("finished", 1)
    eventually(lambda: aggregator.pool().get("recommended_grace_seconds", 0) in range(6, 10), True)
    stage.send(600, task="late")
    stage.send(600, 4)
    eventually(lambda: aggregator.queue("running", "reserved", "queued", "estimated"), [2, 3, 0, False])

    stage.pod("-c 1").ready()
    stage.send(600, 7)

    eventually(lambda: aggregator.queue("running", "reserved", "queued", "stranded"), [3, 7, 2, 0])
    assert aggregator.value() == 400


def test_rates_and_plans_need_no_heartbeats_and_tell_one_workers_queues_apart(stage):
    aggregator = stage.aggregator()
    stage.tapped_pod("-P threads -c 8 -Q celery,quiet").ready()
    aggregator.ready()
    with Traffic(stage.ledger, 10, 0.05):
        eventually(lambda: aggregator.queue("deliver_rate")[0] == pytest.approx(10, rel=0.25), True)
        assert aggregator.queue("deliver_rate", "rates_estimated", name="quiet") == [0, False]
        eventually(lambda: aggregator.value(mode="TargetWait", targetWaitSeconds="10"), 1)


def test_a_tapped_worker_that_ignores_work_is_stuck_and_a_rate_limited_one_is_not(stage):
    stage.aggregator("--stuck-seconds=3")
    config = NO_REMOTE_CONTROL | {"task_annotations": {"work": {"rate_limit": "1/h"}}}
    limited = stage.tapped_pod("-P threads -c 2 -Q limited", config=config, sidecar=["--pool=other"])
    frozen = stage.tapped_pod("-P threads -c 2", config={"broker_heartbeat": 4}).ready()
    frozen.worker.send_signal(signal.SIGSTOP)
    stage.send(0, 15, queue="limited")
    stage.send(0, 5)

    eventually(frozen.state, "stuck")
    throughout(4, limited.ready().state, "ready")
