"""Reads Redis and the broker into one snapshot, and does the lease holder's writes on the way.

Each step that walks the whole fleet runs in a thread, one at a time, so that KEDA is answered meanwhile.
"""

import asyncio
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from aggregator.brokers.protocols import QueueReader
from aggregator.brokers.samples import Horizon, QueueSample
from aggregator.fleet.findings import FindingsWriter
from aggregator.fleet.kind import WorkerKind
from aggregator.fleet.pods import FORGET_SECONDS, Pods
from aggregator.fleet.pools import POOL_MEMORY_SECONDS, PoolTracker
from aggregator.fleet.strangers import Strangers
from aggregator.fleet.stuck import StuckDetector
from aggregator.fleet.unseen import with_unseen_workers
from aggregator.fleet.vanished import VanishedWorkers
from aggregator.model.account import Account
from aggregator.model.errors import LimitError
from aggregator.model.history import RecentWaits
from aggregator.model.ordering import OrderingReport
from aggregator.model.pod import Pool, SeenPod
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import WATCH, Registration, Trigger
from aggregator.model.worker import Worker
from aggregator.planner.inputs import HPA_SYNC_SECONDS
from aggregator.queues.blocking import BlockedWorkers
from aggregator.queues.held_estimates import estimate_held
from aggregator.queues.meter import Meter, Sample
from aggregator.queues.patterns import QueuePatterns
from aggregator.queues.summaries import Fleet, QueueSummaries, log_news, queues_to_read
from aggregator.queues.throughput import ThroughputMeter
from aggregator.runtime.malformed import NOT_JSON_EVENT
from aggregator.runtime.repair import set_aside_wrong_types
from aggregator.runtime.replica import Replica
from aggregator.runtime.store import Records
from aggregator.sampling.optional import OptionalRead
from aggregator.sampling.warm_up import WarmUp
from aggregator.scaling.plans import Plans
from aggregator.scaling.registry import Registry
from heartbeat.models import STALE_SECONDS, State
from heartbeat.store import HeartbeatStore


class SamplingSettings(NamedTuple):
    """The aggregator's flags of the same names."""

    watch: Sequence[Trigger]
    schedule_lead_seconds: float
    stuck_seconds: float


class Sources(NamedTuple):
    """What a snapshot is read from, beside the sidecars' heartbeats."""

    kind: WorkerKind
    queues: QueueReader
    registry: Registry
    parked: OptionalRead[int | None]
    account: OptionalRead[Account | None]
    orderings: OptionalRead[Mapping[str, OrderingReport]]
    recent_waits: OptionalRead[Mapping[str, RecentWaits]]
    meter: Meter
    strangers: Strangers
    has_schedule: OptionalRead[bool] | None = None


