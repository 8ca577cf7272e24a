"""Workloads of one name in two namespaces, on one broker."""

from contextlib import closing

import pytest

from headroom.local.keda import KedaClient
from tests.support.stage import eventually


@pytest.mark.slow
def test_each_is_a_pool_of_its_own_also_at_zero_and_after_a_restart(stage):
    def pod(namespace, flags):
        variables = {"HEADROOM_POD_NAMESPACE": namespace, "HEADROOM_KEEP_MESSAGES": "false"}
        return stage.fitted_pod(flags, sidecar_env=variables)

    def pools():
        found = aggregator.api("queues").get("pools", [])
        return {each["name"]: (each["queues"], each["slots_per_pod"]) for each in found}

    def triggers():
        return [each["pool"] for each in aggregator.api("queues")["triggers"]]

    def length(namespace):
        with closing(KedaClient(aggregator.grpc_port, namespace)) as keda:
            return keda.metric({"mode": "QueueLength", "poolFromEnv": "pod"}).metricValueFloat

    first, aggregator = pod("mail", "-c 1 -Q mail"), stage.aggregator().ready()
    eventually(pools, {"pod": (["mail"], 1)})
    eventually(lambda: (length("shop"), triggers()), (0, ["pod"]))
    second = pod("shop", "-c 2 -Q orders")
    expected = {"pod": (["mail"], 1), "shop/pod": (["orders"], 2)}
    eventually(lambda: (pools(), triggers()), (expected, []))

    first.delete()
    stage.processes.kill(aggregator.process)
    aggregator = stage.aggregator().ready()
    stage.send(0, 3, queue="mail")
    stage.send(600, 7, queue="orders")
    stage.wait_for("started", 2)
    eventually(lambda: (pools(), length("mail"), length("shop")), (expected, 3, 5))

    second.kill_worker()
    eventually(lambda: {each["pool"] for each in aggregator.api("queues")["incidents"]}, {"shop/pod"})
