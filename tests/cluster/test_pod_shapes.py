"""Pods of many shapes, each run without the label and with it, under the real kubelet."""

import json
import os

import pytest
import yaml

from heartbeat.pod_metadata import INJECT
from tests.support.cluster import CONFINED, IMAGE
from tests.support.stage import eventually, throughout

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

ODD = os.environ.get("HEADROOM_TEST_ODD_IMAGE")
PROXY = {"name": "proxy", "image": IMAGE, "command": ["sh", "-c", "trap exit TERM; sleep 3600 & wait"]}
IS_FIRST = {"exec": {"command": ["grep", "-q", "celery", "/proc/1/cmdline"]}, "periodSeconds": 2}
SAYS_GOODBYE = "import socket, tasks; tasks.ledger.sadd('goodbyes', socket.gethostname())"
SWALLOWS_SIGTERM = "import subprocess, sys; subprocess.run(sys.argv[1:])"
ROOT = {"runAsUser": 0}
RESTRICTED = CONFINED | {"runAsNonRoot": True, "readOnlyRootFilesystem": True}
LIMITS = {
    "type": "Container",
    "min": {"cpu": "10m"},
    "max": {"cpu": "400m"},
    "default": {"cpu": "80m"},
    "defaultRequest": {"cpu": "20m"},
    "maxLimitRequestRatio": {"cpu": "4"},
}


def shapes(celery):
    """By name: what the container has, what its pod has, and whether the tap can load."""
    dots = {"envFrom": [{"configMapRef": {"name": "dots"}}]}
    first = {"command": [*celery, "--logfile=/proc/1/fd/1"], "livenessProbe": IS_FIRST}
    hook = {"lifecycle": {"preStop": {"exec": {"command": ["python", "-c", SAYS_GOODBYE]}}}}
    private = {"command": ["sh", "-c", 'umask 077; "$@"; echo stopped', "-", *celery]}
    elsewhere = {"image": ODD, "command": ["python", "-c", SWALLOWS_SIGTERM, *celery]}
    return {
        "bare-image": ({"image": ODD, "args": [*celery, "--without-heartbeat"]}, {}, True),
        "restricted": (
            {"command": [*celery, "-P", "threads"], "securityContext": RESTRICTED} | dots,
            {},
            True,
        ),
        "first-process": (first | {"securityContext": ROOT}, {}, True),
        "own-hook": (
            {"command": celery} | hook,
            {"initContainers": [PROXY | {"restartPolicy": "Always"}]},
            True,
        ),
        "root-shell": (private | {"securityContext": ROOT}, {"containers": [PROXY]}, True),
        "other-python": (elsewhere | {"env": [{"name": "PYTHONHOME", "value": "/opt/python"}]}, {}, False),
    }


NAMES = list(shapes([]))


def pod(shop, shape, *, is_labelled):
    name = shape if is_labelled else f"{shape}-plain"
    celery = ["celery", "-A", "gated", "worker", "-c", "1", "-l", "info", "--without-mingle", "-Q", name]
    container, spec, _ = shapes(celery)[shape]
    made = shop.bare_pod(name, None)
    [usual] = made["spec"]["containers"]
    worker = usual | {"name": "worker", "securityContext": None} | container
    worker["env"] = usual["env"] + container.get("env", [])
    made["spec"] |= spec | {"securityContext": None, "containers": [worker, *spec.get("containers", ())]}
    # With 0, a kubelet 1.34 that has no pod cgroups crashes if the pod goes while it is being synced.
    made["spec"]["terminationGracePeriodSeconds"] = 30 if is_labelled else 1
    made["metadata"]["labels"] = {"app": "worker" if is_labelled else "plain"} | {
        INJECT: str(is_labelled).lower()
    }
    return made


def described(shop):
    return {name: json.loads(text) for name, text in shop.ask("texts(ledger.hgetall('described'))").items()}


