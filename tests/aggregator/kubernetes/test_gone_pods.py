"""A silent pod is taken for gone only by the cluster that it was seen in."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from aggregator.kubernetes import gone_pods
from aggregator.kubernetes.api import ForbiddenError
from aggregator.model.account import Account, SilentWorker
from aggregator.model.snapshot import Snapshot
from aggregator.recovery.account_store import AccountStore
from aggregator.runtime.malformed import MalformedInput
from aggregator.runtime.replica import Replica
from aggregator.runtime.store import StateStore
from heartbeat.connection import connect
from heartbeat.in_flight import InFlightHeader
from heartbeat.keys import Keys
from heartbeat.models import PodIdentity
from heartbeat.settings import StoreSettings

POD = PodIdentity("shop", "worker", "1-2-3", "worker")
SILENCE = SilentWorker(1, InFlightHeader(1, POD, "w@worker", 7, False, None, 1000), 1020, True, (), 1)


@pytest.mark.parametrize(
    ("looks", "is_gone"),
    [
        ([("here", True), ("here", False)], True),
        ([("here", True), ("here", True)], False),
        ([("here", False), ("here", False)], False),
        ([("here", True), ("elsewhere", False)], False),
        ([("here", True), ("here", None)], False),
    ],
    ids=["gone", "still there", "never seen", "another cluster's", "no Role"],
)
def test_a_replica_that_starts_later_goes_by_its_own_clusters_sightings(stage, monkeypatch, looks, is_gone):
    async def look(cluster, answer):
        async def find(*_, **__):
            if answer is None:
                raise ForbiddenError
            return answer

        monkeypatch.setattr(gone_pods, "cluster_id", lambda: cluster)
        monkeypatch.setattr(
            gone_pods, "connect_to_kubernetes", lambda: nullcontext(SimpleNamespace(find=find))
        )
        async with connect(StoreSettings(redis_url=stage.url).redis) as client:
            replica = Replica(store := StateStore(client, Keys("headroom"), MalformedInput()))
            replica.latest.post(Snapshot(1030, {}, account=Account(silences={"w": SILENCE})))
            missed, gone = SimpleNamespace(uids=set(), namespaces=["shop"]), AccountStore(store).gone
            await gone_pods.GonePods(replica, missed, gone).work()
            return bool(await gone.read())

    assert [asyncio.run(look(*each)) for each in looks] == [False, is_gone]
