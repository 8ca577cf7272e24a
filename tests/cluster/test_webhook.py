"""A fleet that has only a label, under the real API server and kubelet."""

import json

import pytest

from aggregator.kubernetes.marks import MARKS
from heartbeat.pod_metadata import INJECT, STATUS
from tests.support.cluster import run
from tests.support.stage import eventually

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

SAFE, DISRUPT = MARKS
WORKERS = "app in (mail, reports)"
WORKLOADS = "deployment/mail", "statefulset/reports"


def plain(shop, name, kind, annotations):
    workload = shop.plain_worker("-c 1", kind)
    workload["metadata"]["name"] = workload["spec"]["selector"]["matchLabels"]["app"] = name
    template = workload["spec"]["template"]
    template["metadata"]["annotations"] = annotations
    template["spec"]["containers"][0]["resources"] = {"limits": {"cpu": "300m", "memory": "256Mi"}}
    template["spec"]["terminationGracePeriodSeconds"] = 1  # For the first pods, which have no sidecar.
    return workload


def annotations(shop, *keys):
    pods = (each["metadata"] for each in shop.pods(WORKERS) if "deletionTimestamp" not in each["metadata"])
    return [[each["annotations"].get(key) for key in keys] for each in pods]


def names(shop):
    return [each["metadata"]["name"] for each in shop.pods(WORKERS)]


def test_one_label_injects_drains_and_protects_a_namespace_and_pods_start_with_the_webhook_down(namespace):
    shop = namespace
    home = shop.install_webhook(exposeApi=False)

    def headroom(*arguments, **options):
        return run(
            "kubectl", "-n", home, "exec", "-i", "deploy/headroom", "--", "headroom", *arguments, **options
        )

    broker = plain(shop, "broker", "Deployment", {})
    broker["spec"]["template"]["spec"]["containers"][0] |= {"name": "redis", "command": ["sleep", "3600"]}
    shop.apply(broker)
    grace = {"celery-headroom/grace-seconds": "40"}
    shop.apply(
        plain(shop, "mail", "Deployment", grace),
        plain(shop, "reports", "StatefulSet", grace | {SAFE: "true"}),
    )
    shop.wait_for_pod("producer")
    shop.kubectl("create", "quota", "all", "--hard=limits.cpu=20,limits.memory=20Gi")

    run("kubectl", "label", "namespace", shop.name, f"{INJECT}=true")
    shown = headroom("preview", "-", stdin=shop.kubectl("get", "deployment,statefulset,limitrange", "-oyaml"))
    run(*shown.splitlines()[-1].split())
    for each in WORKLOADS:
        shop.roll_out(each)
    eventually(lambda: [each["status"]["qosClass"] for each in shop.pods(WORKERS)], ["Guaranteed"] * 2)
    assert annotations(shop, STATUS) == [["injected"]] * 2
    assert shop.get("deployment/broker")["metadata"]["generation"] == 1
    assert shop.ask(f"api('headroom.{home}', 'workers')") == {}

    first = names(shop)
    shop.ask("hold(2)")
    eventually(lambda: annotations(shop, SAFE, DISRUPT), [["false", "true"], ["true", "true"]], seconds=90)
    shop.ask(f"ledger.sadd('released', {first[0]!r})")
    eventually(lambda: annotations(shop, SAFE, DISRUPT), [[None, None], ["true", "true"]])

    # A drain, with a task running and more behind it. The pods that follow are made with the webhook down.
    run("kubectl", "-n", home, "scale", "deployment/headroom-webhook", "--replicas=0")
    run("kubectl", "-n", home, "wait", "--for=delete", "pod", "-l", "app.kubernetes.io/name=headroom-webhook")
    shop.send(12, 1)
    shop.kubectl("delete", "pod", first[0], "--wait=false")
    eventually(lambda: annotations(shop, STATUS), [[None], ["injected"]])
    shop.roll_out(WORKLOADS[0])

    def missed():
        found = json.JSONDecoder().raw_decode(headroom("doctor", "--json", check=False))[0]
        return [each["subject"] for each in found if each["kind"] == "missed"]

    eventually(lambda: missed() == [f"pod {shop.name}/{names(shop)[0]}"], True, seconds=90)
    shop.ask("ledger.hset('headroom:parked', 'ticket', '{}')")
    assert "no-task-is-parked" in run("helm", "uninstall", "headroom", "-n", home, check=False)
    run("kubectl", "-n", home, "get", "deployment/headroom")
    shop.ask("ledger.delete('headroom:parked')")
    run("helm", "uninstall", "headroom", "-n", home)
    assert annotations(shop, SAFE, DISRUPT) == [[None, None], ["true", None]]

    shop.kubectl("delete", "pod", first[1], "--wait=false")
    eventually(lambda: "deletionTimestamp" in shop.get("pod", first[1])["metadata"], True)
    shop.ask(f"ledger.sadd('released', {first[1]!r})")
    shop.assert_each_ran_once()
