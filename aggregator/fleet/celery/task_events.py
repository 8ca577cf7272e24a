"""The one reader of Celery's task events, which tell of untapped workers' tasks when those run with -E."""

import asyncio
import json
import logging
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from typing import Annotated

from msgspec.structs import replace
from pydantic import Field, TypeAdapter

from aggregator.brokers.kombu_format import PARSING_ERRORS
from aggregator.brokers.protocols import EventStream
from aggregator.brokers.samples import QueueSample
from aggregator.fleet.activity import Rows
from aggregator.fleet.roster import Roster
from aggregator.model.account import Success
from aggregator.model.errors import LimitError
from aggregator.model.fleet import Fleet
from aggregator.model.worker import RunningTask, Worker
from aggregator.runtime.replica import Replica
from heartbeat.activity import OTHER, Row, task_key
from heartbeat.histogram import bucket_of
from heartbeat.models import State
from heartbeat.outages import Outage
from heartbeat.readings import Count, Name

log = logging.getLogger(__name__)

MAX_EVENTS_PER_SECOND = 1000
"""Each event costs the aggregator about 30 µs, where a tap's figures cost nothing for each task."""
_RATE_SECONDS = 10.0
"""The rate is taken over this long, so that a burst of tasks does not pass the limit."""
_PAUSE_SECONDS = 300.0
"""How long to stop listening once the limit has been passed."""
_FINDING_SECONDS = 5.0
"""A new worker's events wait this long for it to be found: two heartbeats, and a sample."""
_MAX_TASKS = 50_000
"""Tasks to follow at once. The end of some is never heard, so the oldest are forgotten."""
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
    timestamp: Annotated[float, Field(ge=0, le=1e11)]
    name: Name = ""
    retries: Count | None = None
    eta: datetime | None = None
    runtime: Annotated[float, Field(ge=0, le=1e9)] | None = None


_EVENT = TypeAdapter(_Event)


@dataclass(slots=True)
class _Task:
    """A task that a worker has received. Its times are on that worker's clock."""

    name: str
    key: str
    due_at: float
    retries: int
    is_early: bool = False
    """It is a retry, and was received before the end of the run that sent it was told."""
    started_at: float | None = None


