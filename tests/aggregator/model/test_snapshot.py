"""A snapshot cannot be changed under its readers, at any depth, apart from each pod's detail."""

import asyncio
from contextlib import aclosing
from dataclasses import fields, is_dataclass
from types import FunctionType, MappingProxyType

from msgspec import Struct, structs
from pydantic import BaseModel

from aggregator.fleet.celery.kind import CeleryKind, CelerySettings
from aggregator.history.job import HistoryJob
from aggregator.history.store import History
from aggregator.model.ordering import UNORDERED
from aggregator.queues.records import QueueRecords
from aggregator.recovery.account_store import AccountStore
from aggregator.runtime.jobs import Jobs
from aggregator.runtime.replica import Replica
from aggregator.sampling.extras import Extra
from aggregator.sampling.sampler import Sampler, SamplingSettings, Sources
from aggregator.scaling.registry import Registry
from aggregator.settings import AggregatorSettings
from heartbeat.readings import Source
from tests.support.queued import Driver


def changeable_parts(value, path="snapshot"):
    if isinstance(value, MappingProxyType):
        parts = value.items()
    elif isinstance(value, tuple | frozenset):
        parts = enumerate(value)
    elif is_dataclass(value) and value.__dataclass_params__.frozen:
        parts = ((each.name, getattr(value, each.name)) for each in fields(value) if each.init)
    elif isinstance(value, Struct) and value.__struct_config__.frozen:
        parts = structs.asdict(value).items()
    elif isinstance(value, BaseModel) and value.model_config["frozen"]:
        parts = vars(value).items()
    else:
        return [] if isinstance(value, str | bytes | int | float | FunctionType | None) else [path]
    return [found for name, part in parts for found in changeable_parts(part, f"{path}.{name}")]


def test_a_real_snapshot_is_frozen_down_to_the_pods_detail_and_later_heartbeats_leave_it_alone(stage):
    stage.tapped_pod()
    stage.send(0, 4)
    stage.send(600)
    stage.wait_for("started", 5)
    stage.pod()
    driver, settings = Driver(stage), AggregatorSettings(redis_url=stage.url, watch="celery=5")
    replica, jobs, taken = Replica(driver.store), Jobs(), []
    kind = CeleryKind(CelerySettings(), replica, driver.broker)
    history = HistoryJob(replica, records := QueueRecords())
    extras = {
        "account": Extra("read", lambda: AccountStore(driver.store).read(replica.clock)),
        "orderings": Extra("read", ordered),
        "recent_waits": Extra("read", History(driver.store).recent_waits.read),
    }
    sources = Sources(kind, driver.broker, Registry(driver.store), records, extras)
    sampler = Sampler(settings.part(SamplingSettings), replica, sources)

    async def sample_until_it_has_every_part():
        kind.start(jobs)
        jobs.start(history.outage, history.run, pause_seconds=1)
        async with aclosing(jobs), asyncio.timeout(60):
            while not (taken and has_every_part(taken[-1][0])):
                taken.append((latest := await sampler.sample(), repr(latest)))
                replica.latest.post(latest)
                await asyncio.sleep(0.3)

    driver.run(sample_until_it_has_every_part())
    last, queues = taken[-1][0], frozenset(["celery"])
    derived = last.demand(queues), last.fleet.groups_of(queues), last.coverage.triggers_on("celery")
    assert changeable_parts(last) == [f"snapshot.fleet.pods.{each}.detail" for each in last.fleet.pods]
    assert changeable_parts((derived, tuple(each.detail.stored for each in last.fleet.pods.values()))) == []
    assert [repr(each) for each, _ in taken] == [text for _, text in taken]


async def ordered():
    return {"celery": UNORDERED}


def has_every_part(snapshot):
    setups = [each.setup for each in snapshot.fleet.groups]
    is_heard = any(each.reading.ack.source is Source.CELERY for each in setups)
    is_tallied = any(each.counts for each in snapshot.fleet.groups)
    return snapshot.plans and snapshot.pools and snapshot.recent_waits and is_heard and is_tallied
