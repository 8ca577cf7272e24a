"""A pod with two worker containers, each in real namespaces. The kubelet restarts one, and not the other."""

import psutil
import pytest

from headroom.local.http import get
from headroom.local.processes import HEADROOM, free_port, wait_until
from tests.support.stage import QUIET, celery, eventually, throughout

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("mode", ["tap", "shared"])]

OWN_PIDS = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]


def first_process(process):
    return wait_until(psutil.Process(process.pid).children, "the first process")[0].pid


class TwoContainers:
    """Each runs a task from the queue of its name, until the gate of that name is opened."""

    def __init__(self, stage, mode):
        self._stage, self._mode, self._env = stage, mode, stage.env()
        self._port, self.containers = free_port(), {}
        self._prefix = OWN_PIDS
        if mode == "shared":
            pause = stage.processes.start("pause", [*OWN_PIDS, "sleep", "600"])
            self._prefix = [*self._inside(pause), "unshare", "--mount"]
        else:
            self._env["PYTHONPATH"] = f"{stage.folder}/run/tap:{self._env['PYTHONPATH']}"
        flags = f"--redis-url={stage.url}", "--host=127.0.0.1", f"--port={self._port}", "--grace-seconds=120"
        command = [*self._prefix, *HEADROOM, "sidecar", *flags, f"--run-dir={stage.folder}/run"]
        stage.processes.start("sidecar", command)
        wait_until(lambda: get(self._port, "/healthz")[0] == 200, "the sidecar")
        for name in "ab":
            self.start(name)
            stage.send(str(stage.folder / f"{name}.gate"), task="until", queue=name)
        stage.wait_for("started", 2)
        eventually(lambda: len((stage.folder / "run/workers").read_text().splitlines()), 2)

    def _inside(self, process):
        return [
            "nsenter",
            f"--target={first_process(process)}",
            "--pid",
            "--mount",
            f"--wd={self._stage.folder}",
        ]

    def start(self, name):
        command = [*self._prefix, *celery(f"-c 2 -l info -Q {name} {QUIET}", name)]
        self.containers[name] = self._stage.processes.start(name, command, self._env)

    def start_hook(self, name):
        hook = ["/bin/sh", self._stage.folder / "run/prestop", "--own-container"]
        command = [*self._inside(self.containers[name]), *hook, *["--find"] * (self._mode == "tap")]
        return self._stage.processes.start(f"{name}.hook", command)

    def open_gate(self, name):
        (self._stage.folder / f"{name}.gate").touch()

    def running(self):
        return [name for name, each in self.containers.items() if each.poll() is None]

    def draining(self):
        log = self._stage.processes.log
        return [name for name in "ab" if "Warm shutdown" in log(name) or "draining" in log(name)]


def test_a_restart_of_one_container_leaves_the_other_at_work(stage, mode):
    pod = TwoContainers(stage, mode)

    hook = pod.start_hook("a")
    eventually(lambda: "a" in pod.draining(), True)
    throughout(3, pod.draining, ["a"])  # By then the hook has stopped waiting for the sidecar.
    for name in "ab":
        stage.send(0, queue=name)
    stage.wait_for("finished", 1)
    assert (stage.broker.queued("a"), stage.broker.queued("b"), hook.poll()) == (1, 0, None)
    pod.open_gate("a")

    hook.wait(20)
    eventually(pod.running, ["b"])
    pod.start("a")
    stage.wait_for("finished", 3)
    pod.open_gate("b")
    stage.assert_each_ran_once()
    assert pod.running() == ["a", "b"]


def test_a_deletion_drains_both_containers_though_their_hooks_come_apart(stage, mode):
    pod = TwoContainers(stage, mode)

    pod.start_hook("a")
    eventually(lambda: "a" in pod.draining(), True)
    pod.start_hook("b")
    eventually(pod.draining, ["a", "b"])
    for name in "ab":
        pod.open_gate(name)

    eventually(pod.running, [])
    stage.assert_each_ran_once()
    eventually(lambda: "every running task finished" in stage.processes.log("sidecar"), True)
