"""Attaches the tap to a worker: follows its event loop and its deliveries, and runs the tap's own thread."""

from __future__ import annotations

import atexit
import os
import threading
import time
from contextlib import suppress
from typing import Any

from amqp.exceptions import ConsumerCancelled
from celery.exceptions import WorkerShutdown
from celery.utils.time import maybe_iso8601, maybe_make_aware
from celery.worker import state

from . import DOORBELL, clock, say_off
from .amqp_channel import AmqpChannel
from .channel import Channel, Listener, broker_errors
from .children import Children
from .drain import TapDrain, is_set, mend_eventlets_wait
from .facts import changing_facts, lasting_facts, slots_of
from .fit import Fit
from .guard import guarded
from .journal import FIT, Journal
from .notices import Notices
from .queues import is_private, limit_of
from .redis_channel import RedisChannel
from .revoked import Revoked
from .runs import Runs
from .sqs_channel import SqsChannel
from .task import Task, headers_of
from .usage import WorkerUsage
from .waker import Waker

TICK_SECONDS = 0.2
"""Between turns of the tap's thread, which is how soon an idle worker notices a drain."""
CHANNELS: dict[str, Any] = {"redis": RedisChannel, "amqp": AmqpChannel, "sqs": SqsChannel}
"""By kombu's driver_type."""