class TaskEvents:
    """Listens unless every worker has a tap, and turns the events into activity like a tap's."""

    def __init__(self, replica: Replica, events: EventStream, roster: Roster) -> None:
        self.outage = Outage(log, "follow Celery's task events")
        self._clock, self._malformed = replica.clock, replica.store.malformed
        self._events, self._roster = events, roster
        self._is_wanted = False
        self._counted = 0.0, 0
        """Since when, and how many events."""
        self._heard: list[tuple[_Event, float]] = []
        self._tasks: OrderedDict[tuple[str, str], _Task] = OrderedDict()
        self._running: dict[str, dict[str, RunningTask]] = {}
        """By node name and task id. It has every worker that has sent an event."""
        self._queue_of_name: dict[str, str] = {}

    async def listen(self) -> None:
        """Listen for as long as that is wanted, and within the limit."""
        try:
            if self._is_wanted:
                await self._events.listen(on_start=self.outage.end, on_event=self._hear)
        except LimitError as error:
            if self._is_wanted:
                self.outage.note(error)
                self._forget_tasks()
                await asyncio.sleep(_PAUSE_SECONDS)
        finally:
            self._forget_tasks()

    def running_on(self, node: str) -> list[RunningTask] | None:
        """A worker's running tasks, oldest first. None if it has sent no event."""
        return list(self._running[node].values()) if node in self._running else None

    def forget(self, nodes: Iterable[str], now: float) -> None:
        """Forget the workers that have gone, and count the slot time of the tasks that went with them."""
        for node in nodes:
            self._cut_off(node, list(self._running.get(node, ())), now)
            self._running.pop(node, None)

    def pass_on(self, fleet: Fleet, samples: Mapping[str, QueueSample], now: float) -> None:
        """Add the events since the last call to the roster's activity."""
        groups = [
            each
            for each in fleet.groups
            if not each.setup.is_exact and each.setup.state is not State.STARTING
        ]
        heard, self._heard = self._heard, []
        self._is_wanted = bool(groups) or not any(each.setup.is_exact for each in fleet.groups)
        if not (heard or self._tasks):
            return
        # An event names no queue. Of a worker's several, it is the last that was seen with that task's name.
        known = self._queue_of_name | {
            name: queue for queue, each in samples.items() for name in chain(each.queued_names, each.held)
        }
        self._queue_of_name = dict(list(known.items())[-_MAX_TASKS:])
        untapped = (
            {worker.node_pid[0]: worker for group in groups for worker in group.workers} if heard else {}
        )
        for event, at in heard:
            if worker := untapped.get(event.hostname):
                self._running.setdefault(event.hostname, {})
                self._roster.touch([worker.pod_id])
            elif abs(now - at) < _FINDING_SECONDS:
                self._heard.append((event, at))
                continue
            self._follow(event, worker, at, now)
        with_news = {event.hostname for event, _ in heard}  # Their lists of tasks are out of date.
        for worker in chain.from_iterable(
            each.workers for each in groups if each.setup.state is State.DRAINING
        ):
            if worker.node_pid[0] not in with_news:
                self._end_untold(worker, now)

    def _end_untold(self, worker: Worker, now: float) -> None:
        """End the tasks that a draining worker no longer runs. Celery sends no events as it shuts down."""
        running = self._running.get(node := worker.node_pid[0], {})
        if not (ended := running.keys() - {each.id for each in worker.tasks}):
            return
        # Only their number is known, so tasks of different names cannot be told apart from here on.
        if len(ended) < len(running) and len({each.name for each in running.values()}) > 1:
            running |= {key: replace(task, name=OTHER) for key, task in running.items()}
        self._cut_off(node, ended, now)

    def _cut_off(self, node: str, task_ids: Iterable[str], now: float) -> None:
        """Stop following these running tasks, and count the slot time that they have taken."""
        for task_id in task_ids:
            task = self._running[node].pop(task_id)
            self._tasks.pop((node, task_id), None)
            self._roster.activity.add_cut_off([(task, now - task.started_at)], now)

    def _hear(self, body: bytes) -> None:
        now, found = self._clock.now(), list(self._events_in(body))
        since, count = self._counted if 0 <= now - self._counted[0] < _RATE_SECONDS else (now, 0)
        self._counted = since, count + len(found)
        if count > MAX_EVENTS_PER_SECOND * _RATE_SECONDS or not self._is_wanted:
            raise LimitError(
                f"more than {MAX_EVENTS_PER_SECOND} come each second: add the tap for figures by task name"
            )
        if len(self._heard) < _MAX_TASKS:
            self._heard += [(each, now) for each in found]

    def _events_in(self, body: bytes) -> Iterator[_Event]:
        """The task events in one message, which may be a list of them. Malformed ones are counted."""
        try:
            parsed = json.loads(body)
        except PARSING_ERRORS:
            parsed = None
        for each in parsed if isinstance(parsed, list) else [parsed]:
            try:
                if str(each["type"]).startswith("task-"):
                    yield _EVENT.validate_python(each)
            except PARSING_ERRORS:
                self._malformed.note("event", "on Celery's task channel")

    def _follow(self, event: _Event, worker: Worker | None, at: float, now: float) -> None:
        where = event.hostname, event.uuid
        task = self._tasks.get(where)
        if event.type == "task-received":
            eta = event.eta.replace(tzinfo=event.eta.tzinfo or UTC).timestamp() if event.eta else 0
            key = "" if eta > event.timestamp else task_key(event.uuid, event.retries or 0)
            is_early = self._end(event, "retried", worker, at)
            self._tasks[where] = _Task(
                event.name, key, max(eta, event.timestamp), event.retries or 0, is_early
            )
            if len(self._tasks) > _MAX_TASKS:
                (node, task_id), _ = self._tasks.popitem(last=False)
                self._running.get(node, {}).pop(task_id, None)
        elif event.type == "task-started" and task:
            task.started_at = event.timestamp
            if worker:
                queue = self._queue_of(task.name, worker)
                start = (0, max(0, event.timestamp - task.due_at), task.key, False)
                self._running[event.hostname][event.uuid] = RunningTask(at, queue, task.name, event.uuid)
                self._roster.activity.done.rows.append(
                    Rows([(queue or _first_queue(worker), task.name, 1, [start], {}, 0, {})], at, now)
                )
        elif event.type == "task-retried" and task and task.is_early:
            task.is_early = False
        elif event.type in _OUTCOMES:
            self._end(event, _OUTCOMES[event.type], worker, at)

    def _end(self, event: _Event, outcome: str, worker: Worker | None, at: float) -> bool:
        """End a task's run. Returns whether it was known to be running."""
        task = self._tasks.get((event.hostname, event.uuid))
        activity = self._roster.activity
        name, retries, seconds = (task.name, task.retries, event.runtime) if task else ("", 0, event.runtime)
        if task and task.started_at:
            del self._tasks[event.hostname, event.uuid]
            self._running.get(event.hostname, {}).pop(event.uuid, None)
            seconds = min(max(0, event.timestamp - task.started_at), 1e9) if seconds is None else seconds
            if worker:
                row: Row = (
                    self._queue_of(name, worker) or _first_queue(worker),
                    name,
                    0,
                    [],
                    {outcome: 1},
                    seconds,
                    {bucket_of(seconds): 1},
                )
                activity.done.rows.append(Rows([row], at, at))
        if worker and outcome == "succeeded" and seconds is not None:
            activity.succeed(
                Success(event.uuid, retries, name, "", seconds, None, at, worker, event.timestamp)
            )
        return bool(task and task.started_at)

    def _queue_of(self, name: str, worker: Worker) -> str:
        """A task's queue, or "" if it is not known. Its slot is then shared among its worker's queues."""
        queues, last = worker.setup.queues, self._queue_of_name.get(name, "")
        return min(queues) if len(queues) == 1 else last if last in queues else ""

    def _forget_tasks(self) -> None:
        """Forget the tasks that are followed, since their ends may go unheard."""
        self._tasks.clear()
        for tasks in self._running.values():
            tasks.clear()


def _first_queue(worker: Worker) -> str:
    """Where a name's figures are kept while its queue is not known."""
    return min(worker.setup.queues, default="")
