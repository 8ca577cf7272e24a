"""Reads Redis and the broker into one snapshot, and does the lease holder's jobs on the way.

Each step that walks the whole fleet runs in a thread, one at a time, so that KEDA is answered meanwhile.
"""

from asyncio import to_thread
from collections.abc import Mapping, Sequence
from contextlib import suppress

from redis.asyncio import Redis

from aggregator import pools
from aggregator.apportioning import apportion
from aggregator.blocking import Blockages
from aggregator.broker import Broker, Horizon, QueueSample
from aggregator.census import Census, Fleet
from aggregator.clock import Clock
from aggregator.errors import LimitError
from aggregator.findings import FindingsWriter
from aggregator.gauges import Gauges, log_news, queues_to_read
from aggregator.lease import Lease
from aggregator.metrics.drains import DrainCounts
from aggregator.ordering.report import stored_reports
from aggregator.paces import Paces
from aggregator.planning.needs import HPA_SYNC_SECONDS
from aggregator.plans import Plans
from aggregator.pods import FORGET_SECONDS, SeenPod
from aggregator.pools import Pool, PoolHistorian
from aggregator.records import Records
from aggregator.recovery.parking import Parking
from aggregator.registry import WATCH, Registration, Registry
from aggregator.repair import Repair
from aggregator.settings import AggregatorSettings
from aggregator.skips import Skips
from aggregator.snapshot import Snapshot
from aggregator.stuck import StuckDetector
from aggregator.vanishing import Vanishings
from aggregator.workers import Worker
from heartbeat.keys import Keys
from heartbeat.models import BEAT_SECONDS
from heartbeat.store import Store

WARM_UP_SECONDS = BEAT_SECONDS + 0.5
_MOST_WAIT_FOR_ANSWERS_SECONDS = 8.0
_MOST_WAIT_FOR_BROKER_SECONDS = 60.0


