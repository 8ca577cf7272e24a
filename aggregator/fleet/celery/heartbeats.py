"""Celery's own heartbeats, as the roster has them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from sys import intern
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw
from msgspec.structs import replace
from pydantic import Field, TypeAdapter, ValidationError

from aggregator.fleet.celery.queue_map import QueueMapEntry, mapped_reading
from aggregator.fleet.reports import CACHED_VALUES
from aggregator.fleet.roster import Roster
from aggregator.model.trigger import MAX_QUEUES
from aggregator.model.worker import MAX_WORKERS_HEARD, PLACING_SECONDS, SILENT_PERIODS, OwnHeartbeat
from aggregator.runtime.malformed import MalformedInput
from heartbeat.models import STALE_SECONDS
from heartbeat.readings import Count, Name, Reading, Record, Source, Total, merge, reading_from
from heartbeat.settings import Names

_LATE_PERIODS = 1.1
"""A heartbeat that has not come in this many periods has been missed."""


@dataclass(frozen=True, slots=True)
class _WorkerInfo:
    """What keda-celery-scaler's hook adds to a heartbeat. It gives no concurrency where Celery chose that."""

    queues: Annotated[Names, Field(max_length=MAX_QUEUES)] | None = None
    concurrency: Count | None = None

    def over(self, before: Reading | None) -> Reading | None:
        """These values as a reading, with any gap filled from what was declared before."""
        if not self.queues:
            return before
        said = reading_from(Source.CELERY, queues=self.queues, concurrency=self.concurrency or None)
        if before and not self.concurrency:
            return replace(said, concurrency=before.concurrency)
        return merge(said, reading_from(Source.ASSUMED, concurrency=1))


class _Event(Record, frozen=True):
    """The fields that we use of a worker-online, worker-heartbeat or worker-offline event."""

    type: Literal["worker-online", "worker-heartbeat", "worker-offline"]
    hostname: Name
    active: Count
    pid: int = 0
    processed: Total = 0
    freq: Annotated[float, Meta(gt=0, le=3600)] = 2.0
    sw_ver: Name | None = None
    x_worker_info: Raw = Raw()


_EVENT = msgspec.json.Decoder(_Event, strict=False)
_WORKER_INFO = TypeAdapter(_WorkerInfo)


@lru_cache(CACHED_VALUES)
def _declared(text: bytes, before: Reading | None) -> Reading | None:
    """What a worker has declared by now. That is the user's to fill, and should not spoil the rest."""
    with suppress(ValidationError):
        return _WORKER_INFO.validate_json(text).over(before)
    return before


class CeleryHeartbeats:
    """Turns each of Celery's worker events into that worker's latest heartbeat."""

    def __init__(
        self,
        roster: Roster,
        malformed: MalformedInput,
        queue_map: Sequence[QueueMapEntry] = (),
        stale_seconds: float = STALE_SECONDS,
    ) -> None:
        self._roster, self._malformed = roster, malformed
        self._queue_map, self._stale_seconds = queue_map, stale_seconds
        self._starts: dict[str, OwnHeartbeat] = {}
        """By node name: the first heartbeat of each worker that has started since `forget_replaced`."""

    def hear(self, body: bytes, now: float) -> None:
        """Take in one event's JSON. A malformed one is counted."""
        try:
            event = _EVENT.decode(body)
        except (ValueError, RecursionError):
            if b'"task-' not in body:  # Without fanout_patterns, task events share the channel.
                self._malformed.note("event", "on Celery's heartbeat channel")
            return
        own = self._roster.own
        node = event.hostname
        is_periodic = event.type == "worker-heartbeat"
        if not (last := own.latest.get((node, event.pid))) and len(own.latest) >= MAX_WORKERS_HEARD:
            self._malformed.note("event", f"more than {MAX_WORKERS_HEARD} workers are heard")
            return
        # A worker also comes online after reconnecting, with its count of tasks intact.
        is_start = event.type == "worker-online" and event.processed == 0
        # A restarted container has the same name and pid. So may a namesake, but that has missed no beat.
        if is_start and last and now - last.heard_at > last.period * _LATE_PERIODS:
            self._roster.depart((node, event.pid))
        if is_start or not last:
            last = self._first_heartbeat(event, now, started_at=now if is_start else None)
        if is_start:
            self._starts[node] = last
        is_alike, info = event.freq == last.period, event.x_worker_info
        if not is_alike:
            last = self._with_period(last, event.freq)
        heard = replace(
            last,
            heard_at=now,
            running=event.active,
            started=event.processed,
            counted=event.processed if last.is_spoken_for else last.counted,
            took_at=now if event.processed > last.started else last.took_at,
            is_periodic=is_periodic or last.is_periodic,
            # A gevent worker's heartbeats go on after its goodbye.
            has_left=last.has_left if is_periodic else event.type == "worker-offline",
            declared=_declared(bytes(info), last.declared) if info else last.declared,
        )
        is_settled = last.is_spoken_for or last.heard_at - last.first_heard_at > PLACING_SECONDS
        is_alike = is_alike and heard.declared == last.declared and not heard.has_left
        self._roster.hear(heard, now, is_routine=is_periodic and last.is_periodic and is_settled and is_alike)

    def _first_heartbeat(self, event: _Event, now: float, *, started_at: float | None) -> OwnHeartbeat:
        version = event.sw_ver and intern(event.sw_ver)
        first = OwnHeartbeat(event.hostname, event.pid, now, started_at, now, version=version)
        declared = mapped_reading(self._queue_map, event.hostname)
        first = replace(first, started=event.processed, counted=event.processed, declared=declared)
        return self._with_period(first, event.freq)

    def _with_period(self, heard: OwnHeartbeat, period: float) -> OwnHeartbeat:
        return replace(heard, period=period, stale_seconds=max(self._stale_seconds, SILENT_PERIODS * period))

    def forget_replaced(self) -> None:
        """Forget the earlier workers that had a new worker's name. Any that lives is heard again."""
        starts, self._starts = self._starts, {}
        for key in [key for key in self._roster.own.latest if key[0] in starts] if starts else ():
            new = starts[key[0]]
            if key[1] != new.pid and self._roster.own.latest[key].heard_at <= new.heard_at:
                self._roster.depart(key)
