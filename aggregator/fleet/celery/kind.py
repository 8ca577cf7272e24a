"""The edge for Celery: its heartbeats, its replies to remote control, and its task events."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aggregator.brokers.kombu_format import CeleryBroker
from aggregator.brokers.samples import QueueSample
from aggregator.fleet.celery.heartbeats import CeleryHeartbeats
from aggregator.fleet.celery.inspector import Inspector
from aggregator.fleet.celery.queue_map import QueueMapEntry
from aggregator.fleet.celery.task_events import TaskEvents
from aggregator.fleet.celery.workers import CURRENT_SECONDS, Told, worker_of
from aggregator.fleet.matching import Match
from aggregator.fleet.roster import Roster
from aggregator.model.fleet import Fleet
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import Worker
from aggregator.runtime.jobs import Jobs
from aggregator.runtime.replica import Replica
from heartbeat.kinds import CELERY
from heartbeat.models import STALE_SECONDS
from heartbeat.outages import Outage

log = logging.getLogger(__name__)

_RELISTEN_SECONDS = 0.5
"""Short, since workers that have no sidecar are unknown until we listen again."""


class CelerySettings(NamedTuple):
    """The aggregator's flags of the same names."""

    ask_workers: bool = True
    queue_map: Sequence[QueueMapEntry] = ()
    stale_seconds: float = STALE_SECONDS


class CeleryKind:
    """The WorkerKind for Celery."""

    terms = CELERY

    def __init__(self, settings: CelerySettings, replica: Replica, broker: CeleryBroker) -> None:
        self.roster = roster = Roster(self._workers_of, current_seconds=CURRENT_SECONDS)
        self.listening = Outage(log, "listen to Celery's heartbeats")
        self.subscription: object | None = None
        self.expects_replies = False
        self._settings, self._clock, self._broker = settings, replica.clock, broker
        self._inspector = Inspector(replica.store, broker.control, roster)
        self._heartbeats = CeleryHeartbeats(
            roster, replica.store.malformed, settings.queue_map, settings.stale_seconds
        )
        self._tasks = TaskEvents(replica, broker.task_events, roster)
        self.following_tasks = self._tasks.outage
        self._heard_names: set[str] | None = None
        """The node names that are heard, found once in each sample that needs them."""

    def start(self, jobs: Jobs) -> None:
        """Listen to Celery's heartbeats, and to its task events."""
        jobs.start(self.listening, self._listen, pause_seconds=_RELISTEN_SECONDS)
        jobs.start(self.following_tasks, self._tasks.listen, pause_seconds=_RELISTEN_SECONDS)

    async def hear_workers(self, now: float, *, last: Snapshot, is_leader: bool) -> None:
        """Take in what has been heard. The lease holder also inspects the new workers."""
        self._heartbeats.forget_replaced()
        self._heard_names = None
        while reconfigured := self._broker.broadcasts.reconfigured:
            self._inspector.outdate(reconfigured.popleft(), now)
        await self.roster.settle(now)
        self._inspector.forget(gone := self.roster.namesakes.take_gone())
        self._tasks.forget(gone, now)
        await self._inspector.read_stored(now)
        scheduled = round(sum(queue.tasks.scheduled for queue in last.queues.values()))
        may_ask = is_leader and self._settings.ask_workers
        self.expects_replies = may_ask and await self._inspector.inspect(now, scheduled_tasks=scheduled)

    def hear_tasks(self, fleet: Fleet, samples: Mapping[str, QueueSample], now: float) -> None:
        """Add the task events of the workers that have no tap."""
        self._tasks.pass_on(fleet, samples, now)

    def awaited(self, now: float) -> int:
        """How many new workers have neither been inspected, nor had the time to reply."""
        return self._inspector.awaited(now) if self._settings.ask_workers else 0

    async def _listen(self) -> None:
        def on_start() -> None:
            self.listening.end()
            self.subscription = object()

        try:
            await self._broker.heartbeats.listen(
                on_start=on_start, on_event=lambda body: self._heartbeats.hear(body, self._clock.now())
            )
        finally:
            self.subscription = None
            for key in list(self.roster.own.latest):  # What was last heard would pass for the present.
                self.roster.depart(key)

    def _workers_of(self, match: Match, now: float) -> tuple[Worker]:
        node, inspection = match.node_pid[0], self._inspector.follow(match)
        if match.is_ambiguous and self._heard_names is None:
            self._heard_names = {name for name, _ in self.roster.own.latest}
        is_name_heard = match.is_ambiguous and node in (self._heard_names or ())
        told = Told(inspection, self._tasks.running_on(node), is_name_heard)
        return (worker_of(match, told, self._broker.transport, now),)
