"""Drains of real workers, each proved by a ledger."""

import os
import shlex
import signal
import threading
import time

import pytest

from headroom.local.processes import free_port
from heartbeat.models import BEAT_SECONDS
from tests.support.stage import (
    LATE,
    QUIET,
    celery,
    celery_version,
    eventually,
    in_shell,
    throughout,
)

pytestmark = pytest.mark.every_broker

POOLS = ["prefork", "threads", "gevent", "solo"]
REMAP = {"REMAP_SIGTERM": "SIGQUIT"}


def unfinished(outcome):
    return {name: count for name, count in outcome.items() if count and name != "estimated"}


@pytest.mark.every_celery
@pytest.mark.parametrize("pool", POOLS)
def test_running_tasks_finish_prefetched_ones_return_and_new_ones_are_not_taken(stage, pool):
    running = 1 if pool == "solo" else 3
    pod = stage.pod(f"-P {pool} -c 3 --prefetch-multiplier 8", wrap=in_shell, grace=120).ready()
    stage.send(6, running)
    stage.wait_for("started", running)
    stage.send(0, 4)
    earlier = set(stage.ledger.sent)

    deletion = threading.Thread(target=pod.delete)
    deletion.start()
    eventually(pod.state, "draining")
    assert [pod.probe(name)[0] for name in ("readyz", "livez")] == [503, 200]
    assert 100 < pod.drain("deadline_in_seconds")[0] <= 120
    # A worker sees the signal when its poll of the broker ends, which is at the next message or in a second.
    time.sleep(2.5)
    stage.send(0, 5)
    deletion.join(60)

    assert not deletion.is_alive()
    assert pod.sidecar.returncode == 0
    assert "every running task finished" in pod.log("sidecar")
    assert stage.count("finished") == stage.count("started") >= running
    # RabbitMQ fills the prefetch of these two until they next read, and they run what they then find.
    if not (stage.on_rabbit and pool in ("gevent", "solo")):
        assert {entry.task_id for entry in stage.ledger.entries("started")} <= earlier
    if pool == "gevent" and celery_version() < (5, 5):
        # It drops its last acks in any warm shutdown, with or without a sidecar, so those tasks run again.
        stage.bare_worker("-P threads -c 30 --without-mingle")
        eventually(lambda: stage.ledger.balance().lost, 0)
    else:
        stage.finish_elsewhere()


@pytest.mark.every_celery
@pytest.mark.parametrize(("pool", "ack"), [*((pool, "late") for pool in POOLS), ("prefork", "early")])
def test_a_task_longer_than_the_grace_period_is_pushed_back_only_where_that_is_safe(stage, pool, ack):
    tasks = 1 if pool == "solo" else 2
    aggregator = stage.aggregator()
    pod = stage.pod(f"-P {pool} -c 2", config=LATE if ack == "late" else {}, wrap=in_shell, grace=7)
    eventually(lambda: pod.values("ack"), [[ack]])
    stage.send(600, tasks)
    eventually(lambda: pod.values("running"), [[tasks]])

    pod.delete()

    safe = (pool, ack) == ("prefork", "late") and celery_version() >= (5, 5) and not stage.on_rabbit
    fate = "cut_off" if ack == "early" else "requeued" if safe or stage.on_rabbit else "delayed"
    eventually(lambda: unfinished(aggregator.pool().get("outcome", {})), {fate: tasks})
    in_broker = {"requeued": (tasks, 0), "delayed": (0, tasks), "cut_off": (0, 0)}
    eventually(stage.in_broker, in_broker[fate])
    assert ("SIGQUIT" in pod.log("sidecar")) is safe
    assert f"{tasks} {fate.replace('_', ' ')}" in pod.log("sidecar")
    assert aggregator.pool()["recommended_grace_seconds"] >= 6


@pytest.mark.redis_only
def test_a_soft_shutdown_that_holds_up_the_push_is_reported_as_a_delay(stage):
    aggregator = stage.aggregator()
    pod = stage.pod(config=LATE | {"worker_soft_shutdown_timeout": 60}, wrap=in_shell, grace=7)
    eventually(lambda: pod.values("ack"), [["late"]])
    stage.send(600, 2)
    eventually(lambda: pod.values("running"), [[2]])

    pod.delete()

    eventually(lambda: unfinished(aggregator.pool().get("outcome", {})), {"delayed": 2})
    assert ("SIGQUIT" in pod.log("sidecar"), stage.in_broker()) == (True, (0, 2))


