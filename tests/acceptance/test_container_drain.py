"""Drains of several workers in one container, in real PID namespaces: all die with the first process."""

import shlex
import subprocess
import sys

import psutil
import pytest

from headroom.local.http import get
from headroom.local.processes import HEADROOM, free_port, wait_until
from tests.support.stage import QUIET, celery, eventually, supervisord, throughout

NAMESPACE = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
FLAGS = f"-c 1 -l info {QUIET}"
WORKERS = {"a": celery(FLAGS, "a"), "b": celery(f"{FLAGS} -Q other", "b")}
A, B = map(shlex.join, WORKERS.values())
INIT = """
import signal, subprocess, sys
child = subprocess.Popen(sys.argv[1:])
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
while child.poll() is None:
    signal.sigtimedwait([signal.SIGTERM], 0.2)
"""
"""Like tini, it waits for SIGTERM, and so has no handler."""


@pytest.fixture(autouse=True)
def _needs_namespaces():
    assert not subprocess.call([*NAMESPACE, "true"]), "these tests need the right to create PID namespaces"


class Container:
    """Two workers, of which `a` runs a task until the gate is opened."""

    def __init__(self, stage, command, mode="unseen"):
        self._stage, self._mode, self.gate = stage, mode, stage.folder / "gate"
        start, port, env = stage.processes.start, free_port(), stage.env()
        self._prefix = NAMESPACE
        if mode == "shared":
            self._prefix = self._inside(start("pause", [*NAMESPACE, "sleep", "600"]))
        if mode == "tap":
            env = stage.env() | {"PYTHONPATH": f"{stage.folder}/run/tap:{env['PYTHONPATH']}"}
        flags = [f"--redis-url={stage.url}", "--host=127.0.0.1", f"--port={port}", "--grace-seconds=120"]
        start("sidecar", [*self._prefix, *HEADROOM, "sidecar", *flags, f"--run-dir={stage.folder}/run"])
        wait_until(lambda: get(port, "/healthz")[0] == 200, "the sidecar")
        self.process = start("workers", [*self._prefix, *command], env)
        stage.send(0, queue="other")
        stage.wait_for("finished", 1)
        stage.send(str(self.gate), task="until")
        stage.wait_for("started", 2)
        [self._first] = psutil.Process(self.process.pid).children()

    def is_running(self):
        try:
            return self._first.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def _inside(self, process):
        [first] = wait_until(psutil.Process(process.pid).children, "the first process")
        return ["nsenter", f"--target={first.pid}", "--pid", "--mount", f"--wd={self._stage.folder}"]

    def start_hook(self):
        prefix = self._prefix if self._mode == "shared" else self._inside(self.process)
        command = ["/bin/sh", self._stage.folder / "run/prestop", *["--find"] * (self._mode == "unseen")]
        return self._stage.processes.start("hook", [*prefix, *command])

    def assert_drain_ended(self, words):
        eventually(lambda: "the drain ended" in self._stage.processes.log("sidecar"), True)
        assert words in self._stage.processes.log("sidecar").partition("the drain ended")[2]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["unseen", "tap", "shared"])
def test_an_idle_foreground_worker_does_not_end_the_container_under_a_busy_one(stage, mode):
    container = Container(stage, ["/bin/sh", "-c", f"{A} & {B}; exit"], mode)

    container.start_hook()
    throughout(5, container.is_running, True)
    container.gate.touch()

    eventually(container.is_running, False)
    stage.assert_each_ran_once()
    container.assert_drain_ended("every running task finished")


@pytest.mark.slow
def test_a_container_that_ends_under_several_unseen_workers_is_not_reported_as_finished(stage):
    container = Container(stage, ["/bin/sh", "-c", f"{A} & {B}; exit"])
    container.start_hook()
    wait_until((stage.folder / "run/hook/drain").exists, "the request")

    stage.processes.kill(container.process)

    container.assert_drain_ended("1 unknown")


@pytest.mark.slow
@pytest.mark.parametrize("init", [(), (sys.executable, "-c", INIT)], ids=["first", "under an init"])
def test_an_unseen_worker_that_a_supervisor_restarts_does_not_go_back_to_work(stage, init):
    container = Container(stage, [*init, *supervisord(stage.folder, **WORKERS)])
    hook = container.start_hook()
    wait_until(lambda: "exited: b" in stage.processes.log("workers"), "the idle worker to stop")
    stage.send(0, queue="other")

    wait_until(
        lambda: stage.processes.log("workers").count("exited: b") > 2 or stage.count("started") > 2, "b"
    )
    container.gate.touch()

    assert hook.wait(20) == 0
    assert (stage.count("started"), stage.count("finished"), stage.broker.queued("other")) == (2, 2, 1)
    container.assert_drain_ended("every running task finished")
