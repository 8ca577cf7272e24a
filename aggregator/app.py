"""Wires one app's parts together, gives each its settings, and runs them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, aclosing
from functools import partial

from aggregator.advice.adviser import PAUSE_SECONDS, Adviser
from aggregator.brokers.protocols import Broker
from aggregator.diagnoses.doctor import Doctor
from aggregator.fleet.strangers import Strangers
from aggregator.history.job import HISTORY_SECONDS, HistoryJob
from aggregator.history.store import History
from aggregator.kinds import open_kind
from aggregator.kubernetes.jobs import KubernetesJobs, KubernetesSettings
from aggregator.model.account import Account
from aggregator.model.snapshot import Snapshot
from aggregator.ordering.job import OrderingJob
from aggregator.ordering.orderer import OrderingSettings
from aggregator.queues.records import QueueRecords
from aggregator.recovery.account_store import AccountStore
from aggregator.recovery.accountant import ACCOUNT_SECONDS, Accountant
from aggregator.recovery.oom_kills import ASK_SECONDS, OomKills
from aggregator.recovery.parking import Parking
from aggregator.recovery.recoverer import RECOVER_SECONDS, Recoverer
from aggregator.recovery.revocations import RELISTEN_SECONDS, STORE_SECONDS, RevocationKeeper
from aggregator.recovery.settling import RecoverySettings
from aggregator.runtime.eviction import EVICTION_CHECK_SECONDS, EvictionPolicy
from aggregator.runtime.jobs import Jobs
from aggregator.runtime.malformed import MalformedInput
from aggregator.runtime.replica import Replica
from aggregator.runtime.store import StateStore
from aggregator.sampling.extras import Extra
from aggregator.sampling.loops import SAMPLE_SECONDS, WATCH_SECONDS, keep_sampling, watch_for_first_tasks
from aggregator.sampling.sampler import SamplingSettings, Sources
from aggregator.scaling.registry import Registry
from aggregator.settings import AggregatorSettings
from aggregator.web.dashboard.screens import Screens
from aggregator.web.dashboard.timelines import STEP_SECONDS, Timelines
from aggregator.web.history_views import HistoryViews
from aggregator.web.metrics.drains import DrainCounts
from aggregator.web.site import ShownApp, Views
from heartbeat.connection import connect
from heartbeat.keys import Keys
from heartbeat.outages import Outage
from heartbeat.waiting import cancel

log = logging.getLogger(__name__)


async def run_app(settings: AggregatorSettings, app: ShownApp, stop: asyncio.Event) -> None:
    """Run an app's jobs until told to stop."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        store = StateStore(await enter(connect(settings.redis)), Keys(settings.key_prefix), MalformedInput())
        replica, registry, jobs = Replica(store, app), Registry(store), Jobs()
        broker, kind, check = await enter(open_kind(settings, replica))
        stack.push_async_callback(replica.lease.release)
        await enter(aclosing(jobs))
        kubernetes = KubernetesJobs(
            settings.part(KubernetesSettings), replica, jobs, AccountStore(store).gone
        )
        servers = _start_eviction_checks(jobs, settings, store, broker)
        doctor = Doctor(replica, check, jobs, app.refusals, kubernetes, servers)
        app.registry = registry
        app.views = _start_views(jobs, replica, doctor, kind.following_tasks)
        stack.callback(app.put_away)
        ordering = OrderingJob(
            settings.part(OrderingSettings), replica, broker.reorderer, kind.roster.activity
        )
        history = HistoryJob(replica, records := QueueRecords())

        sources = Sources(kind, broker, registry, records, _extras(replica, broker, ordering))
        kind.start(jobs)
        watch = partial(watch_for_first_tasks, broker.queues, replica.latest)
        jobs.start(Outage(log, "watch idle queues"), watch, pause_seconds=WATCH_SECONDS)
        oom_kills = OomKills(store, kubernetes.oom_kill_time)
        successes = stack.enter_context(kind.roster.activity.reading())
        recoverer = Recoverer(settings.part(RecoverySettings), store, broker, oom_kills)
        accountant = Accountant(store, Strangers(store, broker.identity), successes)
        for doing, work, seconds in (
            ("recover dead workers' tasks", recoverer.work, RECOVER_SECONDS),
            ("keep the account of lost tasks", accountant.work, ACCOUNT_SECONDS),
            ("look for OOM kills", oom_kills.work, ASK_SECONDS),
        ):
            jobs.start(Outage(log, doing), partial(_if_leading, replica, work), pause_seconds=seconds)
        _start_revocations(jobs, replica, broker)
        jobs.start(history.outage, history.run, pause_seconds=HISTORY_SECONDS)
        jobs.start(ordering.outage, ordering.run, pause_seconds=SAMPLE_SECONDS)
        async with asyncio.TaskGroup() as group:
            sampling = group.create_task(keep_sampling(settings.part(SamplingSettings), replica, sources))
            await stop.wait()
            await cancel(sampling)


