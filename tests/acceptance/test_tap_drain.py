"""Drains through the tap, by a sidecar that can neither see nor signal the worker."""

import shlex
import time

import pytest

from tests.support.stage import (
    EVERY_POOL,
    LATE,
    QUIET,
    TappedPodInSight,
    celery,
    eventually,
    in_shell,
    throughout,
)

pytestmark = [pytest.mark.optional, pytest.mark.every_broker]


@pytest.mark.parametrize("pool", EVERY_POOL)
def test_intake_stops_and_waiting_tasks_go_back_in_order_while_others_still_run(stage, pool):
    slots, gate = 1 if pool == "solo" else 2, stage.folder / "gate"
    pod = stage.tapped_pod(f"-P {pool} -c 2", wrap=in_shell, env={"REMAP_SIGTERM": "SIGQUIT"}, grace=120)
    waiting = stage.send(0, 2, countdown=3600)
    stage.ledger.sent.clear()
    eventually(lambda: pod.tally("scheduled"), [2])
    stage.send(str(gate), slots, task="until")
    stage.wait_for("started", slots)
    waiting += stage.send(0, 4)
    # A full solo or green worker stops reading. RabbitMQ sends on, and gets those back only at the exit.
    unread = {"prefork": 0, "threads": 0, "solo": 4}.get(pool, 3)
    eventually(stage.broker.queued, 0 if stage.on_rabbit else unread)
    eventually(lambda: pod.tally("reserved"), [4 - unread])
    back = waiting[: len(waiting) - unread * stage.on_rabbit]

    drain = pod.start_drain()
    eventually(pod.state, "draining")
    eventually(stage.queued_ids, back)
    stage.send(0, 3)
    eventually(stage.broker.queued, len(back) + 3)
    throughout(2.5, lambda: (stage.count("started"), drain.poll()), (slots, None))
    assert pod.drain("tasks_left") == [slots]
    gate.touch()

    assert (drain.wait(30), pod.worker.wait(30)) == (0, 0)
    assert pod.log("drain") == "every running task finished\n"
    eventually(stage.in_broker, (9, 0))
    assert "shutdown (MainProcess)" not in pod.log("worker")
    assert "asked to shut down" in pod.log("worker")
    stage.finish_elsewhere()
    assert stage.redis.keys("headroom:in-flight*") == []


@pytest.mark.parametrize("pool", EVERY_POOL)
def test_a_late_ack_task_that_outlasts_the_grace_period_is_pushed_back(stage, pool):
    slots, gate = 1 if pool == "solo" else 2, stage.folder / "gate"
    pod = stage.tapped_pod(f"-P {pool} -c 2", config=LATE, wrap=in_shell, grace=6)
    stage.send(str(gate), 3, task="until")
    stage.wait_for("started", slots)

    pod.delete()

    eventually(stage.in_broker, (3, 0))
    assert f"{slots} requeued, 0 delayed, 0 cut off" in pod.log("sidecar")
    gate.touch()
    stage.finish_elsewhere()


@pytest.mark.every_celery
@pytest.mark.parametrize("flags", ["-c 2 --max-tasks-per-child 1", "-P threads -c 4", "-P gevent -c 4"])
def test_a_drain_amid_short_tasks_runs_each_once(stage, flags):
    pod = stage.tapped_pod(flags, config=LATE).ready()
    stage.send(0.05, 300)
    stage.wait_for("finished", 20)
    stage.bare_worker("-P threads -c 2 --without-mingle")

    pod.delete()

    assert pod.worker.returncode == 0
    stage.finish_elsewhere()
    assert stage.count("started") == 300


def test_a_worker_that_a_supervisor_restarts_takes_nothing_even_once_the_sidecar_has_gone(stage):
    loop = f"while true; do {shlex.join(celery(f'-c 1 {QUIET}'))}; sleep 0.5; done"
    pod = stage.tapped_pod(command=["/bin/sh", "-c", loop]).ready()
    stage.send(2)
    stage.wait_for("started", 1)
    stage.send(0, 3)

    pod.sidecar.terminate()

    assert pod.sidecar.wait(30) == 0
    starts = pod.log("worker").count("[queues]")
    eventually(lambda: pod.log("worker").count("[queues]") >= starts + 2, True)
    eventually(lambda: (stage.count("started"), stage.in_broker()), (1, (3, 0)))


def test_a_worker_that_starts_long_after_the_deadline_goes_to_work(stage):
    pod = stage.tapped_pod(grace=1).ready()
    assert pod.start_drain().wait(30) == pod.worker.wait(30) == 0
    time.sleep(6.5)

    pod.start_worker()

    pod.ready()
    stage.send(0)
    stage.assert_each_ran_once()


def test_with_the_sidecar_dead_the_hooks_signal_gives_tasks_back_too(stage):
    gate = stage.folder / "gate"
    pod = stage.tapped_pod("-c 1", wrap=in_shell).ready()
    stage.send(str(gate), 3, task="until")
    eventually(stage.in_broker, (0, 2))
    stage.processes.kill(pod.sidecar)

    hook = pod.start_hook()

    eventually(stage.in_broker, (2, 0))
    assert hook.poll() is None
    gate.touch()
    assert hook.wait(30) == 0
    stage.finish_elsewhere()


def test_a_worker_in_sight_gets_no_signal_and_the_kubelets_changes_nothing(stage):
    gate = stage.folder / "gate"
    pod = stage.tapped_pod("-c 1", kind=TappedPodInSight, config=LATE).ready()
    stage.send(str(gate), 3, task="until")
    stage.wait_for("started", 1)

    assert pod.start_hook().wait(30) == 0
    pod.worker.terminate()

    eventually(stage.in_broker, (2, 1))
    gate.touch()
    assert pod.probe("drained") == (200, "drained: every running task finished\n")
    assert "sending" not in pod.log("sidecar")
    stage.finish_elsewhere()


@pytest.mark.parametrize("prefix", ["", "app:"])
def test_many_tasks_go_back_together_in_order_and_once(stage, prefix):
    if prefix and stage.on_rabbit:
        return pytest.skip("a prefix is Redis's")
    stage.configure(broker_transport_options={"global_keyprefix": prefix} if prefix else {})
    pod = stage.tapped_pod()
    waiting = stage.send(0, 250, countdown=3600)
    eventually(lambda: pod.tally("scheduled"), [250])
    assert (pod.start_drain().wait(30), pod.worker.wait(30), pod.tap_lines()[1:]) == (0, 0, [])
    eventually(lambda: stage.queued_ids(f"{prefix}celery"), waiting)
    assert stage.redis.keys("*unacked") == stage.redis.keys("*unacked_index") == []
    return None
