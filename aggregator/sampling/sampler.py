"""Reads Redis and the broker into one snapshot, and does the lease holder's writes on the way."""

import asyncio
import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from aggregator.brokers.protocols import Broker
from aggregator.brokers.samples import Horizon
from aggregator.fleet.findings import FindingsWriter
from aggregator.fleet.heartbeats import SidecarHeartbeats
from aggregator.fleet.kind import WorkerKind
from aggregator.fleet.pools import PoolChanges, Pools
from aggregator.fleet.strangers import Strangers
from aggregator.fleet.stuck import StuckDetector
from aggregator.fleet.vanished import VanishedWorkers
from aggregator.model.errors import LimitError
from aggregator.model.fleet import Fleet, Vanished
from aggregator.model.pod import Pod
from aggregator.model.queue import NEVER_SEEN, Queue
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import WATCH, Trigger
from aggregator.queues.choice import QueueChoice, leads_of
from aggregator.queues.records import QueueRecords, Sample
from aggregator.runtime.malformed import NOT_JSON_EVENT
from aggregator.runtime.repair import set_aside_wrong_types
from aggregator.runtime.replica import Replica
from aggregator.sampling.extras import Extra
from aggregator.sampling.warm_up import WarmUp
from aggregator.scaling.plans import Plans
from aggregator.scaling.registry import Registry
from heartbeat.models import STALE_SECONDS
from heartbeat.store import HeartbeatStore

log = logging.getLogger(__name__)


class SamplingSettings(NamedTuple):
    """The aggregator's flags of the same names."""

    watch: Sequence[Trigger]
    schedule_lead_seconds: float
    stuck_seconds: float


class Sources(NamedTuple):
    """What a snapshot is read from, beside the sidecars' heartbeats."""

    kind: WorkerKind
    broker: Broker
    registry: Registry
    records: QueueRecords
    extras: Mapping[str, Extra]
    """By the names of their fields in the snapshot."""


