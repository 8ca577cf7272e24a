"""What the dashboard says of a pool at a real HPA's maximum, of its marks, and of a container's restart."""

import pytest

from tests.cluster.keda import define_kedas_kinds, stand_in_for_keda, store_certificates
from tests.cluster.test_tap import KILL_CELERY
from tests.support.stage import eventually, throughout

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]

SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
HOLD = {"scaleDown": {"stabilizationWindowSeconds": 600}}
KNOWN = {"arrivalRate": 0, "burstSlots": 0, "taskSeconds": 3600, "slotsPerPod": 1, "podStartSeconds": 5}


def test_a_maximum_the_marks_and_a_restart_are_shown_as_kubernetes_has_them(namespace):
    define_kedas_kinds(namespace)
    store_certificates(namespace)
    namespace.install_chart(
        workerNamespaces=[namespace.name],
        scaledObjects={"worker": {"minReplicas": 1, "maxReplicas": 2, "metadata": KNOWN, "behavior": HOLD}},
    )
    namespace.apply(namespace.injected(namespace.plain_worker("-c 1"), "--tap", "--grace-seconds=20"))
    stand_in_for_keda(namespace)
    namespace.roll_out()
    first = namespace.only_pod()

    def view(query):
        return namespace.ask(f"get('headroom', 'view?{query}')")

    def pod(*fields):
        shown = view(f"pod={namespace.name}/{first}").get("pod", {})
        return [shown.get(each) for each in fields]

    def miss():
        found = namespace.ask("api('headroom', 'diagnoses')").get("diagnoses", ())
        return next(
            (f"{each['problem']}: {each['fix']}" for each in found if each["kind"] == "wait-target"), ""
        )

    namespace.ask("hold(4)")
    eventually(lambda: namespace.ledger("started"), [2], seconds=120)
    eventually(lambda: "(at its maximum): raise maxReplicaCount" in miss(), True, seconds=120)
    shown = view("pool=worker")["subject"]
    assert (shown["pods"], len(namespace.pods())) == (2, 2)
    assert shown["wanted_pods"] > 2 and shown["reason"].endswith("but its maxReplicaCount is 2")

    eventually(lambda: (pod("marks")[0] or {}).get(SAFE), "false")
    assert namespace.get("pod", first)["metadata"]["annotations"][SAFE] == "false"
    assert pod("has_long_task") == [True]

    [[killed]] = pod("tasks")
    namespace.ask("ledger.delete('celery')")
    namespace.kubectl("exec", first, "-c", "worker", "--", "python", "-c", KILL_CELERY, check=False)
    eventually(lambda: [each["task_id"] for each in view("view=risks")["parked_tasks"]], [killed["id"]])
    idle = ["ready", 0, [], None, False]
    eventually(lambda: pod("state", "running", "tasks", "drain", "has_long_task"), idle)
    eventually(lambda: SAFE in pod("marks")[0], False)
    throughout(2, lambda: SAFE in namespace.get("pod", first)["metadata"].get("annotations", {}), False)
    assert namespace.get("pod", first)["status"]["containerStatuses"][0]["restartCount"] == 1