class Sampler:
    """Makes one snapshot after another, and remembers what each needs of the last."""

    def __init__(self, settings: SamplingSettings, replica: Replica, sources: Sources) -> None:
        self._settings = settings
        self._replica = replica
        self._sources = sources
        store = replica.store
        self._heartbeats = HeartbeatStore(store.redis, store.keys)
        self._pods = Pods(store)
        self._pool_records = Records(store, store.keys.pools, Pool, ttl_seconds=POOL_MEMORY_SECONDS)
        self._pools = PoolTracker()
        self._vanished = VanishedWorkers()
        self._blocked = BlockedWorkers()
        self._stuck = StuckDetector(patience_seconds=settings.stuck_seconds)
        self._findings = FindingsWriter(self._heartbeats)
        self._summaries = QueueSummaries(sources.kind.listening)
        self._patterns = QueuePatterns(store)
        self._throughput = ThroughputMeter()
        self._plans = Plans(store)
        self._last = Snapshot(0, {})
        self._warm_up: WarmUp | None = None
        self._subscription: object = None
        self._reads_broker = False
        self._failed_at = -math.inf

    def interrupt(self) -> None:
        """Note a gap in what we read. The workers and sidecars may have been cut off too."""
        self._warm_up, self._failed_at = None, self._replica.clock.now()

    async def sample(self) -> Snapshot:
        """Read everything once. Raises one of FAILURES if a part that scaling needs cannot be read."""
        lease, sources, kind = self._replica.lease, self._sources, self._sources.kind
        self._replica.clock.set(now := await self._heartbeats.now())
        await set_aside_wrong_types(self._replica.store)
        await lease.renew(wanted=self._reads_broker)  # Otherwise another replica may do better.
        registrations = await self._registrations(now)
        pods, strangers = await sources.strangers.set_apart(await self._pods.refresh(now), self._last.workers)
        pods = with_unseen_workers(pods, self._last.workers, now)
        workers = await kind.workers(pods, now, last=self._last, is_leader=lease.held)
        pools = await self._remember_pools(pods, workers, now)
        orderings = await sources.orderings.read(otherwise=self._last.orderings)
        named = {queue for each in registrations for queue in each.trigger.queue} | orderings.keys()
        served = {queue for pool in pools.values() for queue in pool.queues}
        served.update(*{worker.queues for worker in workers})
        observed = {worker.queues for worker in workers if worker.reading.queues.observed}
        await self._patterns.remember(
            set().union(*observed, *(each.queues for each in pools.values())), now, is_leader=lease.held
        )
        matched = self._patterns.match(named)
        served.update(*matched.values())
        wanted = queues_to_read(named, served, self._replica.store.malformed)
        read = await self._read_broker(wanted, pools, read_at := self._replica.clock.now())
        # A name that a real queue has is no pattern.
        patterns = {name: found & read.keys() for name, found in matched.items() if not read[name].declared}
        read = {name: sample for name, sample in read.items() if name not in patterns}
        named.update(*patterns.values())
        warm_up = self._follow_warm_up(now)

        workers = await asyncio.to_thread(self._blocked.mark, workers, read, now)
        samples = await asyncio.to_thread(estimate_held, read, workers)
        stuck = await asyncio.to_thread(self._stuck.update, workers, pods, samples, now)
        if lease.held:
            await self._findings.write(workers, stuck, samples, now)
        else:
            self._findings.reset()
        fleet = Fleet(workers, served, any(_is_starting(pod, now) for pod in pods))
        queues = await asyncio.to_thread(self._summaries.read, samples, fleet, sources.meter.durations, now)
        recent_waits = await sources.recent_waits.read(otherwise=self._last.recent_waits)
        heard = kind.tasks.take(workers, samples, read_at)
        sightings = sources.queues.sightings
        seen = Sample(read_at, now, warm_up.is_over, queues, samples, sightings, pods, workers, heard.rows)
        optional = sources.parked, sources.account, sources.orderings, sources.recent_waits
        schedule = sources.has_schedule
        outages = kind.listening, *(each.outage for each in (*optional, schedule) if each)
        snapshot = Snapshot(
            now=now,
            warming_up=not warm_up.is_over,
            listening_since=warm_up.since,
            failed_at=self._failed_at,
            hears_workers=self._subscription is not None,
            queues=await asyncio.to_thread(sources.meter.update, seen, named, recent_waits),
            workers=workers,
            pods=[pod for pod in pods if now - pod.at < FORGET_SECONDS],
            pools=pools,
            registrations=registrations,
            vanished=await asyncio.to_thread(self._vanished.update, workers, pods, now),
            strangers=strangers,
            has_schedule=bool(schedule and await schedule.read(otherwise=self._last.has_schedule)),
            newer_pods=self._pods.newer,
            parked=await sources.parked.read(otherwise=None),
            account=await sources.account.read(otherwise=None),
            heard_successes=heard.successes,
            orderings=orderings,
            recent_waits=recent_waits,
            heard_running=heard.running,
            heard_oldest=heard.oldest_seconds,
            durations=sources.meter.durations,
            patterns=patterns,
            kind=kind.terms,
            has_unreadable_events=NOT_JSON_EVENT
            in self._replica.store.malformed.recent(STALE_SECONDS).values(),
            failed_reads=[each.description for each in outages if each.description],
        )
        log_news(snapshot, self._last)
        plans = await (self._plans.lead(snapshot) if lease.held else self._plans.follow())
        self._last = snapshot.with_results(plans, await asyncio.to_thread(self._throughput.update, snapshot))
        return self._last

    async def _registrations(self, now: float) -> list[Registration]:
        for trigger in self._settings.watch:
            with suppress(LimitError):
                self._sources.registry.register(trigger, WATCH, now)
        return await self._sources.registry.sync(now)

    async def _remember_pools(
        self, pods: Sequence[SeenPod], workers: Sequence[Worker], now: float
    ) -> dict[str, Pool]:
        stored = await self._pool_records.read()
        remembered = {**self._last.pools, **stored}  # What a flush took is still in the last snapshot.
        known = await asyncio.to_thread(self._pools.update, remembered, pods, workers, now)
        if self._replica.lease.held:
            changed = {name: pool for name, pool in known.items() if pool != stored.get(name)}
            await self._pool_records.write(changed, removed=stored.keys() - known.keys())
        return known

    async def _read_broker(
        self, queues: set[str], pools: Mapping[str, Pool], now: float
    ) -> dict[str, QueueSample]:
        least = self._settings.schedule_lead_seconds
        leads: dict[str, float] = {}
        # A pool that is slow to start needs longer notice of scheduled tasks than the setting gives.
        for pool in pools.values():
            if pool.start_seconds and pool.start_seconds > least > 0:
                for queue in pool.queues:
                    leads[queue] = max(leads.get(queue, 0), pool.start_seconds + HPA_SYNC_SECONDS)
        horizon = Horizon(now, lambda queue: leads.get(queue, least), self._settings.stuck_seconds / 2)
        self._reads_broker = False
        samples = await self._sources.queues.sample(queues, horizon)
        self._reads_broker = True
        return samples

    def _follow_warm_up(self, now: float) -> WarmUp:
        """Warm up afresh after any gap: a failed sample, a new subscription, or a clock that went back."""
        kind, present = self._sources.kind, self._replica.clock.now()
        if not self._warm_up or self._warm_up.since > present or kind.subscription is not self._subscription:
            # From this moment, and not from `now`: the gap may have ended while this sample was read.
            self._warm_up, self._subscription = WarmUp(present), kind.subscription
            self._vanished.interrupt()
            self._stuck.reset()
            self._findings.reset()
        has_read_broker = self._sources.queues.caught_up
        if not self._warm_up.is_over:
            self._warm_up.update(
                now, has_read_broker=has_read_broker, has_heard_workers=kind.has_heard_all(now)
            )
        if not self._warm_up.is_over:
            self._summaries.reset()  # Workers and tasks that we are still finding have not just arrived.
        return self._warm_up


def _is_starting(pod: SeenPod, now: float) -> bool:
    return pod.heartbeat.state is State.STARTING and not pod.is_stale(now)
