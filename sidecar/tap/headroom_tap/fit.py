"""Keeps what a worker holds to what it is about to start, so that other pods can take the rest.

Due tasks wait in a line here until a slot is free, since Celery's pools cannot all give a task back. One that
has waited too long is lent to its queue. It keeps its place in the line, and is taken back when its turn
comes unless another worker has it, so it never starts later than it would have.
"""

from __future__ import annotations

import sys
from _thread import RLock  # Not gevent's: nothing yields while it is held.
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any, Callable

from celery.worker import state

from . import clock, say
from .channel import Channel, broker_errors
from .drain import POLL_SECONDS
from .task import BROKER, LENT, Task, task_of
from .waker import Waker

SOON_SECONDS = 0.25
"""A worker may fetch ahead as many tasks as it has got through in this long, counting only shorter ones."""
PATIENCE_SECONDS = 0.9
"""Due tasks are lent at the first tick after one of them has had no slot for this long."""
WITHHOLDING_SECONDS, WITHHOLDING_TURNS = 3.0, 10
"""The tap steps aside once it has kept work from an idle slot for this long, and this many turns."""
UNFILLED_SHARE, UNFILLED_SECONDS = 0.1, 10.0
"""It also does once this share of the slots has been free for this long, beside tasks that it is fetching."""


