"""Builds the snapshot's workers from the sidecars' reports, Celery's heartbeats and the inspections."""

import asyncio
import logging
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from aggregator.brokers.kombu_format import CeleryBroker
from aggregator.fleet.celery.heartbeats import MAX_WORKERS_HEARD, CeleryHeartbeats, Event, event_of
from aggregator.fleet.celery.inspector import Inspector
from aggregator.fleet.celery.queue_map import Entry
from aggregator.fleet.celery.task_events import TaskEvents
from aggregator.fleet.celery.workers import worker_of
from aggregator.fleet.matching import Match, match_workers
from aggregator.model.pod import SeenPod
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import Worker
from aggregator.runtime.replica import Replica
from heartbeat.kinds import CELERY
from heartbeat.models import STALE_SECONDS
from heartbeat.outages import Outage

log = logging.getLogger(__name__)


class CelerySettings(NamedTuple):
    """The aggregator's flags of the same names."""

    ask_workers: bool = True
    queue_map: Sequence[Entry] = ()
    stale_seconds: float = STALE_SECONDS


class CeleryKind:
    """The WorkerKind for Celery."""

    terms = CELERY

    def __init__(self, settings: CelerySettings, replica: Replica, broker: CeleryBroker) -> None:
        self.listening = Outage(log, "listen to Celery's heartbeats")
        self.subscription: object | None = None
        self.expects_replies = False
        self.tasks = TaskEvents(replica, broker.task_events)
        self._settings = settings
        self._replica = replica
        self._events = broker.heartbeats
        self._reconfigured = broker.broadcasts.reconfigured
        self._inspector = Inspector(replica.store, broker.control)
        self._heartbeats = CeleryHeartbeats(
            replica.store.malformed, settings.queue_map, settings.stale_seconds
        )
        self._inbox: deque[tuple[Event, float]] = deque(maxlen=MAX_WORKERS_HEARD)
        """Events wait here for the next sample, since a thread may be using the heartbeats just now."""
        self._has_missed_events = False

    async def listen(self) -> None:
        """Collect Celery's heartbeats until the connection fails."""
        try:
            await self._events.listen(on_start=self._on_start, on_event=self._on_event)
        finally:
            self.subscription, self._has_missed_events = None, True
            self._inbox.clear()

    def has_heard_all(self, now: float) -> bool:
        """Whether every new worker has been inspected, or has had the time to reply."""
        return not self._settings.ask_workers or self._inspector.all_have_had_their_turn(now)

    async def workers(
        self, pods: Sequence[SeenPod], now: float, *, last: Snapshot, is_leader: bool
    ) -> Sequence[Worker]:
        """Every worker, once. The lease holder also inspects the new ones."""
        if self._has_missed_events:
            self._heartbeats.keep_only(())  # What was last heard would pass for the present.
        events, self._inbox, self._has_missed_events = self._inbox, deque(maxlen=MAX_WORKERS_HEARD), False
        while self._reconfigured:
            self._inspector.outdate(self._reconfigured.popleft(), now)
        matches = await asyncio.to_thread(self._match, pods, events, now)
        await self._inspector.read_stored()
        scheduled = round(sum(queue.tasks.scheduled for queue in last.queues.values()))
        may_ask = is_leader and self._settings.ask_workers
        self.expects_replies = may_ask and await self._inspector.inspect(now, scheduled_tasks=scheduled)
        return await asyncio.to_thread(self._merge, matches, last.workers, now)

    def _on_start(self) -> None:
        self.listening.end()
        self.subscription = object()

    def _on_event(self, body: object) -> None:
        if event := event_of(body, self._replica.store.malformed):
            self._inbox.append((event, self._replica.clock.now()))

    def _match(
        self, pods: Sequence[SeenPod], events: Iterable[tuple[Event, float]], now: float
    ) -> list[Match]:
        for event, at in events:
            self._heartbeats.hear(event, at)
        matches = match_workers(pods, self._heartbeats.all(), now)
        self._heartbeats.keep_only(each.own_heartbeat for each in matches if each.own_heartbeat)
        self._inspector.follow(matches)
        return matches

    def _merge(self, matches: Sequence[Match], last: Sequence[Worker], now: float) -> list[Worker]:
        before, inspection_of = {worker.key: worker for worker in last}, self._inspector.inspection_of
        return [worker_of(each, inspection_of(each), now, before.get(each.key)) for each in matches]