class Sampler:
    def __init__(self, settings: AggregatorSettings, redis: Redis, broker: Broker, skips: Skips) -> None:
        keys = Keys(settings.key_prefix)
        self.clock = Clock()
        self.lease = Lease(redis, keys.lease)
        self.registry = Registry(redis, keys.triggers, skips)
        self.census = Census(settings, redis, broker, skips)
        self.drains = DrainCounts()
        self.reading_since: float | None = None
        self._settings = settings
        self._broker = broker
        self._skips = skips
        self._store = Store(redis, keys)
        self._repair = Repair(redis, keys, skips)
        self._pool_records = Records(redis, keys.pools, Pool, skips, ttl_seconds=pools.MEMORY_SECONDS)
        self._historian = PoolHistorian()
        self._vanishings = Vanishings()
        self._blockages = Blockages()
        self._stuck = StuckDetector(patience_seconds=settings.stuck_seconds)
        self._findings = FindingsWriter(self._store)
        self._gauges = Gauges(self.census.listening)
        self._paces = Paces()
        self._plans = Plans(redis, keys, skips)
        self._parking = Parking(redis, keys)
        self._orderings = stored_reports(redis, keys, skips)
        self._last = Snapshot(0, {})
        self._warm = self._reads_broker = self._was_interrupted = False

    def interrupt(self) -> None:
        """After a gap in what we read or hear. The workers and sidecars may have been cut off too."""
        self.reading_since, self._warm, self._was_interrupted = None, False, True

    async def sample(self) -> Snapshot:
        self.clock.set(now := await self._store.now())
        await self._repair.run()
        await self.lease.renew(wanted=self._reads_broker)  # Otherwise another replica may do better.
        registrations = await self._registrations(now)
        fleet = await self.census.take(
            now,
            may_ask=self.lease.held and self._settings.ask_workers,
            scheduled_tasks=round(sum(queue.tasks.scheduled for queue in self._last.queues.values())),
        )
        known_pools = await self._remember_pools(fleet, now)
        orderings = await self._orderings.read()

        named = {queue for each in registrations for queue in each.trigger.queue} | orderings.keys()
        served = {queue for pool in known_pools.values() for queue in pool.queues}
        served.update(*{worker.queues for worker in fleet.workers})
        read = await self._read_broker(queues_to_read(named, served, self._skips), known_pools, now)
        self._note_gaps(now)
        workers = await to_thread(self._blockages.mark, fleet.workers, read, now)
        samples = await to_thread(apportion, read, workers)
        await self._leave_findings(workers, fleet.pods, samples, now)
        snapshot = Snapshot(
            now=now,
            warming_up=not self._warm,
            queues=await to_thread(self._gauges.read, samples, workers, served, now),
            workers=workers,
            pods=[pod for pod in fleet.pods if now - pod.at < FORGET_SECONDS],
            pools=known_pools,
            registrations=registrations,
            vanished=await to_thread(self._vanishings.update, workers, fleet.pods, now),
            newer_pods=fleet.newer_pods,
            parked=await self._parking.count(),
            orderings=orderings,
        )
        log_news(snapshot, self._last)
        self.drains.update(snapshot)
        plans = await (self._plans.lead(snapshot) if self.lease.held else self._plans.follow())
        self._last = snapshot.with_results(plans, await to_thread(self._paces.update, snapshot))
        return self._last

    async def _registrations(self, now: float) -> list[Registration]:
        for trigger in self._settings.watch:
            with suppress(LimitError):
                self.registry.register(trigger, WATCH, now)
        return await self.registry.sync(now)

    async def _remember_pools(self, fleet: Fleet, now: float) -> dict[str, Pool]:
        stored = await self._pool_records.read()
        remembered = {**self._last.pools, **stored}  # What a flush took is still in the last snapshot.
        known = await to_thread(self._historian.update, remembered, fleet.pods, fleet.workers, now)
        if self.lease.held:
            changed = {name: pool for name, pool in known.items() if pool != stored.get(name)}
            await self._pool_records.write(changed, removed=stored.keys() - known.keys())
            await self._store.forget(silent_since=now - FORGET_SECONDS)
        return known

    async def _read_broker(
        self, queues: set[str], known_pools: Mapping[str, Pool], now: float
    ) -> dict[str, QueueSample]:
        """A pool that is slow to start needs longer notice of scheduled tasks than the setting gives."""
        least = self._settings.schedule_lead_seconds
        leads: dict[str, float] = {}
        for pool in known_pools.values():
            if pool.start_seconds and pool.start_seconds > least > 0:
                for queue in pool.queues:
                    leads[queue] = max(leads.get(queue, 0), pool.start_seconds + HPA_SYNC_SECONDS)
        horizon = Horizon(now, lambda queue: leads.get(queue, least), self._settings.stuck_seconds / 2)
        self._reads_broker = False
        samples = await self._broker.sample(queues, horizon)
        self._reads_broker = True
        return samples

    def _note_gaps(self, now: float) -> None:
        if self._was_interrupted:
            self._was_interrupted = False
            self._vanishings.interrupt()
            self._stuck.reset()
            self._findings.reset()
        self._warm = self._warm or self._has_warmed_up(now)
        if not self._warm:
            self._gauges.reset()  # Workers and tasks that we are still finding have not just arrived.

    def _has_warmed_up(self, now: float) -> bool:
        """Every sidecar and worker has had its turn to speak, and then to answer."""
        if self.reading_since is None or self.reading_since > now:
            self.reading_since = now
        elapsed = now - self.reading_since
        if elapsed < WARM_UP_SECONDS:
            return False
        if not self._broker.caught_up and elapsed < _MOST_WAIT_FOR_BROKER_SECONDS:
            return False
        if not self._settings.ask_workers or elapsed > _MOST_WAIT_FOR_ANSWERS_SECONDS:
            return True
        return self.census.has_heard_answers(now)

    async def _leave_findings(
        self,
        workers: Sequence[Worker],
        pods: Sequence[SeenPod],
        samples: Mapping[str, QueueSample],
        now: float,
    ) -> None:
        stuck = await to_thread(self._stuck.update, workers, pods, samples, now)
        if self.lease.held:
            await self._findings.write(workers, stuck, now)
        else:
            self._findings.reset()