class Fit:
    """Gives due tasks to the pool as slots come free, and tells the channel when to fetch."""

    def __init__(
        self,
        worker: Any,
        pool_type: str,
        waker: Waker,
        is_draining: Callable[[], bool],
        has_idle_slot: Callable[[], bool],
    ) -> None:
        self._worker = worker
        self._is_draining, self._has_idle_slot = is_draining, has_idle_slot
        self._pool_type = pool_type
        self._submit = worker.consumer.on_task_request
        self._lock = RLock()
        self._line: deque[tuple[Task, Any]] = deque()
        self._in_pool: dict[Task, Any] = {}
        """The tasks that have been given a slot and have not ended, with Celery's request for each."""
        self._admitted: deque[tuple[Task, Any]] = deque()
        """The tasks that have left the line, and are yet to be handed to the pool."""
        self._is_handing = False
        self._quick_ends: deque[float] = deque()
        self._wake, self._spawn, waker.on_wake = waker.wake, waker.spawn, self._take_turn
        self._buckets: list[Any] = []
        """Celery's token buckets, in which rate-limited tasks wait."""
        self._withheld: list[float] = []
        """The times of the latest turns, if each found work kept from an idle slot."""
        self._unfilled_since = 0.0
        self._channel: Channel | None = None
        self.slots = 1
        self.why_aside = ""
        """Why the worker has been left to prefetch as Celery does, if it has."""
        worker.consumer.on_task_request = self._offer
        if self._spawn and not hasattr(worker.consumer, "call_soon_ack"):
            worker.consumer.call_soon = partial(_call_acks_at_once, worker.consumer.call_soon)

    def attach(self, channel: Channel) -> None:
        """Take the worker's new channel."""
        self._channel, self._unfilled_since = channel, 0.0
        if not self.why_aside:
            channel.limit_intake(self._advance)
        self._wake()

    def clear_line(self) -> None:
        """Forget the tasks that wait, which the broker has requeued."""
        with self._lock:
            for waiting in (self._line, self._admitted):
                while waiting:
                    task, request = waiting.pop()
                    self._in_pool.pop(task, None)
                    state.task_ready(request)

    def forget_dropped(self) -> None:
        """Free the slots of the tasks that a prefork pool has dropped, unsent, as Celery reconnects."""
        with self._lock:
            self._in_pool = {task: request for task, request in self._in_pool.items() if task.job}

    def free_slot(self, task: Task) -> None:
        """Give the slot of a task that has ended, or will not start, to the next."""
        with self._lock:
            if self._in_pool.pop(task, None) is None:
                return
            if task.ended_at and task.ended_at - task.started_at < SOON_SECONDS:
                self._quick_ends.append(task.ended_at)
        self._withheld.clear()
        if task.ended_at:
            self._advance()
        needs_a_turn = self._pool_type == "threads" and self._channel and self._channel.needs_a_turn
        if needs_a_turn or not task.ended_at:
            self._wake()

    def tick(self) -> None:
        """Lend the tasks that have waited too long, and have the event loop take a turn."""
        for task, request in list(self._in_pool.items()):
            if request._already_revoked and not task.is_submitted:  # Celery has discarded it on the way.
                self.free_slot(task)
        self._buckets = [each for each in list(self._worker.consumer.task_buckets.values()) if each]
        channel = self._channel
        if channel and channel.can_lend and len(self._in_pool) >= self.slots and not self.why_aside:
            with suppress(*broker_errors(self._worker.consumer)):  # The next tick tries again.
                self._lend_overdue(channel)
        if not channel or channel.unfilled <= UNFILLED_SHARE * self.slots:
            self._unfilled_since = 0.0
        elif not self._unfilled_since:
            self._unfilled_since = clock.now()
        elif clock.now() - self._unfilled_since > UNFILLED_SECONDS:
            self.step_aside("the broker cannot fill this worker's slots one task at a time")
        self._wake()

    def step_aside(self, why: str) -> None:
        """Leave the worker to fetch and start tasks as it would without the tap, from now on."""
        if not self.why_aside:
            say(f"leaving the prefetch to Celery, because {why}")
            self.stop(why)

    def stop(self, why: str = "the tap is off") -> None:
        """Step aside without a word."""
        self.why_aside = why
        self._wake()

    def _offer(self, request: Any) -> None:
        task = task_of(request)
        # Once we have stepped aside, a full pool blocks the event loop again, as Celery expects.
        is_left_to_celery = self.why_aside and not (self._line or self._admitted or self._is_handing)
        if not task or task.stays or is_left_to_celery:
            self._submit(request)
            return
        # These pools check a task's expiry as it falls due, and not again when it gets a slot.
        if request.expires and self._pool_type not in ("prefork", "solo") and task.owner is None:
            if request.revoked():
                return
            request.expires, task.may_be_lent = None, False
        with self._lock:
            self._line.append((task, request))
        self._advance()

    def _advance(self) -> None:
        """Fill the free slots, and tell the channel how much room is left."""
        if self._is_draining():  # The drain hands back what waits.
            return
        prefetch = self.slots * self._worker.prefetch_multiplier or sys.maxsize  # Celery's own limit.
        with self._lock:
            ends, long_ago = self._quick_ends, clock.now() - SOON_SECONDS
            while ends and ends[0] < long_ago:
                ends.popleft()
            self._admit(ahead := min(len(ends), prefetch))
            room = self.slots - len(self._in_pool) - len(self._line)
            if self._buckets:
                limited = sum(len(each.contents) for each in self._buckets)
                room = min(room, prefetch - limited - ahead)
        if not ahead:  # First, since starting a task may acknowledge it, or block.
            self._tell_channel(room, ahead)
        if self._admitted and not self._is_handing:
            self._spawn(self._hand_to_pool) if self._spawn else self._hand_to_pool()
        if ahead:
            self._tell_channel(room, ahead)

    def _admit(self, ahead: int) -> None:
        """Pick the tasks for the pool. Threads and greenlets get extra: they can give one back."""
        limit = self.slots + (0 if self._pool_type in ("prefork", "solo") else min(ahead, self.slots))
        while self._line and (self.why_aside or len(self._in_pool) < limit):
            task, request = self._line.popleft()
            self._admitted.append((task, request))
            if not self.why_aside:
                self._in_pool[task] = request

    def _hand_to_pool(self) -> None:
        """Start the admitted tasks, from one thread or greenlet at a time: two would race, out of order."""
        while self._admitted:
            with self._lock:
                if self._is_handing:
                    return
                self._is_handing = True
            try:
                while each := self._next_admitted():
                    self._start(*each)
            finally:
                self._is_handing = False

    def _next_admitted(self) -> tuple[Task, Any] | None:
        with self._lock:
            return self._admitted.popleft() if self._admitted else None

    def _start(self, task: Task, request: Any) -> None:
        if self._pool_type == "prefork":
            task.may_be_lent = False
        # Before Celery sees it, which would mark as expired a task that another worker has run.
        if task.owner == LENT and self._channel and self._channel.take_back(task):
            state.task_reserved(request)
        if task.owner == BROKER:
            state.task_ready(request)
        else:
            self._submit(request)
        if not task.is_submitted and (task.owner == BROKER or request._already_revoked):
            self.free_slot(task)

    def _lend_overdue(self, channel: Channel) -> None:
        """Lend all the due tasks, if any has had no slot for too long."""
        now, buckets = clock.now(), self._worker.consumer.task_buckets
        with self._lock:
            requests = {**self._in_pool, **dict(self._line)}
        # A solo worker that is busy does not notice a task fall due.
        tasks = list(channel.held.values()) if self._pool_type == "solo" else requests
        # A rate-limited task has earned its turn here, and would have to earn it again elsewhere.
        due = [each for each in tasks if each.may_be_lent and not (each.owner or each.stays)]
        due = [each for each in due if each.due_at <= now and not buckets.get(each.name)]
        due = [each for each in due if not _may_be_revoked(each)]
        due.sort(key=lambda each: each.due_since)
        # A poll that is under way would fetch the first of them again.
        if due and now - due[0].due_since >= PATIENCE_SECONDS + POLL_SECONDS * channel.is_fetching:
            channel.lend(due)
            for task in due:
                if task.owner == LENT and task in requests:
                    state.task_ready(requests[task])

    def _take_turn(self) -> None:
        """Advance, and fail open should our count of the busy slots have drifted from the pool's."""
        self._advance()
        in_pool, now = list(self._in_pool), clock.now()
        # Celery grows its pool only as a message comes, and we may be holding the next one back.
        scaler = getattr(self._worker, "autoscaler", None)
        if scaler and self._pool_type == "prefork" and len(in_pool) > scaler.processes:
            scaler.maybe_scale()
        is_moving = any(each.owner in (LENT, BROKER) and each.received_at for each in in_pool)
        if len(in_pool) < self.slots or is_moving or self._is_draining() or not self._has_idle_slot():
            self._withheld.clear()
        elif not self.why_aside:
            self._withheld.append(now)
            if len(self._withheld) >= WITHHOLDING_TURNS and now - self._withheld[0] > WITHHOLDING_SECONDS:
                self.step_aside("the tap took every slot to be busy while one was idle")

    def _tell_channel(self, room: int, ahead: int) -> None:
        if (channel := self._channel) and not channel.is_lost:
            with suppress(*broker_errors(self._worker.consumer)):
                if self.why_aside:
                    channel.free_intake(self._worker.consumer)
                else:
                    channel.set_room(room, ahead, may_poll=bool(self._spawn))


def _call_acks_at_once(call_soon: Any, callback: Any, *arguments: object, **options: object) -> object:
    """Celery's `call_soon` for greenlets, but with acknowledgements sent at once, as they are from 5.7.

    Celery defers them until the next delivery, so a prefetch full of unacknowledged tasks stalls for 2 s.
    """
    if getattr(callback, "__name__", "") in ("ack_log_error", "reject_log_error"):
        return callback(*arguments, **options)
    return call_soon(callback, *arguments, **options)


def _may_be_revoked(task: Task) -> bool:
    """Whether this worker may discard a task on Redis. Another may not have heard of its revocation."""
    is_stamped = bool((task.raw.get("headers") or {}).get("stamps"))
    return task.id in state.revoked or (is_stamped and bool(state.revoked_stamps))
