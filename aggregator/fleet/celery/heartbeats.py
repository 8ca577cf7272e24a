"""What Celery's own heartbeats say about each worker."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from aggregator.fleet.celery.queue_map import Entry, mapped_reading
from aggregator.model.trigger import MAX_QUEUES
from aggregator.model.worker import OwnHeartbeat
from aggregator.runtime.malformed import MalformedInput
from heartbeat.models import STALE_SECONDS
from heartbeat.readings import Count, Name, OrNone, Reading, Source, Total, merge, reading_from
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


@dataclass(frozen=True, slots=True)
class Event:
    """The fields that we use of a worker-online, worker-heartbeat or worker-offline event."""

    type: Literal["worker-online", "worker-heartbeat", "worker-offline"]
    hostname: Name
    active: Count
    pid: int = 0
    processed: Total = 0
    freq: Annotated[float, Field(gt=0, le=3600)] = 2.0
    sw_ver: Name | None = None
    x_worker_info: Annotated[_WorkerInfo | None, OrNone] = None


_EVENT = TypeAdapter(Event)


def event_of(body: object, malformed: MalformedInput) -> Event | None:
    """Parse an event's body. None for a task's event, and for a malformed one, which is counted."""
    # Without fanout_patterns, task events share the channel.
    if isinstance(body, list) or (isinstance(body, dict) and str(body.get("type")).startswith("task-")):
        return None
    try:
        return _EVENT.validate_python(body)
    except ValidationError:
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
        self._by_node: dict[str, dict[int, OwnHeartbeat]] = {}

    def all(self) -> list[OwnHeartbeat]:
        """Each worker's latest heartbeat."""
        return [each for namesakes in self._by_node.values() for each in namesakes.values()]

    def keep_only(self, heartbeats: Iterable[OwnHeartbeat]) -> None:
        """Remember these, and forget every other worker."""
        self._by_node = {}
        for each in heartbeats:
            self._by_node.setdefault(each.node, {})[each.pid] = each

    def hear(self, event: Event, now: float) -> None:
        """Take in one event."""
        node, is_periodic = event.hostname, event.type == "worker-heartbeat"
        if node not in self._by_node and len(self._by_node) >= MAX_WORKERS_HEARD:
            self._malformed.note("event", f"more than {MAX_WORKERS_HEARD} workers are heard")
            return
        # A worker also comes online after reconnecting, with its count of tasks intact.
        if is_start := event.type == "worker-online" and event.processed == 0:
            # Its predecessor may have been killed. A namesake that is alive will be heard again.
            self._by_node.pop(node, None)
        namesakes = self._by_node.setdefault(node, {})
        if not (last := namesakes.get(event.pid)):
            started_at, mapped = now if is_start else None, mapped_reading(self._queue_map, node)
            last = OwnHeartbeat(
                node, event.pid, now, started_at, now, started=event.processed, declared=mapped
            )
        namesakes[event.pid] = OwnHeartbeat(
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
            declared=event.x_worker_info.over(last.declared) if event.x_worker_info else last.declared,
            stale_seconds=self._stale_seconds,
        )
