"""A fleet that has only a label, under the real API server and kubelet."""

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
    shop, home = namespace, f"{namespace.name}-home"
    run("kubectl", "create", "namespace", home)
    shop.callback(run, "kubectl", "delete", "namespace", home, "--wait=false")
    shop.callback(run, "helm", "uninstall", "headroom", "-n", home, "--no-hooks", "--ignore-not-found")
    url = shop.redis_url.replace("//redis:", f"//redis.{shop.name}:")
    shop.install_chart(home, redis={"url": url}, webhook={"enabled": True}, workerNamespaces=[shop.name])
    grace = {"celery-headroom/grace-seconds": "40"}
    shop.apply(
        plain(shop, "mail", "Deployment", grace),
        plain(shop, "reports", "StatefulSet", grace | {SAFE: "true"}),
    )
    run("kubectl", "-n", home, "rollout", "status", "deployment/headroom-webhook", "--timeout=200s")
    shop.wait_for_pod("producer")
    shop.kubectl("create", "quota", "all", "--hard=limits.cpu=20,limits.memory=20Gi")

    run("kubectl", "label", "namespace", shop.name, f"{INJECT}=true")
    shop.kubectl("rollout", "restart", *WORKLOADS)
    for each in WORKLOADS:
        shop.roll_out(each)
    eventually(lambda: [each["status"]["qosClass"] for each in shop.pods(WORKERS)], ["Guaranteed"] * 2)
    assert annotations(shop, STATUS) == [["injected"]] * 2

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
        found = shop.ask(f"api('headroom.{home}', 'diagnoses')")["diagnoses"]
        return [each["subject"] for each in found if each["kind"] == "missed"]

    eventually(lambda: missed() == [f"pod {shop.name}/{names(shop)[0]}"], True, seconds=90)
    run("helm", "uninstall", "headroom", "-n", home)
    assert annotations(shop, SAFE, DISRUPT) == [[None, None], ["true", None]]

    shop.kubectl("delete", "pod", first[1], "--wait=false")
    eventually(lambda: "deletionTimestamp" in shop.get("pod", first[1])["metadata"], True)
    shop.ask(f"ledger.sadd('released', {first[1]!r})")
    shop.assert_each_ran_once()
