"""Which pool a trigger is about."""

import asyncio

import pytest

from aggregator.keda import externalscaler_pb2 as wire
from aggregator.keda.routing import Router, ScaledApp
from aggregator.model.apps import App
from aggregator.model.errors import UnavailableError, UnknowableError
from aggregator.model.pod import Pool
from aggregator.model.queue import Queue, Tasks
from aggregator.model.scaled_object import ScaledObject
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import parse_trigger
from aggregator.scaling import modes
from tests.support.records import snapshot, worker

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


@pytest.mark.parametrize("is_read", [True, False])
@pytest.mark.parametrize(
    ("metadata", "default_wait"),
    [
        ({"targetWaitSeconds": "10", "queueTargets": "mail=5"}, 10),
        ({"queueTargets": "mail=5,reports=300"}, 300),
        ({"queueTargets": "mail=5,reports=300", "pool": "web"}, 300),
        ({"queueTargets": "mail=5,*=30"}, 30),
    ],
)
def test_targets_for_some_queues_neither_hide_the_pools_others_nor_add_another_pools(
    metadata, default_wait, is_read
):
    queues = "default", "mail", "reports"
    pools = {"renamed": Pool(1, queues[1:]), "web": Pool(2, queues), "video": Pool(3, ("video",))}
    app = ScaledApp(App())
    app.latest.post(seen := Snapshot(0, {}, pools=pools))
    if is_read:
        app.scaled_objects.post({"a/scaler": ScaledObject("a/scaler", "web")}, ["a"], [])
    ref = wire.ScaledObjectRef(namespace="a", name="scaler", scalerMetadata=metadata)
    trigger = asyncio.run(Router({"": app}).question(ref).with_its_pool()).trigger
    assert {name: trigger.target_of(name) for name in seen.coverage.queues_of(trigger) - {"reports"}} == {
        "default": default_wait,
        "mail": 5,
    }


def test_a_new_scaled_object_with_no_queue_is_not_answered_until_a_list_has_succeeded():
    async def pool_after_a_list(*, failed):
        asked = asyncio.create_task(Router({"": app}).question(ref).with_its_pool())
        await asyncio.sleep(0)
        app.scaled_objects.post({}, ["a", "b"], [], failed=failed)
        return (await asked).trigger.pool

    async def ask():
        with pytest.raises(UnavailableError, match="has not been read yet"):
            await pool_after_a_list(failed=["a"])
        app.scaled_objects.post({}, ["a", "b"], [], failed=["b"])
        assert await pool_after_a_list(failed=["b"]) is None  # As for a ScaledJob.

    app, ref = ScaledApp(App()), wire.ScaledObjectRef(namespace="a", name="new")
    app.scaled_objects.post({}, ["a"], [])
    asyncio.run(ask())


def test_a_workload_that_has_never_run_is_not_taken_to_be_idle_with_the_default_queue():
    def require(*pools, is_known=True):
        read = {f"a/{name}": ScaledObject(f"a/{name}", name) for name in ("new", "other")}
        serving = {name: Pool(queues=("celery",)) for name in pools}
        seen = Snapshot(0, {"celery": Queue(Tasks(), known=is_known)}, pools=serving, scaled_objects=read)
        modes.require_default_queue_in_use(seen, "a/new")

    require()  # Its workers have no sidecar.
    require("named-by-hand")
    with pytest.raises(UnknowableError, match="has been seen ready"):
        require(is_known=False)
    with pytest.raises(UnknowableError, match="has been seen ready"):
        require("other")


@pytest.mark.parametrize(("threshold", "is_active"), [("0", True), ("5", False)])
def test_where_running_tasks_would_keep_a_trigger_active_so_do_unknown_ones(threshold, is_active):
    trigger = parse_trigger({"queue": "q", "mode": "QueueLength", "activationValue": threshold})
    assert modes.is_active(trigger, snapshot(worker(running=None, pool_type="gevent"))) is is_active