class Tap:
    """Attaches to one worker, and keeps its journal."""

    def __init__(self, worker: Any, run_dir: str) -> None:
        self.tap, self._worker, self._run_dir = self, worker, run_dir
        self._facts = facts = lasting_facts(worker)
        self._pool_type: str = facts["pool_type"]
        self._phase = "starting"
        self._has_looped = self._has_started = self._has_left_loop = False
        self._staying: dict[str, bool] = {}
        """By queue: whether its tasks are left to Celery."""
        self._revoked, self.notices = Revoked(run_dir), Notices(run_dir)
        self.usage = WorkerUsage()
        self.channel: Channel | None = None
        self.children: Children | None = None
        self.fit: Fit | None = None
        self._is_to_fit = os.path.exists(os.path.join(run_dir, FIT))
        self.journal = Journal(run_dir, self._describe())
        self._waker = Waker(worker, self._pool_type)
        if self._is_to_fit:
            self.fit = Fit(worker, self._pool_type, self._waker, self.must_leave, self._has_idle_slot)
        if self._pool_type == "prefork":
            self.children = Children(worker.pool)
        self.drain = TapDrain(worker, self.children, self.journal, run_dir, facts)
        self.is_on = True
        os.register_at_fork(after_in_child=self._stay_out_of_child)
        self._runs = Runs(self, worker, self._pool_type)
        self._wrap_event_loop(worker.consumer)
        atexit.register(self._tidy_up)
        threading.Thread(target=self._watch, name="headroom-tap", daemon=True).start()

    def switch_off(self, error: Exception) -> None:
        """Leave the worker to run on without the tap."""
        if self.is_on:
            self.is_on = False
            self.journal.withdraw()
            if self.fit:
                self.fit.stop()
            say_off(error)

    @guarded
    def must_leave(self) -> bool:
        """Whether the worker is being drained."""
        return self.drain.is_due()

    def leave(self, task: Task, message: Any, cause: str, *, is_held: bool = False) -> str | None:
        """Put a task in a journal of its own, as of a dead worker. Returns a file that goes once it is read.

        With its message the task is parked, and without one its death is only counted.
        """
        left = Task(task.queue, task.name, task.tag, task.id)
        left.received_at = task.received_at * is_held
        try:
            journal = Journal(
                self._run_dir, {**self._describe(), "revoked": [], "cause": cause}, is_shown=False
            )
            journal.leave(left, None if message is None else self.copy_of(message))
        except OSError:
            return None
        with suppress(OSError):
            doorbell = os.open(os.path.join(self._run_dir, DOORBELL), os.O_WRONLY | os.O_NONBLOCK)
            with open(doorbell, "wb", buffering=0) as file:
                file.write(b"\n")
        return journal.ends_path

    def copy_of(self, message: Any) -> bytes:
        """A message as JSON, in the form in which it can be requeued. It is empty if none can be made."""
        try:
            return self.channel.copy_of(message) if self.channel else b""
        except Exception:  # A producer can send what JSON cannot hold.
            return b""

    def _stay_out_of_child(self) -> None:
        self.is_on = False
        self.journal.close()

    def _describe(self) -> dict[str, object]:
        why_aside = self.fit.why_aside if self.fit else ""
        fits = self._is_to_fit and not why_aside
        return {
            **self._facts,
            **changing_facts(self._worker, self._pool_type, self._facts["transport"], fits=fits),
            "phase": self._phase,
            "usage": self.usage.facts,
            "broker": self.channel.broker if self.channel else "",
            "broker_id": self.channel.broker_id if self.channel else "",
            "hands_back": fits and bool(self.channel and self.channel.can_lend),
            "poll_seconds": self.channel.poll_seconds if self.channel else 0,
            "overheld": self.channel.overheld if self.channel else (),
            "why_unfitted": why_aside,
            "slots_starting": self.children.expected if self.children and self._has_looped else 0,
            "revoked": list(self._revoked.held.items()),
        }

    def _wrap_event_loop(self, consumer: Any) -> None:
        loop, maybe_shutdown = consumer.loop, state.maybe_shutdown

        def run_loop(*arguments: object) -> None:
            if self.must_leave():
                raise WorkerShutdown(state.should_stop or 0)
            self._wrap_channel(consumer.task_consumer)
            try:
                loop(*arguments)
            except Exception as error:
                self._lose_channel(error)
                raise
            except SystemExit:
                self._say_goodbye()
                raise

        def at_each_turn() -> None:
            """Hold back a warm shutdown. Celery would leave its loop at once, and acknowledge no more."""
            self._has_looped = True
            try:
                maybe_shutdown()
            except WorkerShutdown:
                if not (self.is_on and self.channel) or self.drain.is_over(self.channel):
                    raise

        consumer.loop, state.maybe_shutdown = run_loop, at_each_turn

    @guarded
    def _wrap_channel(self, task_consumer: Any) -> None:
        if self.children and not self.channel:
            self.children.attach(self._on_flush)
        if self._pool_type == "eventlet":
            mend_eventlets_wait(self._worker.pool._pool)
        listener = Listener(self._receive, self._hold_again, self._let_go, self._taken_back, self._dropped)
        self.channel = channel = CHANNELS[self._facts["transport"]](task_consumer, listener, self.channel)
        self._waker.attach()
        if self._revoked.file.has_news():
            self._revoked.load()
        self._look_at_queues(task_consumer)
        self._phase = "consuming" if self._has_started else "starting"
        if self.fit:
            self.fit.slots = self._usable_slots()
            self.fit.attach(channel)

    @guarded
    def _lose_channel(self, error: Exception) -> None:
        self._phase = "disconnected"
        if self.channel:
            self.channel.lose()
            # A deleted queue has taken its messages with it, and these pools run what they have all the same.
            is_only_copy = isinstance(error, ConsumerCancelled) and self._pool_type not in ("prefork", "solo")
            if self.fit and not (self.channel.can_lend or is_only_copy):
                self.fit.clear_line()

    @guarded
    def _on_flush(self, dropped_jobs: list[Any]) -> None:
        for task in filter(None, (getattr(job, "headroom_task", None) for job in dropped_jobs)):
            task.job = None
            task.release()
        if self.fit:
            self.fit.forget_dropped()

    @guarded
    def _say_goodbye(self) -> None:
        self._phase, self._has_left_loop = "draining", True
        self.journal.publish(self._describe(), is_last=True)

    @guarded
    def _tidy_up(self) -> None:
        if self.channel:
            with suppress(*broker_errors(self._worker.consumer)):  # The journal keeps what is left.
                self.channel.tidy(is_last=True)

    @guarded
    def _receive(self, message: Any, queue: str, tag: object) -> Task:
        headers = headers_of(message)
        task_id = headers.get("id") or message.properties.get("correlation_id", "")
        task = Task(queue, headers.get("task", ""), tag or message.delivery_tag, task_id)
        task.delivery_tag = message.delivery_tag
        task.payload_bytes = self.channel.size_of(message) if self.channel else 0
        if headers.get("eta"):
            with suppress(Exception):  # Celery is about to refuse it.
                task.due_at = clock.from_wall(maybe_make_aware(maybe_iso8601(headers["eta"])).timestamp())
        if queue not in self._staying:
            self._look_at_queues(self._worker.consumer.task_consumer)
        task.stays = self._staying.get(queue, False)
        if (
            self._facts["transport"] == "amqp"
            and "expiration" in message.properties
            and not headers.get("expires")
        ):
            task.stays = True
            if self.fit:
                self.fit.step_aside(f"tasks on the queue {queue} have an expiration")
        self.journal.receive(task)
        return task

    @guarded
    def _hold_again(self, task: Task) -> None:
        self.journal.receive(task)

    @guarded
    def _let_go(self, task: Task | None, is_queued_again: bool) -> None:
        if task:
            self.journal.let_go(task, is_queued_again=is_queued_again)

    @guarded
    def _taken_back(self, task: Task) -> None:
        self.journal.let_go(task, is_queued_again=True, is_unasked=True)

    @guarded
    def _dropped(self, task: Task, message: Any) -> None:
        self.leave(task, message, "the broker failed just as it was fetched", is_held=True)
        self.journal.let_go(task, is_queued_again=False)

    def _look_at_queues(self, task_consumer: Any) -> None:
        """Note the queues whose tasks are left to Celery. One that may drop tasks ends the fitting."""
        self.notices.look()
        is_blocked = self._facts["transport"] == "sqs" and not self._worker.hub
        if self.fit and is_blocked and len(task_consumer.queues) > 1:
            self.fit.step_aside("on this pool, a long poll of one SQS queue holds up the others")
        for queue in list(task_consumer.queues):
            is_own = is_private(queue, task_consumer.channel)
            limit = limit_of(queue, self._facts["transport"]) or self.notices.limits.get(queue.name)
            self._staying[queue.name] = is_own or bool(limit)
            if limit and self.fit and not is_own:
                self.fit.step_aside(
                    f"the queue {queue.name} has {limit}, and may drop a task that is left in it"
                )

    def _usable_slots(self) -> int:
        if self.children and not self._has_started:
            return 0
        return slots_of(self._worker, self._pool_type) - (self.children.slow if self.children else 0)

    @guarded
    def _has_idle_slot(self) -> bool:
        if self.children:
            return self.children.has_idle
        return len(self.journal.running) < slots_of(self._worker, self._pool_type)

    def _watch(self) -> None:
        while self.is_on:
            self._tick()
            time.sleep(TICK_SECONDS)

    @guarded
    def _tick(self) -> None:
        if not is_set(state.should_terminate):
            channel = self.channel
            self._runs.tick()
            self._revoked.look(channel.held.values() if channel else (), is_draining=self.drain.is_due())
            if self.drain.is_due():
                self._phase = "draining"
                self.journal.publish(self._describe())
                self.drain.advance(None if self._has_left_loop else channel)
                self._waker.wake()
            elif channel and not channel.is_lost:
                self._follow_consuming()
            if channel and (self._phase == "draining" or not channel.is_lost):
                with suppress(*broker_errors(self._worker.consumer)):  # The next tick tries again.
                    channel.tidy()
            if self._phase == "consuming":
                self.usage.look(clock.now())
        self.journal.publish(self._describe())

    def _follow_consuming(self) -> None:
        """Keep up with the pool, the queues and the revocations. A worker is ready once it can run tasks."""
        consumer = self._worker.consumer
        if self.children:
            self.children.look()
        if self._has_looped and not self._has_started:
            self._has_started = not (self.children and self.children.are_all_starting)
            self._phase = "consuming" if self._has_started else "loading"
        if task_consumer := consumer.task_consumer:
            self._look_at_queues(task_consumer)
        if self._revoked.file.has_news():
            consumer.call_soon(self._revoked.load)
        if self.fit:
            self.fit.slots = self._usable_slots()
            self.fit.tick()
