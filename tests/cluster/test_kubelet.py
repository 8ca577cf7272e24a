"""The built image and the example, under a real kubelet."""

import time
from itertools import pairwise

import pytest

from tests.support.stage import eventually, throughout

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(400)]


def sidecar_of(example):
    return example.spec["initContainers"][0]


def make_sidecar_ordinary(example):
    [sidecar] = example.spec.pop("initContainers")
    del sidecar["restartPolicy"]
    example.spec["containers"].append(sidecar)


def use_hooks_that_need_no_shell(example):
    example.spec["containers"][0]["lifecycle"] = {"preStop": {"httpGet": {"path": "/drained", "port": 8790}}}
    sidecar_of(example)["lifecycle"] = {"preStop": {"exec": {"command": ["headroom", "drain"]}}}


def run_sidecar_as_another_user(example):
    sidecar_of(example)["securityContext"] |= {"runAsUser": 2000, "runAsGroup": 2000}


def delete_busy_pod(example):
    """Returns how long the pod took to go."""
    pod = example.only_pod()
    [started] = example.ledger("started")
    example.send(4, 8)
    example.send(6, 0)
    eventually(lambda: example.ledger("started"), [started + 4])
    began_at = time.monotonic()
    example.kubectl("delete", "pod", pod)
    return time.monotonic() - began_at


def assert_a_busy_pod_goes_promptly(example):
    grace = example.spec["terminationGracePeriodSeconds"]
    seconds = delete_busy_pod(example)
    if seconds >= grace:
        # containerd can fail to stop a container that is just exiting ("ttrpc: closed"), and the kubelet
        # then waits out the grace period. Only a drain that ended in good time gets a second try.
        eventually(lambda: [each["seconds"] < grace / 2 for each in example.drains("aggregator")], [True])
        example.roll_out()
        example.assert_each_ran_once()
        seconds = delete_busy_pod(example)
    assert seconds < grace / 2


def test_a_rolling_update_under_load_loses_nothing_and_never_leaves_the_queue_unserved(example):
    # Slow imports: a pod that counted as ready too soon would leave a gap of at least this long.
    command = example.spec["containers"][0]["command"]
    command[-1] = f"sleep 10; {command[-1]}"
    example.start()
    example.roll_out()
    old = example.only_pod()
    example.send(1, 3)

    example.kubectl("rollout", "restart", "deployment/worker")
    while old in [pod["metadata"]["name"] for pod in example.pods()]:
        example.send(1, 3)
        time.sleep(0.7)

    example.assert_each_ran_once()
    starts = sorted(example.ask("list(map(float, ledger.lrange('ledger:starts', 0, -1)))"))
    assert max(later - earlier for earlier, later in pairwise(starts)) < 6
    assert [(each["pod"], each["outcome"]["cut_off"]) for each in example.drains("aggregator")] == [(old, 0)]


@pytest.mark.parametrize(
    "rewire",
    [lambda _: None, make_sidecar_ordinary, use_hooks_that_need_no_shell, run_sidecar_as_another_user],
    ids=["native", "ordinary", "no-shell", "another-user"],
)
def test_a_deleted_pod_finishes_its_tasks_and_then_goes(example, rewire):
    rewire(example)
    example.start()
    example.roll_out()
    warned = "runAsUser" in example.kubectl("logs", example.only_pod(), "-c", "headroom")
    assert warned is (rewire is run_sidecar_as_another_user)

    assert_a_busy_pod_goes_promptly(example)
    example.assert_each_ran_once()


def test_with_the_sidecar_held_down_the_worker_runs_on_and_its_deletion_loses_nothing(example):
    sidecar = sidecar_of(example)
    # Kubernetes turns each $$ into $.
    sidecar["command"] = [
        "sh",
        "-c",
        "test ! -e /run/headroom/down && echo $$$$ >/run/headroom/pid && exec headroom sidecar",
    ]
    del sidecar["args"]
    example.spec["containers"][0]["livenessProbe"]["periodSeconds"] = 1
    example.start()
    example.roll_out()

    hold_down = "touch /run/headroom/down; kill -9 $(cat /run/headroom/pid)"
    example.kubectl("exec", example.only_pod(), "-c", "worker", "--", "sh", "-c", hold_down)
    eventually(example.is_ready, False)
    throughout(6, lambda: example.restarts("worker"), 0)

    delete_busy_pod(example)
    example.assert_each_ran_once()


def test_a_restart_of_the_workers_container_resets_the_drain(example):
    example.spec["containers"][0]["livenessProbe"] |= {"periodSeconds": 1, "failureThreshold": 1}
    example.start()
    example.roll_out()
    example.send(2, 5)
    eventually(lambda: example.ledger("started"), [2])

    example.kubectl("exec", example.only_pod(), "-c", "worker", "--", "touch", "/run/headroom/stuck")

    eventually(lambda: (example.restarts("worker"), example.is_ready()), (1, True))
    example.send(2, 0)
    example.assert_each_ran_once()
    assert (example.restarts("worker"), example.restarts("headroom")) == (1, 0)


def test_without_a_shared_pid_namespace_the_pod_is_still_ready_and_the_hook_returns(example):
    example.spec["shareProcessNamespace"] = False
    example.spec["containers"][0]["command"] = ["celery", "-A", "tasks", "worker", "--concurrency=4"]
    example.start()
    example.roll_out()

    assert delete_busy_pod(example) < example.spec["terminationGracePeriodSeconds"] / 2
    example.assert_each_ran_once()
