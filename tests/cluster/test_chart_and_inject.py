"""The chart and injected workloads, under a real kubelet and the real HPA."""

import pytest

from aggregator.kubernetes.api import ANNOTATION
from tests.cluster.keda import define_kedas_kinds, stand_in_for_keda, store_certificates
from tests.support.cluster import run
from tests.support.stage import eventually, throughout

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]

AGGREGATORS = "app.kubernetes.io/name=headroom"
# So that the plan rests on the tasks alone, and not on how they happened to arrive.
KNOWN = {"arrivalRate": 0, "burstSlots": 0, "taskSeconds": 3600, "slotsPerPod": 1, "memorySeconds": 8}


def names(namespace):
    return sorted(pod["metadata"]["name"] for pod in namespace.pods())


def doctor(namespace):
    return [
        each["kind"]
        for each in namespace.ask("api('headroom', 'diagnoses')").get("diagnoses", [{"kind": None}])
    ]


def test_a_burst_scales_out_and_then_in_and_the_idle_pod_goes_first(namespace):
    define_kedas_kinds(namespace)
    store_certificates(namespace)
    hold = {"scaleDown": {"stabilizationWindowSeconds": 15}}
    namespace.install_chart(
        tls={"secretName": "server", "mutual": True, "kedaSecretName": "client"},
        deletionCost={"namespaces": [namespace.name]},
        scaledObjects={"worker": {"minReplicas": 1, "maxReplicas": 3, "metadata": KNOWN, "behavior": hold}},
    )
    namespace.apply(namespace.injected(namespace.plain_worker("-c 1 --disable-prefetch")))
    stand_in_for_keda(namespace, is_mutual=True)
    namespace.roll_out()
    oldest = namespace.only_pod()

    namespace.ask("hold(3)")
    eventually(lambda: namespace.ledger("started"), [3], seconds=200)
    namespace.roll_out()
    busy = [name for name in names(namespace) if name != oldest]

    # Left to itself, Kubernetes would take the newest.
    namespace.ask(f"ledger.sadd('released', {oldest!r})")
    eventually(lambda: names(namespace), busy, seconds=150)
    assert (len(busy), namespace.ledger("unfinished")) == (2, [2])
    assert all(int(pod["metadata"]["annotations"][ANNOTATION]) > 0 for pod in namespace.pods())

    namespace.ask(f"ledger.sadd('released', *{busy})")
    eventually(lambda: len(names(namespace)), 1, seconds=150)
    namespace.assert_each_ran_once()


def test_a_statefulset_that_runs_as_root_drains(namespace):
    namespace.install_chart()
    namespace.enforce("baseline")
    worker = namespace.plain_worker("-c 2", "StatefulSet")
    spec = worker["spec"]["template"]["spec"]
    spec["securityContext"] = {"runAsUser": 0}
    del spec["containers"][0]["securityContext"]
    namespace.apply(namespace.injected(worker))
    namespace.roll_out("statefulset/worker")
    namespace.ask("hold(2)")
    namespace.send(3, 0)
    eventually(lambda: namespace.ledger("started"), [2])

    namespace.kubectl("delete", "pod", "worker-0", "--wait=false")
    eventually(namespace.is_ready, False)
    throughout(3, lambda: namespace.ledger("finished"), [0])
    namespace.ask("ledger.sadd('released', 'worker-0')")

    namespace.assert_each_ran_once()
    drains = namespace.drains("headroom")
    assert [(each["pod"], each["outcome"]["cut_off"]) for each in drains] == [("worker-0", 0)]


def test_the_tap_works_with_no_shared_pids_across_users_and_beside_an_ordinary_sidecar(namespace):
    namespace.install_chart()
    worker = namespace.plain_worker("-c 2 --without-heartbeat --without-gossip --without-mingle")
    worker = namespace.injected(worker, "--tap", "--pids=separate", "--no-native")
    spec = worker["spec"]["template"]["spec"]
    spec["containers"][0]["securityContext"] |= {"runAsUser": 2000, "runAsGroup": 2000}
    namespace.apply(worker)
    namespace.roll_out()
    pod = namespace.only_pod()
    namespace.ask("hold(2)")
    namespace.send(3, 0)

    def running():
        return [each["running"] for each in namespace.ask("api('headroom', 'workers')").get("workers", [])]

    eventually(running, [{"value": 2, "source": "tap"}])
    namespace.kubectl("delete", "pod", pod, "--wait=false")

    eventually(lambda: namespace.ledger("finished"), [3], seconds=120)
    namespace.ask(f"ledger.sadd('released', {pod!r})")
    namespace.assert_each_ran_once()
    namespace.kubectl("wait", "--for=delete", f"pod/{pod}", "--timeout=40s")


def test_killing_an_aggregator_or_redis_restarts_no_worker_and_all_works_without_the_role(namespace):
    namespace.kubectl("create", "secret", "generic", "redis", f"--from-literal=url={namespace.redis_url}")
    namespace.install_chart(
        replicas=2,
        redis={"secretName": "redis", "urlKey": "url"},
        deletionCost={"namespaces": [namespace.name]},
    )
    namespace.kubectl("delete", "rolebindings", "--all")
    worker = namespace.injected(namespace.plain_worker("-c 2"))
    worker["spec"]["template"]["spec"]["containers"][0]["livenessProbe"] |= {
        "periodSeconds": 1,
        "failureThreshold": 1,
    }
    namespace.apply(worker)
    namespace.roll_out()
    namespace.roll_out("deployment/headroom")
    pod = namespace.only_pod()
    eventually(lambda: doctor(namespace), ["deletion-cost"], seconds=90)

    first = namespace.pods(AGGREGATORS)[0]["metadata"]["name"]
    namespace.kubectl("delete", "pod", first, "--force", "--grace-period=0")
    throughout(4, namespace.is_ready, True)
    namespace.kill_redis()
    eventually(namespace.is_ready, False)
    eventually(lambda: doctor(namespace)[0], "unreachable")
    throughout(8, lambda: namespace.restarts("worker"), 0)
    namespace.start_redis()

    eventually(namespace.is_ready, True, seconds=90)
    namespace.send(2, 0)
    namespace.assert_each_ran_once()
    assert (namespace.only_pod(), namespace.restarts("worker"), namespace.restarts("headroom")) == (pod, 0, 0)
    run("helm", "uninstall", "headroom", "-n", namespace.name)


def test_a_pod_that_is_killed_whole_has_its_tasks_run_again_once_kubernetes_says_that_it_is_gone(namespace):
    namespace.install_chart(recovery={"namespaces": [namespace.name]}, extraArgs=["--requeue-parked=all"])
    flags = "--tap", "--grace-seconds=3600"
    namespace.apply(namespace.injected(namespace.plain_worker("-c 2"), *flags))
    namespace.roll_out(), namespace.roll_out("deployment/headroom")
    namespace.ask("hold(2)")
    eventually(lambda: namespace.ledger("started"), [2])
    throughout(5, lambda: namespace.ledger("finished"), [0])

    namespace.kubectl("delete", "pod", namespace.only_pod(), "--force", "--grace-period=0")

    eventually(lambda: namespace.ledger("started"), [4], seconds=120)
    namespace.ask(f"ledger.sadd('released', {namespace.only_pod()!r})")
    eventually(lambda: namespace.ledger("unfinished", "duplicated"), [0, 0])
