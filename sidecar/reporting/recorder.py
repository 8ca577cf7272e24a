"""Keeps the workers' tasks on record in Redis, where they outlive the pod.

A write that fails may have taken effect all the same, or may yet, and a Redis that restarts may go back in
time. So each write also asks what Redis had, and a record that is not as it was left is written afresh.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from redis.asyncio.client import Pipeline

from heartbeat.in_flight import HEADER, RECORD_AFTER_SECONDS, InFlightHeader, InFlightTask
from heartbeat.in_flight_store import InFlight
from heartbeat.keys import Keys
from heartbeat.models import PodIdentity
from heartbeat.outages import Outage
from sidecar.tap.headroom_tap import clock
from sidecar.workers.kind import TaskJournal

log = logging.getLogger(__name__)

_TASKS_AT_ONCE, _BYTES_AT_ONCE = 2000, 2**20
"""The most of one worker's record to write in one round trip, which must end within Redis's timeout."""

Confirm = Callable[[Sequence[Any]], None]
"""A callback that takes the replies to the whole pipeline, and notes what Redis has stored."""


class Watched(NamedTuple):
    """A journal to keep on record."""

    journal: TaskJournal
    seconds_left: float | None
    """The time until the drain's deadline, or None if its worker is not being drained."""


@dataclass(slots=True)
class _Record:
    store: InFlight
    confirmed: dict[str, InFlightTask] = field(default_factory=dict)
    """The tasks that Redis has acknowledged."""
    doubtful: set[str] = field(default_factory=set)
    """The names of the tasks in writes that Redis has not acknowledged."""
    header: InFlightHeader | None = None
    """The last header that Redis acknowledged."""
    is_spoiled: bool = False
    """Redis has just been found to have something else, as from an earlier run of this sidecar."""
    is_known_empty: bool = False
    was_used: bool = False


