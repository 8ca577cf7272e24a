"""The sidecar finds real workers, however they were launched."""

import os
import signal
import socket
import sys

import psutil
import pytest

from tests.support.stage import (
    NO_REMOTE_CONTROL,
    QUIET,
    ROOT,
    WORKER_PYTHON,
    celery,
    eventually,
    in_shell,
    supervisord,
    throughout,
)

HOST = socket.gethostname()
TABLE = "process table"
WITH_TITLES = {"NOSETPS": ""}


def forwarded(command):
    return [sys.executable, str(ROOT / "tests/support/forwarder.py"), *command]


@pytest.mark.every_celery
@pytest.mark.parametrize(
    ("wrap", "env"),
    [(in_shell, {}), (forwarded, {}), (in_shell, WITH_TITLES)],
    ids=["shell", "wrapper", "title"],
)
def test_a_beat_child_a_wrapper_and_a_subprocess_are_neither_workers_nor_slots(stage, wrap, env):
    config = {"worker_concurrency": 3, **NO_REMOTE_CONTROL}
    pod = stage.pod(f"-B -Q a,b,c -X c {QUIET}", wrap=wrap, env=env, config=config).ready()
    stage.send(60, task="shell_out", queue="a")

    eventually(
        lambda: pod.facts("node", "queues", "concurrency", "running"),
        [[(f"pod-0@{HOST}", TABLE), (["a", "b"], TABLE), (3, TABLE), (1, TABLE)]],
    )
    assert pod.status()["workers"][0]["hints"] == []
    eventually(lambda: pod.status()["workers"][0]["memory_bytes"] > 20_000_000, True)


@pytest.mark.every_celery
@pytest.mark.parametrize(
    "env",
    [
        {"APP_FORKS_A_HELPER_AT": "ready", "APP_CHILD_HANDLES_SIGINT": "1"},
        {"APP_FORKS_A_HELPER_AT": "ready", "APP_HELPER_IGNORES_SIGINT": "1"},
        {"APP_FORKS_A_HELPER_AT": "init", "APP_HELPER_IGNORES_SIGINT": "1"},
    ],
    ids=["the-pools-pipes", "a-slots-signals", "a-starting-slots-signals"],
)
def test_a_fork_that_has_something_of_a_slot_is_none(stage, env):
    """A beat child has the pool's pipes too, until it has had the CPU to close them."""
    pod = stage.pod(QUIET, env=env, config={"worker_concurrency": 3, **NO_REMOTE_CONTROL}).ready()
    stage.send(60)

    eventually(lambda: pod.values("concurrency", "running"), [[3, 1]])
    throughout(3, lambda: pod.values("concurrency", "running"), [[3, 1]])


def test_a_subprocess_whose_output_a_gevent_worker_polls_is_no_slot(stage):
    pod = stage.pod(f"-P gevent -c 5 {QUIET}", config=NO_REMOTE_CONTROL).ready()
    stage.send(60, task="shell_out")
    eventually(lambda: len(psutil.Process(pod.status()["workers"][0]["pid"]).children()), 1)

    throughout(4, lambda: pod.values("pool_type", "concurrency"), [["gevent", 5]])


@pytest.mark.parametrize("env", [{}, WITH_TITLES], ids=["plain", "title"])
def test_a_worker_with_a_command_line_of_its_own_is_found_beside_its_log_server(stage, env):
    aggregator = stage.aggregator()
    pod = stage.pod(command=[WORKER_PYTHON, "-m", "tests.support.own_cli", "inner"], env=env).ready()

    eventually(lambda: pod.values("node", "queues", "concurrency"), [[f"inner@{HOST}", ["own"], 2]])
    eventually(lambda: aggregator.workers("pod", "state"), [[pod.name, "ready"]])


def test_several_workers_under_a_supervisor_are_followed_through_a_restart(stage):
    flags = {"one": "-P solo -c 3", "two": "--autoscale 5,1 -c 2", "three": "-P threads -c 4"}
    commands = {name: celery(each, name) for name, each in flags.items()}
    pod = stage.pod(command=supervisord(stage.folder, **commands))

    def slots():
        return pod.state(), sorted(pod.values("concurrency"))

    eventually(slots, ("ready", [[1], [4], [5]]))
    victim = next(
        each["pid"] for each in pod.status()["workers"] if each["reading"]["concurrency"]["value"] == 5
    )
    os.kill(victim, signal.SIGKILL)
    eventually(lambda: victim in [each["pid"] for each in pod.status()["workers"]], False)
    eventually(slots, ("ready", [[1], [4], [5]]))


def test_other_celery_commands_are_not_workers(stage):
    base = f"{WORKER_PYTHON} -m celery -A tests.support.app"
    pod = stage.pod(command=["/bin/sh", "-c", f"{base} beat & {base} inspect ping -t 60 -d worker & wait"])

    eventually(pod.state, "starting")
    throughout(3, lambda: pod.status()["workers"], [])
    assert pod.probe("readyz") == (503, "no Celery worker is running\n")
    assert pod.probe("healthz")[0] == pod.probe("livez")[0] == 200


@pytest.mark.parametrize("pool", ["threads", "gevent", "eventlet"])
def test_what_lives_only_in_the_config_is_learned_through_the_aggregator(stage, pool):
    aggregator = stage.aggregator()
    pod = stage.pod(f"-P {pool}", config={"worker_concurrency": 7, "task_default_queue": "hidden"})
    stage.send(60, 3, queue="hidden")

    eventually(
        lambda: pod.facts("queues", "concurrency", "running", "pool_type"),
        [[(["hidden"], "celery"), (7, "celery"), (3, "celery"), (pool, "celery")]],
    )
    eventually(lambda: aggregator.value(queue="hidden"), round(300 / 7, 3))


def test_what_nothing_can_tell_is_unknown_or_assumed_and_names_the_setting(stage):
    aggregator = stage.aggregator()
    config = {"worker_concurrency": 5, **NO_REMOTE_CONTROL}
    pod = stage.pod(f"-P threads {QUIET}", config=config, sidecar=["--concurrency=5"]).ready()

    assert pod.facts("queues", "concurrency", "running") == [
        [(["celery"], "assumed"), (5, "settings"), (None, "unknown")]
    ]
    queues_hint, running_hint = pod.status()["workers"][0]["hints"]
    assert "--queues" in queues_hint
    assert "--without-heartbeat" in running_hint
    eventually(aggregator.value, "FAILED_PRECONDITION")
    assert aggregator.active() == "FAILED_PRECONDITION"
    stage.send(60, 8)
    eventually(aggregator.value, 160)
