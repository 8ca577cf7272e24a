"""The tasks of untapped workers, from the events that they send when they run with -E."""

import asyncio
import logging
from collections import Counter, OrderedDict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from aggregator.brokers.protocols import EventStream
from aggregator.brokers.samples import QueueSample
from aggregator.fleet.kind import HeardTasks
from aggregator.model.account import Success
from aggregator.model.errors import LimitError
from aggregator.model.worker import Worker
from aggregator.runtime.replica import Replica
from heartbeat.activity import Row, task_key
from heartbeat.histogram import bucket_of
from heartbeat.models import State
from heartbeat.outages import Outage
from heartbeat.readings import Count, Name, Seconds

log = logging.getLogger(__name__)

MAX_EVENTS_PER_SECOND = 1000
"""Each event costs the aggregator about 30 µs, where a tap's figures cost nothing for each task."""
_RATE_SECONDS = 10.0
"""The rate is taken over this long, so that a burst of tasks does not pass the limit."""
_PAUSE_SECONDS = 300.0
"""How long to stop listening once the limit has been passed."""
_MAX_TASKS = 50_000
"""Tasks to follow at once. The end of some is never heard, so the oldest are forgotten."""
_SUCCESSES_KEPT = 2 * MAX_EVENTS_PER_SECOND
"""Enough for several seconds at the most events, of which each task has three."""
_OUTCOMES = {
    "task-succeeded": "succeeded",
    "task-failed": "failed",
    "task-retried": "retried",
    "task-revoked": "failed",
}


@dataclass(frozen=True, slots=True)
class _Event:
    """The fields that we use of a task's event, which leave out its arguments and result."""

    type: str
    uuid: Name
    hostname: Name
    timestamp: Seconds
    name: Name = ""
    retries: Count | None = None
    eta: datetime | None = None
    runtime: Annotated[float, Field(ge=0, le=1e9)] | None = None


_EVENT = TypeAdapter(_Event)


@dataclass(slots=True)
class _Task:
    """Its times are on its worker's clock, and only ever compared with each other."""

    name: str
    key: str
    due_at: float
    retries: int
    is_early: bool = False
    """It is a retry, and was received before the end of the run that sent it was told."""
    started_at: float | None = None
    start_heard_at: float = 0
    """On our own clock."""


class TaskEvents:
    """Listens while some worker has no tap, and turns the events into rows like a tap's."""

    def __init__(self, replica: Replica, events: EventStream) -> None:
        self.outage = Outage(log, "follow Celery's task events")
        self._replica = replica
        self._events = events
        self._is_wanted = False
        self._counted = 0.0, 0
        """Since when, and how many events."""
        self._tasks: OrderedDict[tuple[str, str], _Task] = OrderedDict()
        self._starts: list[tuple[str, _Task, float]] = []
        self._ends: list[tuple[str, _Task, str, float]] = []
        self._queue_of_name: dict[str, str] = {}
        self._successes: deque[Success] = deque(maxlen=_SUCCESSES_KEPT)

    async def listen(self) -> None:
        """Listen for as long as that is wanted, and within the limit."""
        try:
            if self._is_wanted:
                await self._events.listen(on_start=self.outage.end, on_event=self._hear)
        except LimitError as error:
            if self._is_wanted:
                self.outage.note(error)
                await asyncio.sleep(_PAUSE_SECONDS)
        finally:
            self._tasks.clear()

    def take(self, workers: Sequence[Worker], samples: Mapping[str, QueueSample], now: float) -> HeardTasks:
        """What untapped workers have told since the last call."""
        up = (each for each in workers if each.state is not State.STARTING)
        untapped = {each.name: each.queues for each in up if each.tallies is None}
        self._is_wanted = bool(untapped)
        starts, ends, self._starts, self._ends = self._starts, self._ends, [], []
        successes = [each for each in self._successes if each.node in untapped]
        if not (self._tasks or ends):
            return HeardTasks(successes=successes)
        # An event names no queue. Of a worker's several, it is the one that last held a task of that name.
        known = self._queue_of_name | {name: queue for queue, each in samples.items() for name in each.held}
        self._queue_of_name = dict(list(known.items())[-_MAX_TASKS:])

        def place(node: str, task: _Task) -> tuple[str, str]:
            queues = untapped.get(node) or {""}
            return known[task.name] if known.get(task.name) in queues else min(queues), task.name

        rows: list[Row] = []
        for node, task, at in starts:
            start = now - at, max(0, (task.started_at or 0) - task.due_at), task.key, False
            rows.append((*place(node, task), 1, [start], {}, 0, {}))
        for node, task, outcome, seconds in ends:
            rows.append((*place(node, task), 0, [], {outcome: 1}, seconds, {bucket_of(seconds): 1}))
        started = ((node, task) for (node, _), task in self._tasks.items() if task.started_at)
        running = sorted(
            (now - task.start_heard_at, place(node, task)) for node, task in started if node in untapped
        )
        oldest = {names: seconds for seconds, names in running}
        return HeardTasks(rows, Counter(names for _, names in running), oldest, successes)

    def _hear(self, body: object) -> None:
        events, now = body if isinstance(body, list) else [body], self._replica.clock.now()
        since, count = self._counted if 0 <= now - self._counted[0] < _RATE_SECONDS else (now, 0)
        self._counted = since, count + len(events)
        if count > MAX_EVENTS_PER_SECOND * _RATE_SECONDS or not self._is_wanted:
            raise LimitError(
                f"more than {MAX_EVENTS_PER_SECOND} come each second: add the tap for figures by task name"
            )
        for each in events:
            if isinstance(each, dict) and str(each.get("type")).startswith("task-"):
                try:
                    self._note(_EVENT.validate_python(each), now)
                except ValidationError:
                    self._replica.store.malformed.note("event", "on Celery's task channel")

    def _note(self, event: _Event, now: float) -> None:
        node, where = event.hostname, (event.hostname, event.uuid)
        if event.type == "task-received":
            eta = event.eta.replace(tzinfo=event.eta.tzinfo or UTC).timestamp() if event.eta else 0
            key = "" if eta > event.timestamp else task_key(event.uuid, event.retries or 0)
            is_early = self._end(where, "retried", event)
            self._tasks[where] = _Task(
                event.name, key, max(eta, event.timestamp), event.retries or 0, is_early
            )
            if len(self._tasks) > _MAX_TASKS:
                self._tasks.popitem(last=False)
        elif event.type == "task-started" and (task := self._tasks.get(where)):
            task.started_at, task.start_heard_at = event.timestamp, now
            self._starts.append((node, task, now))
        elif event.type == "task-retried" and (task := self._tasks.get(where)) and task.is_early:
            task.is_early = False
        elif event.type in _OUTCOMES:
            self._end(where, _OUTCOMES[event.type], event)

    def _end(self, where: tuple[str, str], outcome: str, event: _Event) -> bool:
        """End a task's run. Returns whether it was running."""
        if not ((task := self._tasks.get(where)) and task.started_at):
            return False
        del self._tasks[where]
        seconds = max(0, event.timestamp - task.started_at) if event.runtime is None else event.runtime
        self._ends.append((where[0], task, outcome, seconds))
        if outcome == "succeeded":
            self._successes.append(Success(event.uuid, task.retries, task.name, where[0], event.timestamp))
        return True