class Recorder:
    """Copies journals to Redis. They stay on the volume through a failure, until the next try."""

    def __init__(self, keys: Keys, pod: PodIdentity, pool: str, *, keeps_messages: bool) -> None:
        self._keys = keys
        self._pod, self._pool = pod, pool
        self._keeps_messages = keeps_messages
        self._records: dict[TaskJournal, _Record] = {}
        self.outage = Outage(log, "keep the workers' tasks on record")
        self.is_behind = False
        """Whether the last write went well, and another should follow at once."""

    def write(self, pipeline: Pipeline, watched: Sequence[Watched], now: float) -> Confirm:
        """Add the commands that make Redis hold just these journals' tasks. `now` is by Redis's clock."""
        steps, self.is_behind = [], False
        for journal in self._records.keys() - {each.journal for each in watched}:
            steps.append(self._erase(pipeline, journal, is_last=True))
        # A task that has passed to a dead journal stays in its old record until the new one is written.
        # A full Redis would take the removal, and refuse the rest.
        moving = {
            task.task_id
            for each in watched
            if not each.journal.alive
            for task in each.journal.tasks().values()
        }
        for each in watched:
            journal = each.journal
            store = InFlight(self._keys, f"{self._pod.id}/{journal.id}")
            record = self._records.setdefault(journal, _Record(store))
            staying = record.confirmed.items() if moving and journal.alive and not record.is_spoiled else ()
            if tasks := {
                **{name: task for name, task in staying if task.task_id in moving},
                **self._tasks_of(each),
            }:
                steps.append(self._update(pipeline, each, tasks, now))
            elif record.was_used or not (record.is_known_empty and journal.alive):
                steps.append(self._erase(pipeline, journal, is_last=not journal.alive))
        return partial(self._confirm, steps)

    def _confirm(self, steps: Sequence[Confirm], replies: Sequence[Any]) -> None:
        if refusal := next((each for each in replies if isinstance(each, Exception)), None):
            self.outage.note(refusal)
            return
        self.outage.end()
        for step in steps:
            step(replies)

    def _tasks_of(self, watched: Watched) -> Mapping[str, InFlightTask]:
        """All the tasks of a dead or draining worker, and of any other only those that are not short."""
        is_in_service = watched.journal.alive and watched.seconds_left is None
        tasks = watched.journal.tasks(
            older_than=clock.now() - RECORD_AFTER_SECONDS if is_in_service else None
        )
        if self._keeps_messages:
            return tasks
        return {name: replace(task, has_message=False) for name, task in tasks.items()}

    def _erase(self, pipeline: Pipeline, journal: TaskJournal, *, is_last: bool) -> Confirm:
        record, was_dead = self._records[journal], not journal.alive
        record.store.delete(pipeline)
        record.doubtful.update(record.confirmed)
        record.confirmed, record.header, record.is_spoiled = {}, None, False

        def confirm(_: Sequence[Any]) -> None:
            record.doubtful, record.is_known_empty = set(), True
            if is_last:
                self._forget(journal, is_done=was_dead)

        return confirm

    def _update(
        self, pipeline: Pipeline, watched: Watched, tasks: Mapping[str, InFlightTask], now: float
    ) -> Confirm:
        journal, record = watched.journal, self._records[watched.journal]
        if record.is_spoiled:
            record.store.delete(pipeline)
            record.confirmed, record.header, record.is_spoiled = {}, None, False
        ended = (record.confirmed.keys() | record.doubtful) - tasks.keys()
        changed = {name: task for name, task in tasks.items() if task != record.confirmed.get(name)}
        sent, messages = _first_of(changed, journal)
        record.confirmed = {name: task for name, task in tasks.items() if name not in changed}
        record.doubtful.update(ended, changed)
        record.was_used = True
        # The aggregator acts on a death at once, so that is told only of a record that is known to be whole.
        is_dead = not (journal.alive or ended or changed)
        deadline = None if watched.seconds_left is None else now + watched.seconds_left
        about = self._pod, journal.node, journal.pid
        header = InFlightHeader(
            1,
            *about,
            is_dead,
            deadline,
            now,
            self._pool,
            journal.cause,
            self._keeps_messages,
            *journal.broker,
        )
        record.store.remove(pipeline, ended)
        record.store.add(pipeline, sent, messages)
        place, before, is_ending = len(pipeline), record.header, not journal.alive
        record.store.inspect(pipeline, before or header)
        record.store.write_header(pipeline, header, before)

        def confirm(replies: Sequence[Any]) -> None:
            count, found = replies[place : place + 2]
            record.confirmed |= sent
            record.doubtful, record.header = changed.keys() - sent.keys(), header
            is_whole = not record.doubtful
            is_as_left = found == (before and HEADER.dump_json(before))
            record.is_spoiled = not is_as_left or (is_whole and count != len(tasks))
            if is_dead and not record.is_spoiled:
                log.warning("%s died with %d tasks, now on record", journal.node, len(tasks))
                self._forget(journal, is_done=True)
            else:
                has_moved = bool(before and before.is_in_service != header.is_in_service)
                self.is_behind |= record.is_spoiled or is_ending or has_moved or not is_whole

        return confirm

    def _forget(self, journal: TaskJournal, *, is_done: bool) -> None:
        del self._records[journal]
        if is_done:
            journal.remove()


def _first_of(
    changed: Mapping[str, InFlightTask], journal: TaskJournal
) -> tuple[dict[str, InFlightTask], dict[str, bytes]]:
    """As many of these tasks as one round trip should carry, with their messages. Running ones go first."""
    tasks, messages, size = {}, {}, 0
    for name, task in islice(
        sorted(changed.items(), key=lambda item: not item[1].is_running), _TASKS_AT_ONCE
    ):
        if not task.has_message:
            tasks[name] = task
        elif (message := journal.message_of(name)) is not None:
            tasks[name], messages[name] = task, message
            if (size := size + len(message)) >= _BYTES_AT_ONCE:
                break
    return tasks, messages
