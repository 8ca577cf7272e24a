"""The jobs on the workers' namespaces, when Kubernetes refuses one of them."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from aggregator.kubernetes import missed_pods, protector
from aggregator.kubernetes.api import ForbiddenError
from aggregator.model.snapshot import Snapshot
from heartbeat.pod_metadata import INJECT, PodMetadata


class Api:
    async def pods(self, namespace, **selectors):
        if namespace == "closed":
            raise ForbiddenError("no Role")
        yield PodMetadata.model_validate({"namespace": namespace, "name": "w", "labels": {INJECT: "true"}})


@pytest.fixture(autouse=True)
def api(monkeypatch):
    for module in (missed_pods, protector):
        monkeypatch.setattr(module, "connect_to_kubernetes", lambda: nullcontext(Api()))


def replica(*, warming_up=False):
    snapshot = Snapshot(1000, {}, warming_up=warming_up)
    return SimpleNamespace(
        latest=SimpleNamespace(current=lambda: snapshot), snapshot_if_leading=lambda: snapshot
    )


def test_a_refusal_of_the_marks_is_told_at_every_pass():
    job = protector.Protector(replica(), ["closed"], most_seconds=60)
    for _ in range(2):
        with pytest.raises(ForbiddenError):
            asyncio.run(job.work())


def test_a_refused_namespace_hides_no_missed_pod_of_another():
    job = missed_pods.MissedPods(replica(), ["closed", "shop"])
    with pytest.raises(ForbiddenError):
        asyncio.run(job.work())
    assert list(job.found) == ["shop/w"]


def test_no_pod_is_called_missed_before_its_sidecar_could_be_heard():
    job = missed_pods.MissedPods(replica(warming_up=True), ["shop"])
    asyncio.run(job.work())
    assert job.found == {}
