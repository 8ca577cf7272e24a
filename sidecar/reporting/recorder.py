"""Keeps the tasks of draining and dead workers on record in Redis, where they outlive the pod.

A write that fails may have taken effect all the same, or may yet. So each record tracks both what Redis is
known to have, and all that it may have.
"""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from redis.asyncio import Redis

from heartbeat.in_flight import InFlight, InFlightHeader, InFlightTask
from heartbeat.keys import Keys
from heartbeat.models import PodIdentity
from heartbeat.outages import FAILURES, Outage
from heartbeat.store import HeartbeatStore
from sidecar.workers.kind import TaskJournal

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Record:
    store: InFlight
    confirmed: dict[str, InFlightTask] = field(default_factory=dict)
    """The tasks that Redis has acknowledged."""
    sent: set[str] = field(default_factory=set)
    """Every name that has been sent, whatever came of it."""
    is_in_step: bool = True
    """Redis has the confirmed tasks and no others."""


class Recorder:
    """Copies journals to Redis. They stay on the volume through a failure, until the next try."""

    def __init__(self, redis: Redis, keys: Keys, pod: PodIdentity) -> None:
        self._redis = redis
        self._keys = keys
        self._pod = pod
        self._records: dict[TaskJournal, _Record] = {}
        self._outage = Outage(log, "keep the workers' tasks on record")

    async def record(self, journals: Sequence[TaskJournal], *, seconds_left: float | None) -> None:
        """Have Redis hold just these journals' tasks. `seconds_left` is until a drain's deadline."""
        deadline = None if seconds_left is None else time.monotonic() + seconds_left
        try:
            for journal in self._records.keys() - set(journals):
                await self._records[journal].store.delete()
                del self._records[journal]
            for journal in journals:
                await self._record(journal, deadline)
        except FAILURES as error:
            self._outage.note(error)
        else:
            self._outage.end()

    async def _record(self, journal: TaskJournal, deadline: float | None) -> None:
        # The next look may come while we wait for Redis.
        is_dead, tasks = not journal.alive, journal.tasks()
        if journal not in self._records:
            store = InFlight(self._redis, self._keys, f"{self._pod.id}/{journal.id}")
            await store.delete()  # What an earlier run of this sidecar left is out of date.
            self._records[journal] = _Record(store)
        record = self._records[journal]
        if tasks:
            await self._write_changes(record, journal, tasks)
            now = await HeartbeatStore(self._redis, self._keys).now()
            ends_at = None if deadline is None else now + deadline - time.monotonic()
            header = InFlightHeader(1, self._pod, journal.node, journal.pid, is_dead, ends_at, now)
            stored = await record.store.write_header(header)
            record.is_in_step = stored == len(tasks)
            if stored < len(tasks):
                # Redis has lost some, or the aggregator has already dealt with them, which it does only once.
                record.confirmed = {}
        elif record.sent:
            record.confirmed, record.is_in_step = {}, False
            await record.store.delete()
        if is_dead and (record.is_in_step or not tasks):
            if tasks:
                log.warning("%s died with %d tasks, now on record", journal.node, len(tasks))
            del self._records[journal]
            journal.remove()

    async def _write_changes(
        self, record: _Record, journal: TaskJournal, tasks: Mapping[str, InFlightTask]
    ) -> None:
        ended = (
            record.confirmed.keys() if record.is_in_step and journal.alive else record.sent
        ) - tasks.keys()
        changed = {name: task for name, task in tasks.items() if task != record.confirmed.get(name)}
        record.confirmed = {name: task for name, task in tasks.items() if name not in changed}
        record.sent.update(changed)
        record.is_in_step = False
        await record.store.remove(ended)
        for name, task in changed.items():
            if task.has_message:
                await record.store.add_message(name, journal.message_of(name))
        await record.store.add(changed.items())
        record.confirmed = dict(tasks)
