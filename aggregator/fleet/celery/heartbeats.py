"""What Celery's own heartbeats say about each worker."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta, convert
from msgspec.structs import replace
from pydantic import Field, TypeAdapter, ValidationError

from aggregator.fleet.celery.queue_map import Entry, mapped_reading
from aggregator.model.trigger import MAX_QUEUES
from aggregator.model.worker import OwnHeartbeat
from aggregator.runtime.malformed import MalformedInput
from heartbeat.models import STALE_SECONDS
from heartbeat.readings import Count, Name, Reading, Record, Source, Total, merge, reading_from
from heartbeat.settings import Names

MAX_WORKERS_HEARD = 50_000
"""Bounds memory, at several times the fleet that one aggregator can serve."""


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


class Event(Record, frozen=True):
    """The fields that we use of a worker-online, worker-heartbeat or worker-offline event."""

    type: Literal["worker-online", "worker-heartbeat", "worker-offline"]
    hostname: Name
    active: Count
    pid: int = 0
    processed: Total = 0
    freq: Annotated[float, Meta(gt=0, le=3600)] = 2.0
    sw_ver: Name | None = None
    x_worker_info: object = None

    def declared(self, before: Reading | None) -> Reading | None:
        """What the worker has declared by now. That is the user's to fill, and should not spoil the rest."""
        with suppress(ValidationError):
            return _WORKER_INFO.validate_python(self.x_worker_info).over(before)
        return before


_WORKER_INFO = TypeAdapter(_WorkerInfo)


def event_of(body: object, malformed: MalformedInput) -> Event | None:
    """Parse an event's body. None for a task's event, and for a malformed one, which is counted."""
    try:
        return convert(body, Event, strict=False)
    except ValueError:
        # Without fanout_patterns, task events share the channel.
        if not (
            isinstance(body, list) or (isinstance(body, dict) and str(body.get("type")).startswith("task-"))
        ):
            malformed.note("event", "on Celery's heartbeat channel")
        return None


class CeleryHeartbeats:
    """The latest heartbeat of each Celery worker."""

    def __init__(
        self, malformed: MalformedInput, queue_map: Sequence[Entry] = (), stale_seconds: float = STALE_SECONDS
    ) -> None:
        self._malformed = malformed
        self._queue_map = queue_map
        self._stale_seconds = stale_seconds
        self._latest: dict[tuple[str, int], OwnHeartbeat] = {}
        self._starts: dict[str, OwnHeartbeat] = {}
        """By node name: the first heartbeat of a worker that has started since `all` was last called."""

    def all(self) -> list[OwnHeartbeat]:
        """Each worker's latest heartbeat."""
        starts, self._starts = self._starts, {}
        if starts:
            # A predecessor may have been killed. A namesake that is alive will be heard again.
            self._latest = {
                key: each
                for key, each in self._latest.items()
                if not (new := starts.get(each.node)) or each.pid == new.pid or each.heard_at > new.heard_at
            }
        return list(self._latest.values())

    def keep_only(self, heartbeats: Iterable[OwnHeartbeat]) -> None:
        """Remember these, and forget every other worker."""
        self._latest = {(each.node, each.pid): each for each in heartbeats}

    def hear(self, event: Event, now: float) -> None:
        """Take in one event."""
        node, is_periodic = event.hostname, event.type == "worker-heartbeat"
        if (
            not (last := self._latest.get(key := (node, event.pid)))
            and len(self._latest) >= MAX_WORKERS_HEARD
        ):
            self._malformed.note("event", f"more than {MAX_WORKERS_HEARD} workers are heard")
            return
        # A worker also comes online after reconnecting, with its count of tasks intact.
        if (is_start := event.type == "worker-online" and event.processed == 0) or not last:
            started_at, mapped = now if is_start else None, mapped_reading(self._queue_map, node)
            last = OwnHeartbeat(
                node, event.pid, now, started_at, now, started=event.processed, declared=mapped
            )
        if is_start:
            self._starts[node] = last
        self._latest[key] = OwnHeartbeat(
            node,
            event.pid,
            last.first_heard_at,
            last.started_at,
            heard_at=now,
            period=event.freq,
            running=event.active,
            started=event.processed,
            took_at=now if event.processed > last.started else last.took_at,
            version=event.sw_ver,
            is_periodic=is_periodic or last.is_periodic,
            # A gevent worker's heartbeats go on after its goodbye.
            has_left=last.has_left if is_periodic else event.type == "worker-offline",
            pod_id=last.pod_id,
            pool=last.pool,
            declared=event.declared(last.declared) if event.x_worker_info else last.declared,
            stale_seconds=self._stale_seconds,
        )
