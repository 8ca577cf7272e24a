"""Keeps what a worker holds to what it is about to start, so that other pods can take the rest.

Due tasks wait here until a slot is free, or nearly so, since Celery's pools cannot all give a task back.
"""

from __future__ import annotations

import os
import time
from _thread import RLock  # Not gevent's: nothing yields while it is held.
from collections import deque
from contextlib import suppress
from importlib import import_module
from typing import Any, Callable

from celery.worker import state

from .drain import BROKER, POLL_SECONDS, POOL, broker_errors, claim, hand_back
from .journal import Task

SOON_SECONDS = 0.25
"""A worker may fetch ahead as many tasks as it has got through in this long, counting only shorter ones."""
PATIENCE_SECONDS = 0.9
"""Due tasks are handed back at the first tick after one of them has had no slot for this long."""


class Fit:
    """Gives due tasks to the pool as slots come free, and tells the channel when to fetch."""

    def __init__(self, worker: Any, pool_type: str, is_draining: Callable[[], bool]) -> None:
        self._worker = worker
        self._is_draining = is_draining
        self._pool_type = pool_type
        self._submit = worker.consumer.on_task_request
        self._lock = RLock()
        self._waiting: deque[Any] = deque()
        self._submitted: set[Any] = set()
        self._quick_ends: deque[float] = deque()
        self._wake_reader, self._wake_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._spawn = import_module(pool_type).spawn if worker.pool.is_green else None
        self._returning: deque[Task] = deque()
        """Tasks that are the broker's, and that it has not been given yet."""
        self._buckets: list[Any] = []
        """Celery's token buckets, in which rate-limited tasks wait."""
        self._is_stopped = False
        self.slots = 1
        self.channel: Any = None
        worker.consumer.on_task_request = self._offer

    def attach(self, channel: Any) -> None:
        """Take the worker's new channel. What waited on the last one runs only where it would without us."""
        self._returning.clear()
        if self._pool_type == "prefork" or not channel.outlasts_connection:
            self._waiting.clear()
        for task in filter(None, map(_task_of, self._waiting)):
            task.is_movable = False
        self.channel = channel
        channel.limit_intake(self._advance)
        if self._worker.hub:
            self._worker.hub.add_reader(self._wake_reader, self._on_wake)
        self._wake()

    def finish(self, request: Any, seconds: float) -> None:
        """Give an ended task's slot to the next."""
        with self._lock:
            self._submitted.discard(request)
            if seconds < SOON_SECONDS:
                self._quick_ends.append(time.monotonic())
        self._advance()
        if self._pool_type == "threads" and self.channel and self.channel.needs_a_turn:
            self._wake()

    def tick(self) -> None:
        """Free the slots of tasks that gave no result, and hand back those that have waited too long."""
        with self._lock:
            self._submitted = set(filter(_is_live, self._submitted))
            is_full = len(self._submitted) >= self.slots
        self._buckets = [each for each in list(self._worker.consumer.task_buckets.values()) if each]
        if channel := self.channel:
            self._returning.extend(channel.in_return_order(self._take_overdue(channel) if is_full else []))
            with suppress(*broker_errors(self._worker.consumer)):  # The next tick tries again.
                while self._returning and channel is self.channel:
                    hand_back(self._returning[0], channel, self._worker.consumer)
                    self._returning.popleft()
        self._wake()

    def stop(self) -> None:
        """Leave the worker to fetch and start tasks as it would without the tap."""
        self._is_stopped = True
        self._wake()

    def _offer(self, request: Any) -> None:
        with self._lock:
            self._waiting.append(request)
        self._advance()

    def _advance(self) -> None:
        """Fill the free slots, and tell the channel how much room is left."""
        if self._is_draining():  # The drain hands back what waits.
            return
        with self._lock:
            ends, long_ago = self._quick_ends, time.monotonic() - SOON_SECONDS
            while ends and ends[0] < long_ago:
                ends.popleft()
            ready = self._take_ready(ahead := len(ends))
            room = self.slots + ahead - len(self._submitted) - len(self._waiting)
            if self._buckets:
                most = self.slots * (self._worker.prefetch_multiplier or 1)
                room = min(room, most - sum(len(each.contents) for each in self._buckets))
        if not ahead:  # First, since starting a task may acknowledge it, or block.
            self._tell_channel(room, ahead)
        for request in ready:
            self._spawn(self._start, request) if self._spawn else self._start(request)
        if ahead:
            self._tell_channel(room, ahead)

    def _take_overdue(self, channel: Any) -> list[Task]:
        """Give the due tasks to the broker, oldest first, if any has had no slot for too long."""
        now, buckets = time.time(), self._worker.consumer.task_buckets
        with self._lock:
            requests = [*self._submitted, *self._waiting]
        # A solo worker that is busy does not notice a task fall due.
        tasks = list(channel.held.values()) if self._pool_type == "solo" else map(_task_of, requests)
        due = [each for each in tasks if each and each.is_movable and not each.owner and each.due_at <= now]
        due = [each for each in due if not (self._pool_type == "solo" and buckets.get(each.name))]
        # A poll that is under way would fetch the first of them again.
        if not due or now - min(map(_due_since, due)) < PATIENCE_SECONDS + POLL_SECONDS * channel.is_fetching:
            return []
        with self._lock:
            due = [each for each in sorted(due, key=_due_since) if claim(each, BROKER) == BROKER]
            gone = {each for each in requests if getattr(_task_of(each), "owner", None) == BROKER}
            self._submitted -= gone
            self._waiting = deque(each for each in self._waiting if each not in gone)
        for request in gone:
            state.task_ready(request)
        return due

    def _wake(self) -> None:
        """Have `_advance` run soon, where the pool and the broker's connection may be used."""
        if self._spawn:
            self._spawn(self._advance)
        else:
            with suppress(BlockingIOError):
                os.write(self._wake_writer, b".")

    def _on_wake(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._wake_reader, 65536)
        self._advance()

    def _take_ready(self, ahead: int) -> list[Any]:
        """The tasks for the pool. Threads and greenlets ask before they start one, so they get a few more."""
        ready: list[Any] = []
        limit = self.slots + (0 if self._pool_type in ("prefork", "solo") else min(ahead, self.slots))
        while self._waiting and (self._is_stopped or len(self._submitted) < limit):
            task = _task_of(request := self._waiting.popleft())
            owner = task and (claim(task, POOL) if self._pool_type == "prefork" else task.owner)
            if owner == BROKER:
                state.task_ready(request)
            else:
                ready.append(request)
                self._submitted.update([request] * (not self._is_stopped))
        return ready

    def _start(self, request: Any) -> None:
        self._submit(request)
        if request in self._submitted and not _is_live(request):  # It was revoked, or has expired.
            with self._lock:
                self._submitted.discard(request)
            self._wake()

    def _tell_channel(self, room: int, ahead: int) -> None:
        if channel := self.channel:
            with suppress(*broker_errors(self._worker.consumer)):
                if self._is_stopped:
                    channel.free_intake(self._worker.consumer.qos.value)
                else:
                    channel.set_room(room, ahead, may_poll=bool(self._spawn))


def _task_of(request: Any) -> Task | None:
    return getattr(request.message, "headroom_task", None)


def _due_since(task: Task) -> float:
    return max(task.due_at, task.delivered_at)


def _is_live(request: Any) -> bool:
    return request in state.reserved_requests or request in state.active_requests