class Sampler:
    """Makes one snapshot after another."""

    def __init__(self, settings: SamplingSettings, replica: Replica, sources: Sources) -> None:
        self._settings, self._replica = settings, replica
        self._kind, broker, self._registry, self._records, self._extras = sources
        self._broker, store = broker.queues, replica.store
        self._store = HeartbeatStore(store.redis, store.keys)
        self._heartbeats = SidecarHeartbeats(store, self._kind.roster, Strangers(store, broker.identity))
        self._pools = Pools(store)
        self._choice = QueueChoice(store)
        self._plans = Plans(store)
        self._vanished, self._findings = VanishedWorkers(), FindingsWriter(self._store)
        self._stuck = StuckDetector(patience_seconds=settings.stuck_seconds)
        self.last = Snapshot(0, {})
        self._reshaped: dict[str, Pod | None] = {}
        """Each pod that has changed in more than counts since the workers were last judged, as it was."""
        self._warm_up: WarmUp | None = None
        self._reads_broker = False
        self._failed_at = -math.inf

    def interrupt(self) -> None:
        """Note a gap in what we read. The workers and sidecars may have been cut off too."""
        self._warm_up, self._failed_at = None, self._replica.clock.now()
        self._kind.roster.activity.drop_before(self._failed_at - STALE_SECONDS)
        self._reshaped = {pod_id: old for pod_id, old in self._reshaped.items() if old}

    async def sample(self) -> Snapshot:
        """Read everything once. Raises one of FAILURES if a part that scaling needs cannot be read."""
        await self._begin()
        fleet, now = await self._read_fleet()
        seen = await self._read_the_rest(fleet, now)
        sample, patterns = await self._read_broker(seen)
        vanished = await self._judge_workers(sample)
        queues = await asyncio.to_thread(self._records.update, sample)
        snapshot = self._complete(seen, queues, patterns, vanished)
        plans = await (self._plans.lead(snapshot) if self._replica.lease.held else self._plans.follow())
        self.last = snapshot.with_plans(plans)
        return self.last

    async def _begin(self) -> None:
        """Set the clock by Redis's, and take or keep the lease."""
        self._replica.clock.set(await self._store.now())
        self._replica.empty_keys = await set_aside_wrong_types(self._replica.store)
        await self._replica.lease.renew(wanted=self._reads_broker)  # Otherwise another replica may do better.

    async def _read_fleet(self) -> tuple[Fleet, float]:
        """Put the new heartbeats in the totals. Also returns the time up to which all have been read."""
        roster, clock = self._kind.roster, self._replica.clock
        roster.know_pools(await self._pools.read(), self.last.fleet)
        now = min(await self._heartbeats.read(clock.now()), clock.now())
        roster.expire(now)
        await self._kind.hear_workers(now, last=self.last, is_leader=self._replica.lease.held)
        await roster.settle(now)
        return roster.freeze(), now

    async def _read_the_rest(self, fleet: Fleet, now: float) -> Snapshot:
        """A snapshot with the pools, the triggers and all else in the state Redis, and no queue yet."""
        roster, is_leader = self._kind.roster, self._replica.lease.held
        changes = PoolChanges(roster.totals.take_reshaped(), roster.activity.done.longest_seconds)
        self._reshaped = {**changes.reshaped, **self._reshaped}
        pools = await self._pools.update(fleet, changes, now, is_leader=is_leader)
        for trigger in self._settings.watch:
            with suppress(LimitError):
                self._registry.register(trigger, WATCH, now)
        registrations = await self._registry.sync(now, pools)
        extras: dict[str, Any] = {name: await each.read() for name, each in self._extras.items()}
        return Snapshot(
            now, {}, fleet, pools, registrations, self._replica.app.scaled_objects.by_name, **extras
        )

    async def _read_broker(self, seen: Snapshot) -> tuple[Sample, dict[str, frozenset[str]]]:
        """Sample the queues that are named or served. Also returns the queues that each pattern matches."""
        chosen = await self._choice.choose(seen, is_leader=self._replica.lease.held)
        now, least = self._replica.clock.now(), self._settings.schedule_lead_seconds
        leads = leads_of(seen.pools.values(), least)
        horizon = Horizon(now, lambda queue: leads.get(queue, least), self._settings.stuck_seconds / 2)
        self._reads_broker = False
        samples = await self._broker.sample(chosen.wanted, horizon, seen.fleet)
        self._reads_broker = True
        chosen.drop_unused(samples)
        patterns = chosen.take_patterns(samples)
        self._kind.hear_tasks(seen.fleet, samples, now)
        sample = Sample(
            now=now,
            fleet_read_at=seen.now,
            fleet=seen.fleet,
            done=self._kind.roster.activity.take(),
            queues=samples,
            is_warm=self._follow_warm_up(seen.now),
            named=chosen.named,
            served=chosen.served,
            sightings=self._broker.sightings,
            stored_waits=seen.recent_waits,
            deafness=self._kind.listening.description,
        )
        return sample, patterns

    async def _judge_workers(self, sample: Sample) -> list[Vanished]:
        """Find the blocked, stuck and vanished workers. The lease holder tells their sidecars."""
        roster, fleet, now = self._kind.roster, sample.fleet, sample.fleet_read_at
        reshaped, self._reshaped = self._reshaped, {}
        roster.block(frozenset(chain.from_iterable(each.blocked for each in sample.queues.values())))
        stuck = self._stuck.update(fleet, sample.queues, self.last.queues, now)
        vanished = self._vanished.update(fleet, reshaped, now)
        if self._replica.lease.held:
            await self._findings.write(fleet, reshaped, stuck, sample.queues)
        else:
            self._findings.reset()
        return vanished

    def _complete(
        self,
        seen: Snapshot,
        queues: Mapping[str, Queue],
        patterns: Mapping[str, frozenset[str]],
        vanished: list[Vanished],
    ) -> Snapshot:
        warm_up, kind = self._warm_up or WarmUp(seen.now, None), self._kind
        outages = kind.listening, *(each.outage for each in self._extras.values())
        snapshot = replace(
            seen,
            queues=queues,
            patterns=patterns,
            vanished=vanished,
            durations=self._records.durations,
            newer_pods=self._heartbeats.newer(seen.pools),
            warming_up=not warm_up.is_over,
            listening_since=warm_up.since,
            failed_at=self._failed_at,
            hears_workers=warm_up.subscription is not None,
            kind=kind.terms,
            has_unreadable_events=NOT_JSON_EVENT
            in self._replica.store.malformed.recent(STALE_SECONDS).values(),
            failed_reads=[each.description for each in outages if each.description],
        )
        _log_news(snapshot, self.last)
        return snapshot

    def _follow_warm_up(self, now: float) -> bool:
        """Whether the warm-up is over. A failure, a new subscription or a clock's step back restarts it."""
        kind, present, warm_up = self._kind, self._replica.clock.now(), self._warm_up
        if not warm_up or warm_up.since > present or kind.subscription is not warm_up.subscription:
            # From this moment, and not from `now`: the gap may have ended while this sample was read.
            self._warm_up = warm_up = WarmUp(present, kind.subscription)
            self._vanished.interrupt()
            self._stuck.reset()
            self._findings.reset()
        if not warm_up.is_over:
            warm_up.update(now, has_read_broker=self._broker.caught_up, awaited_workers=kind.awaited(now))
        return warm_up.is_over


def _log_news(snapshot: Snapshot, last: Snapshot) -> None:
    """Warn once of each queue that has never been seen, or has tasks at risk."""
    for name, queue in snapshot.queues.items():
        if not (queue.known or snapshot.warming_up) and (last.warming_up or name not in last.queues):
            log.warning("the queue %r %s", name, NEVER_SEEN)
        if queue.at_risk and not ((before := last.queues.get(name)) and before.at_risk):
            log.warning("the queue %r %s", name, queue.at_risk)
