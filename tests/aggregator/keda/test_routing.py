"""Which pool a trigger is about."""

import asyncio

import pytest

from aggregator.keda import externalscaler_pb2 as wire
from aggregator.keda.routing import Router, ScaledApp
from aggregator.model.apps import App
from aggregator.model.pod import Pool
from aggregator.model.scaled_object import ScaledObject
from aggregator.model.snapshot import Snapshot

POOLS = {"worker": Pool(queues=("mail",), namespace="a"), "b/worker": Pool(queues=("orders",), namespace="b")}


@pytest.mark.parametrize(
    ("namespace", "metadata", "pool"),
    [
        ("a", {}, "worker"),
        ("b", {}, "b/worker"),
        ("moved-here", {}, "worker"),
        ("b", {"targetWaitSeconds": "", "queueTargets": "orders=5"}, "b/worker"),
        ("b", {"targetWaitSeconds": "", "queueTargets": "orders=5", "queueName": " orders"}, "b/worker"),
        ("a", {"pool": "worker"}, "worker"),
        ("b", {"pool": "worker"}, "b/worker"),
        ("b", {"pool": "b/worker"}, "b/worker"),
    ],
)
def test_a_trigger_is_about_the_pool_of_its_own_namespace(namespace, metadata, pool):
    app, name = ScaledApp(App()), f"{namespace}/scaler"
    app.latest.post(Snapshot(0, {}, pools=POOLS))
    app.scaled_objects.post({name: ScaledObject(name, "worker")}, [namespace], [])
    ref = wire.ScaledObjectRef(
        namespace=namespace, name="scaler", scalerMetadata={"targetWaitSeconds": "5"} | metadata
    )
    assert asyncio.run(Router({"": app}).question(ref).with_its_pool()).trigger.pool == pool