@pytest.mark.parametrize("sight", ["--tap", "--pids=shared"])
def test_a_liveness_restart_of_one_container_leaves_its_sibling_at_work(namespace, sight):
    shop, deployment = namespace, namespace.plain_worker("")
    spec = deployment["spec"]["template"]["spec"]
    celery = ["celery", "-A", "gated", "worker", "-c", "2", "--without-mingle"]
    spec["containers"] = [
        spec["containers"][0] | {"name": name, "command": [*celery, "-Q", name, "-n", f"{name}@%h"]}
        for name in "ab"
    ]
    wired = shop.injected(deployment, sight)
    for each in wired["spec"]["template"]["spec"]["containers"]:
        each["livenessProbe"] |= {"periodSeconds": 1, "failureThreshold": 2}
    shop.apply(wired)
    shop.roll_out()
    pod = shop.only_pod()
    shop.ask("hold(1, 'b')")
    eventually(lambda: shop.ledger("started"), [1])

    mark = "read -r id _ </proc/self/mountinfo; touch /run/headroom/stuck-$id /run/headroom/stuck"
    shop.kubectl("exec", pod, "-c", "a", "--", "sh", "-c", mark)

    eventually(lambda: (shop.restarts("a"), shop.is_ready()), (1, True))
    shop.ask("hold(1, 'a'), hold(1, 'b')")
    eventually(lambda: shop.ledger("started"), [3])
    assert shop.restarts("b") == 0

    shop.kubectl("delete", "pod", pod, "--wait=false")
    eventually(lambda: shop.kubectl("logs", pod, "-c", "headroom").count("is draining: the pod"), 3)
    shop.ask(f"ledger.sadd('released', {pod!r})")
    shop.assert_each_ran_once()


def test_a_label_changes_nothing_that_a_worker_sees_and_each_pod_is_drained(namespace):
    shop = namespace
    shop.enforce("baseline")
    home = shop.install_webhook(exposeApi=True)
    shop.kubectl("create", "configmap", "dots", "--from-literal=app.mode=fast", "--from-literal=a-b=c")
    shop.apply(
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "all"}, "spec": {"limits": [LIMITS]}}
    )
    shop.apply(*(pod(shop, each, is_labelled=False) for each in NAMES))
    eventually(lambda: len(described(shop)), len(NAMES), seconds=200)
    shop.kubectl("delete", "pod", "-l", "app=plain", "--wait=false")
    labelled = yaml.safe_dump_all(pod(shop, each, is_labelled=True) for each in NAMES)
    shop.kubectl("create", "-f-", stdin=labelled)  # The webhook warns of the probe that is kept.
    for each in NAMES:
        shop.wait_for_pod(each)
    eventually(lambda: len(described(shop)), 2 * len(NAMES))

    found = described(shop)
    for name, (*_, can_load) in shapes([]).items():
        assert found[name] == found[f"{name}-plain"] | {"is_tapped": can_load}, name
        assert f"celery@{name} ready." in shop.kubectl("logs", name, "-c", "worker")

    def api(name):
        return shop.ask(f"api('headroom.{home}', {name!r})")

    def unseen():
        return [each["subject"] for each in api("diagnoses")["diagnoses"] if each["kind"] == "unseen"]

    eventually(unseen, ["pod other-python"])
    eventually(
        lambda: {each["name"]: each["queues"] for each in api("queues")["pools"]},
        {each: [each] for each in NAMES},
    )
    statuses = [each["status"] for each in shop.pods()]
    assert not any(
        each["restartCount"]
        for one in statuses
        for each in (*one["containerStatuses"], *one["initContainerStatuses"])
    )

    for each in NAMES:
        shop.ask(f"hold(1, {each!r})")
    eventually(lambda: shop.ledger("started"), [len(NAMES)])
    shop.kubectl("delete", "pod", "-l", "app=worker", "--wait=false")
    eventually(lambda: [each["state"] for each in api("workers")["pods"]], ["draining"] * len(NAMES))
    for each in NAMES:
        shop.ask(f"hold(1, {each!r})")
    throughout(3, lambda: len(shop.pods()), len(NAMES))
    shop.ask(f"ledger.sadd('released', *{NAMES})")
    eventually(shop.pods, [], seconds=60)  # Of a grace period of 600.

    assert shop.ledger("started", "finished", "duplicated") == [len(NAMES), len(NAMES), 0]
    assert shop.ask(f"[ledger.llen(each) for each in {NAMES}]") == [1] * len(NAMES)
    assert shop.ask("ledger.sismember('goodbyes', 'own-hook')")

    def lost_in_each_drain():
        outcomes = [one["outcome"] for each in api("queues")["pools"] for one in each["drains"]]
        return [each["unknown"] + each["cut_off"] for each in outcomes]

    eventually(lost_in_each_drain, [0] * len(NAMES))  # A pod's last heartbeat is read at the next sample.