def _extras(replica: Replica, broker: Broker, ordering: OrderingJob) -> dict[str, Extra]:
    store, keys, look = replica.store, replica.store.keys, broker.has_schedule
    parked = replica.unless_empty(Parking(store).count, int, keys.parked)
    read_account = partial(AccountStore(store).read, replica.clock)
    account = replica.unless_empty(read_account, Account, keys.incidents, keys.silences, keys.revoked)
    orderings = replica.unless_empty(ordering.reports.read, dict, keys.order_reports)
    return {
        "parked": Extra("count the parked tasks", parked),
        "account": Extra("read the account of lost tasks", account),
        "orderings": Extra("read the queues' order", orderings, otherwise={}),
        "recent_waits": Extra("read the measured waits", History(store).recent_waits.read, otherwise={}),
    } | ({"has_schedule": Extra("look for periodic tasks", look, otherwise=False)} if look else {})


def _start_revocations(jobs: Jobs, replica: Replica, broker: Broker) -> None:
    if not broker.revocations:
        return
    keeper = RevocationKeeper(replica, broker.revocations, broker.queues)
    jobs.start(keeper.listening, keeper.listen, pause_seconds=RELISTEN_SECONDS)
    jobs.start(Outage(log, "store revocations"), keeper.store, pause_seconds=STORE_SECONDS)


def _start_views(jobs: Jobs, replica: Replica, doctor: Doctor, following_tasks: Outage) -> Views:
    timelines, drains = Timelines(replica.store), DrainCounts()
    outage = Outage(log, "record the charts")
    jobs.start(outage, lambda: timelines.record(replica.snapshot_if_leading()), pause_seconds=STEP_SECONDS)
    jobs.start(
        Outage(log, "count drains"), partial(drains.update, replica.latest), pause_seconds=SAMPLE_SECONDS
    )
    adviser = Adviser(replica)
    jobs.start(adviser.outage, adviser.work, pause_seconds=PAUSE_SECONDS)
    screens = Screens(replica.store, doctor, timelines, adviser)
    return Views(replica, doctor, drains, HistoryViews(replica, following_tasks), screens, adviser)


async def _if_leading(replica: Replica, work: Callable[[Snapshot], Awaitable[None]]) -> None:
    await work(replica.snapshot_if_leading())


def _start_eviction_checks(
    jobs: Jobs, settings: AggregatorSettings, store: StateStore, broker: Broker
) -> list[EvictionPolicy]:
    servers = [EvictionPolicy("the state Redis", partial(store.redis.info, "memory"))]
    if broker.memory_info and not settings.broker_is_state_redis:
        servers.append(EvictionPolicy("the broker", broker.memory_info))
    for each in servers:
        jobs.start(
            Outage(log, f"ask {each.subject} whether it evicts"),
            each.check,
            pause_seconds=EVICTION_CHECK_SECONDS,
        )
    return servers