@pytest.mark.every_celery
@pytest.mark.redis_only("RabbitMQ needs no push")
@pytest.mark.slow
def test_a_task_that_is_pushed_back_finishes_elsewhere_though_the_aggregator_restarts(stage):
    if celery_version() < (5, 5):
        pytest.skip("no task is pushed back before Celery 5.5")
    aggregator = stage.aggregator()
    pod = stage.pod(config=LATE, env=REMAP, grace=10)
    eventually(lambda: pod.values("ack"), [["late"]])
    stage.send(12, 3)
    stage.wait_for("started", 2)

    # As when a node is drained: the next aggregator never hears this worker.
    stage.processes.kill(aggregator.process)
    stage.aggregator()
    pod.delete()

    assert stage.count("finished") == 0
    stage.finish_elsewhere()


@pytest.mark.every_celery
@pytest.mark.parametrize(("pool", "titles"), [("prefork", "1"), ("threads", "")], ids=["prefork", "title"])
def test_the_drain_is_warm_under_remap_and_signals_once_however_often_it_is_asked(stage, pool, titles):
    pod = stage.pod(f"-P {pool} -c 2", env=REMAP | {"NOSETPS": titles}).ready()
    stage.send(8, 2)
    stage.wait_for("started", 2)

    askers = [pod.start_hook(), pod.start_drain()]
    eventually(pod.state, "draining")
    stage.processes.kill(pod.sidecar)
    pod.sidecar = pod.start_sidecar()
    eventually(pod.state, "draining")
    askers.append(pod.start_hook())
    pod.sidecar.terminate()

    assert [each.wait(30) for each in (*askers, pod.sidecar)] == [0, 0, 0, 0]
    stage.assert_each_ran_once()
    assert pod.log("worker").count("shutdown (MainProcess)") == 1
    assert pod.log("sidecar").count("sending") == 1


@pytest.mark.slow
def test_a_long_drain_is_shown_offers_no_capacity_and_has_nothing_redelivered(stage):
    aggregator = stage.aggregator()
    pod = stage.pod(config=LATE, grace=120).ready()
    stage.send(16, 2)
    eventually(aggregator.value, 100)

    pod.sidecar.terminate()
    eventually(lambda: aggregator.workers("state"), [["draining"]])
    while time.time() < stage.ledger.entries("started")[0].at + 14.5:
        [seen] = aggregator.api("workers")["pods"]
        assert (seen["state"], seen["stale"], seen["drain"]["tasks_left"]) == ("draining", False, 2)
        assert aggregator.queue("slots", "waiting", "stranded") == [0, 0, 0]
        time.sleep(0.5)

    assert pod.sidecar.wait(30) == 0
    assert pod.worker.poll() == 0
    stage.assert_each_ran_once()
    assert stage.count("started") == 2
    eventually(lambda: [unfinished(each["outcome"]) for each in aggregator.pool()["drains"]], [{}])
    pool = aggregator.pool()
    assert pool["recommended_grace_seconds"] >= 1.5 * pool["drains"][0]["seconds"] > 10


def test_tasks_that_started_just_before_a_drain_are_never_taken_for_exiting_children(stage):
    pod = stage.pod(f"-c 2 {QUIET}").ready()
    stage.send(30, 2)
    stage.wait_for("started", 2)
    pod.sidecar.terminate()
    eventually(lambda: pod.drain("tasks_left") != [None], True)
    throughout(2, lambda: pod.drain("tasks_left"), [2])


def test_the_hook_returns_early_where_the_kubelets_sigterm_is_safe(stage):
    pod = stage.pod(f"-c 1 {QUIET}", sidecar=[f"--redis-url=redis://127.0.0.1:{free_port()}"]).ready()
    stage.send(5)
    stage.wait_for("started", 1)

    assert pod.start_hook().wait(30) == 0
    assert stage.count("finished") == 0
    pod.worker.terminate()
    assert pod.probe("drained") == (200, "drained: every running task finished\n")
    stage.assert_each_ran_once()


@pytest.mark.parametrize("env", [{}, REMAP], ids=["plain", "remap"])
def test_with_the_sidecar_dead_the_hook_drains_by_itself(stage, env):
    pod = stage.pod(wrap=in_shell, env=env).ready()
    stage.send(4, 4)
    stage.wait_for("started", 2)
    stage.processes.kill(pod.sidecar)

    pod.delete()

    stage.finish_elsewhere()


