"""What Celery's own heartbeats say about each worker."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from aggregator.queue_map import Entry, mapped_reading
from aggregator.skips import Skips
from aggregator.triggers import MAX_QUEUES
from heartbeat.models import STALE_SECONDS
from heartbeat.readings import Count, Name, OrNone, Reading, Source, Total, merge, reading_from
from heartbeat.settings import Names

MAX_VOICES = 50_000


@dataclass(frozen=True, slots=True)
class _WorkerInfo:
    """What keda-celery-scaler's hook adds to a heartbeat. It gives no concurrency where Celery chose that."""

    queues: Annotated[Names, Field(max_length=MAX_QUEUES)] | None = None
    concurrency: Count | None = None

    def over(self, before: Reading | None) -> Reading | None:
        if not self.queues:
            return before
        said = reading_from(Source.CELERY, queues=self.queues, concurrency=self.concurrency or None)
        if before and not self.concurrency:
            return replace(said, concurrency=before.concurrency)
        return merge(said, reading_from(Source.ASSUMED, concurrency=1))


@dataclass(frozen=True, slots=True)
class Event:
    type: Literal["worker-online", "worker-heartbeat", "worker-offline"]
    hostname: Name
    active: Count
    pid: int = 0
    processed: Total = 0
    freq: Annotated[float, Field(gt=0, le=3600)] = 2.0
    sw_ver: Name | None = None
    x_worker_info: Annotated[_WorkerInfo | None, OrNone] = None


_EVENT = TypeAdapter(Event)


def event_of(body: object, skips: Skips) -> Event | None:
    # Without fanout_patterns, task events share the channel.
    if isinstance(body, list) or (isinstance(body, dict) and str(body.get("type")).startswith("task-")):
        return None
    try:
        return _EVENT.validate_python(body)
    except ValidationError:
        skips.note("event", "on Celery's heartbeat channel")
        return None


@dataclass(eq=False, slots=True)
class Voice:
    node: str
    pid: int
    first_heard_at: float
    started_at: float | None
    """Known only if we heard it come online."""
    processed: int
    """The tasks that it has started."""
    heard_at: float = 0.0
    period: float = 2.0
    active: int = 0
    version: str | None = None
    took_at: float | None = None
    beating: bool = False
    """It has sent a periodic heartbeat, so its event loop runs."""
    left: bool = False
    pod_id: str | None = None
    pool: str | None = None
    declared: Reading | None = None
    """Its queues and slots, by its heartbeat or the queue map."""
    stale_seconds: float = STALE_SECONDS

    def is_fresh(self, now: float) -> bool:
        return now - self.heard_at <= max(self.stale_seconds, 2.5 * self.period)


class Voices:
    def __init__(
        self, skips: Skips, *, queue_map: Sequence[Entry] = (), stale_seconds: float = STALE_SECONDS
    ) -> None:
        self._skips = skips
        self._queue_map = queue_map
        self._stale_seconds = stale_seconds
        self._by_node: dict[str, dict[int, Voice]] = {}

    def all(self) -> list[Voice]:
        return [voice for namesakes in self._by_node.values() for voice in namesakes.values()]

    def forget_all(self) -> None:
        """When we cannot listen, what was last heard would pass for the present."""
        for voice in self.all():
            voice.heard_at = -math.inf
        self._by_node = {}

    def forget(self, voice: Voice) -> None:
        namesakes = self._by_node.get(voice.node, {})
        if namesakes.get(voice.pid) is voice:
            del namesakes[voice.pid]
            if not namesakes:
                del self._by_node[voice.node]

    def hear(self, event: Event, now: float) -> None:
        if event.hostname not in self._by_node and len(self._by_node) >= MAX_VOICES:
            self._skips.note("event", f"more than {MAX_VOICES} workers are heard")
            return
        voice = self._voice_of(event, now)
        if event.processed > voice.processed:
            voice.took_at = now
        voice.heard_at, voice.period, voice.version = now, event.freq, event.sw_ver
        voice.active, voice.processed = event.active, event.processed
        if event.x_worker_info:
            voice.declared = event.x_worker_info.over(voice.declared)
        voice.beating |= event.type == "worker-heartbeat"
        # A gevent worker's heartbeats go on after its goodbye.
        if event.type != "worker-heartbeat":
            voice.left = event.type == "worker-offline"

    def _voice_of(self, event: Event, now: float) -> Voice:
        # A worker also comes online after reconnecting, with its count of tasks intact.
        is_start = event.type == "worker-online" and event.processed == 0
        if is_start:
            # Its predecessor may have been killed. A namesake that is alive will be heard again.
            self._by_node.pop(event.hostname, None)
        namesakes = self._by_node.setdefault(event.hostname, {})
        if event.pid not in namesakes:
            namesakes[event.pid] = Voice(
                event.hostname,
                event.pid,
                now,
                now if is_start else None,
                event.processed,
                declared=mapped_reading(self._queue_map, event.hostname),
                stale_seconds=self._stale_seconds,
            )
        return namesakes[event.pid]