def test_a_request_to_drained_starts_no_drain(stage):
    pod = stage.pod().ready()
    code, reason = pod.probe("drained")
    assert (code, pod.state()) == (503, "ready")
    assert "headroom drain" in reason


def test_a_worker_that_a_supervisor_restarts_does_not_go_back_to_work(stage):
    loop = f"while true; do {shlex.join(celery('-c 1 --without-mingle'))}; sleep 0.5; done"
    pod = stage.pod(command=["/bin/sh", "-c", loop]).ready()
    stage.send(2)
    stage.wait_for("started", 1)

    assert pod.start_drain().wait(30) == 0
    stage.send(0, 3)

    eventually(lambda: pod.log("sidecar").count("it is still starting") >= 3, True)
    assert (stage.count("started"), stage.broker.queued()) == (1, 3)
    assert pod.log("drain") == "every running task finished\n"


@pytest.mark.parametrize("swallows", ["", "1"], ids=["dies", "swallows"])
def test_a_worker_that_is_still_starting_takes_nothing(stage, swallows):
    gate = stage.folder / "gate"
    stage.send(0, 3)
    pod = stage.pod(env={"APP_IMPORT_GATE": str(gate), "APP_SWALLOWS_SIGTERM": swallows}, wrap=in_shell)
    eventually(lambda: "at the gate" in pod.log("worker") and len(pod.status()["workers"]), 1)

    drain = pod.start_drain()
    if swallows:
        eventually(lambda: "swallowed" in pod.log("worker"), True)
        time.sleep(3)  # The hook, tired of waiting, must not use up the warm signal.
        gate.touch()

    assert drain.wait(30) == 0
    assert pod.worker.wait(10) == 0
    stage.finish_elsewhere()
    assert not any(entry.node.startswith("pod") for entry in stage.ledger.entries("started"))


@pytest.mark.every_celery
@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent"])
def test_a_shutdown_from_elsewhere_is_noticed_and_not_signalled_again(stage, pool):
    # gevent alone shows nothing in the process table.
    aggregator = stage.aggregator() if pool == "gevent" else None
    pod = stage.pod(f"-P {pool} -c 2", env=REMAP).ready()
    if aggregator:
        aggregator.ready()
    gate = stage.folder / "gate"
    stage.send(str(gate), task="until")
    stage.wait_for("started", 1)

    pod.worker.send_signal(signal.SIGINT)

    eventually(pod.state, "draining")
    assert "not at this sidecar's request" in pod.probe("readyz")[1]
    drain = pod.start_drain()
    eventually(lambda: "the pod is draining" in pod.log("sidecar"), True)
    # As on a busy node, some looks find it anywhere but in its wait for the task.
    pod.worker.send_signal(signal.SIGSTOP)
    time.sleep(1)
    pod.worker.send_signal(signal.SIGCONT)
    gate.touch()

    assert drain.wait(30) == 0
    assert "sending" not in pod.log("sidecar")
    stage.assert_each_ran_once()


def test_a_worker_that_only_looked_like_leaving_is_ready_again(stage):
    pause = stage.folder / "pause"
    pod = stage.pod("-c 1", env={"APP_PAUSES_WHILE": str(pause)}).ready()
    stage.send(600)
    stage.wait_for("started", 1)
    pause.touch()
    stage.send(0)
    eventually(pod.state, "draining")

    pause.unlink()

    eventually(pod.state, "ready")


def test_a_busy_worker_that_waits_for_a_socket_is_not_leaving(stage):
    pod = stage.pod("-c 1", env={"APP_BLOCKS_ON_RECEIPT": "1"}).ready()
    stage.send(600)
    stage.wait_for("started", 1)
    stage.send(0, task="nothing")
    eventually(lambda: "blocked" in pod.log("worker"), True)

    time.sleep(5 * BEAT_SECONDS)

    assert pod.state() == "ready"


def test_a_worker_that_is_killed_in_a_drain_is_not_reported_as_finished(stage):
    pod = stage.pod().ready()
    stage.send(600)
    stage.wait_for("started", 1)
    drain = pod.start_drain()
    eventually(lambda: pod.drain("tasks_left"), [1])

    os.kill(pod.worker.pid, signal.SIGKILL)

    assert drain.wait(30) == 0
    eventually(lambda: unfinished(pod.drain("outcome")[0] or {}), {"cut_off": 1})
