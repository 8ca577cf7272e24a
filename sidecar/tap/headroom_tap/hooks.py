"""Wraps a few methods of the worker's own objects, to follow each task.

Every wrapper calls what it wraps, whatever becomes of the tap. The one exception is a task that is going
back to the broker, which is kept from starting.
"""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress
from typing import Any, Callable

from celery.exceptions import WorkerLostError, WorkerShutdown
from celery.utils.time import maybe_iso8601, maybe_make_aware
from celery.worker import state
from kombu.utils.json import JSONEncoder

from . import child, say_off
from .channels import CHANNELS, Listener, is_shared
from .drain import BROKER, POOL, TapDrain, claim, is_set
from .facts import changing_facts, lasting_facts
from .fit import Fit
from .journal import EARLY, END, FIT, Journal, Task, text_of
from .revoked import Revoked

TICK_SECONDS = 0.2
"""Between turns of the tap's thread, which is how soon an idle worker notices a drain."""

encode = JSONEncoder(check_circular=False).encode
SETTLE_SECONDS = 1.0
"""Celery lists a task as active a moment after it starts, so a younger one is not taken to have ended."""


def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    """Make a method of the tap switch the tap off, and not raise, if anything in it fails."""

    def run(tap: Tap, *arguments: object) -> Any:
        try:
            return method(tap, *arguments) if tap.is_on else None
        except Exception as error:
            if tap.is_on:
                tap.is_on = False
                tap.journal.withdraw()
                if tap.fit:
                    tap.fit.stop()
                say_off(error)
        return None

    return run


class Tap:
    """Attaches to one worker, and keeps its journal."""

    def __init__(self, worker: Any, run_dir: str) -> None:
        self._worker = worker
        self._facts = lasting_facts(worker)
        self._channel_type: Any = CHANNELS[self._facts["transport"]]
        self._phase = "starting"
        self._run_dir = run_dir
        self._revoked = Revoked(run_dir)
        self._fits = os.path.exists(os.path.join(run_dir, FIT))
        self.journal = Journal(run_dir, self._describe())
        self.fit = Fit(worker, self._facts["pool_type"], self._must_leave) if self._fits else None
        self._drain = TapDrain(worker, self.journal, run_dir, self._facts["lineage_ticks"])
        self.is_on = True
        os.register_at_fork(after_in_child=self._stay_out_of_child)
        self._wrap_pool(worker.pool)
        self._wrap_event_loop(worker.consumer)
        threading.Thread(target=self._watch, name="headroom-tap", daemon=True).start()

    def _stay_out_of_child(self) -> None:
        self.is_on = False
        self.journal.close()

    def _describe(self) -> dict[str, object]:
        facts = self._facts
        changing = changing_facts(self._worker, facts["pool_type"], facts["transport"], fits=self._fits)
        return {**facts, **changing, "phase": self._phase, "revoked": list(self._revoked.held.items())}

    def _wrap_event_loop(self, consumer: Any) -> None:
        loop, maybe_shutdown = consumer.loop, state.maybe_shutdown

        def run_loop(*arguments: object) -> None:
            if self._must_leave():
                raise WorkerShutdown(state.should_stop or 0)
            self._wrap_channel(consumer.task_consumer)
            try:
                loop(*arguments)
            except Exception:
                self._lose_channel()
                raise
            except SystemExit:
                self._detach("draining")
                self._say_goodbye()
                raise

        def shut_down_when_idle() -> None:
            """Celery would leave its event loop at once, and acknowledge nothing more until it exits."""
            try:
                maybe_shutdown()
            except WorkerShutdown:
                if not self.is_on or self._drain.is_over():
                    raise

        consumer.loop, state.maybe_shutdown = run_loop, shut_down_when_idle

    @guarded
    def _wrap_channel(self, task_consumer: Any) -> None:
        listener = Listener(self._receive, self._let_go, self._taken_back, self._dropped)
        self._drain.attach(self._channel_type(task_consumer, listener))
        if self._revoked.has_news():
            self._revoked.load()
        self._phase = "consuming"
        if self.fit:
            self.fit.slots = self._slots()
            self.fit.attach(self._drain.channel)

    def _detach(self, phase: str) -> None:
        self._drain.channel, self._phase = None, phase
        if self.fit:
            self.fit.channel = None

    def _slots(self) -> Any:
        return 1 if self._facts["pool_type"] == "solo" else self._describe()["concurrency"]

    @guarded
    def _say_goodbye(self) -> None:
        self.journal.publish(self._describe(), is_last=True)

    @guarded
    def _lose_channel(self) -> None:
        """Note a lost connection, on which Celery forgets the tasks that it has not started."""
        self._detach("disconnected")
        for task in list(self._drain.held.values()):
            if not task.started_at:
                self._let_go(task, False)

    @guarded
    def _receive(self, message: Any, queue: str, tag: object) -> Task:
        headers = message.headers if isinstance(message.headers, dict) else {}
        task_id = headers.get("id") or message.properties.get("correlation_id", "")
        task = Task(queue, headers.get("task", ""), tag or message.delivery_tag, task_id)
        task.delivery_tag, task.payload_bytes = message.delivery_tag, self._channel_type.size_of(message)
        if headers.get("eta"):
            with suppress(Exception):  # Celery is about to refuse it.
                task.due_at = maybe_make_aware(maybe_iso8601(headers["eta"])).timestamp()
        if self.fit:
            task.is_movable = is_shared(self._worker.consumer.task_consumer, queue)
        self.journal.receive(task)
        return task

    @guarded
    def _let_go(self, task: Task | None, is_queued_again: bool) -> None:
        if task:
            self.journal.let_go(task, is_queued_again=is_queued_again)

    @guarded
    def _taken_back(self, task: Task) -> None:
        self.journal.let_go(task, is_queued_again=True, is_unasked=True)

    @guarded
    def _dropped(self, task: Task, message: Any) -> None:
        self._leave_to_park(task, message, "the broker failed just as it was fetched", is_held=True)
        self.journal.let_go(task, is_queued_again=False)

    def _leave_to_park(self, task: Task, message: Any, cause: str, *, is_held: bool) -> None:
        """Put a task that this worker will never finish in a journal of its own, for the sidecar to find."""
        left = Task(task.queue, task.name, task.tag, task.id)
        left.received_at = task.received_at * is_held
        with suppress(OSError):
            facts = {**self._describe(), "revoked": [], "cause": cause}
            Journal(self._run_dir, facts, is_shown=False).leave(left, self._copy_of(message))

    def _copy_of(self, message: Any) -> bytes:
        with suppress(Exception):  # A producer can send what JSON cannot hold.
            return str(encode(self._channel_type.copy_of(message))).encode()
        return b""

    def _wrap_pool(self, pool: Any) -> None:
        apply_async, forks = pool.apply_async, self._facts["pool_type"] == "prefork"

        def submit(target: Callable[..., object], *arguments: object, **options: Any) -> object:
            accept, report = options.get("accept_callback"), options.get("callback")
            request = getattr(accept, "__self__", None)
            task = getattr(getattr(request, "message", None), "headroom_task", None)
            if not (task and accept and report):
                return apply_async(target, *arguments, **options)

            def on_accept(*details: object) -> None:
                if forks or self._may_start(task):
                    self._start(task, request)
                    accept(*details)

            def run(*details: object, **named: object) -> object:
                return target(*details, **named) if task.owner == POOL else None

            def on_result(result: object) -> None:
                if task.owner == POOL:
                    self._finish(task, request, result)
                    try:
                        report(result)
                    finally:  # Celery raises here for a task that called sys.exit.
                        self._free_slot(task, request)

            options["accept_callback"], options["callback"] = on_accept, on_result
            if not forks:
                return apply_async(run, *arguments, **options)
            target = self._for_a_child(task, request, target, options)
            # A child starts what it is sent without asking, so this is the last moment to say no.
            task.job = apply_async(target, *arguments, **options) if self._may_start(task) else None
            return task.job

        pool.apply_async = submit

    def _for_a_child(self, task: Task, request: Any, target: Any, options: dict[str, Any]) -> Any:
        """Have a child note the task's end, and notice if it dies first. Returns what the child is to run."""
        fail = options.get("error_callback")

        def on_error(failure: object, **named: object) -> None:
            self._notice_lost_child(task, request, failure)
            if fail:
                fail(failure, **named)

        options["error_callback"] = on_error
        if task.entry is None or "args" not in options or options.get("kwargs"):
            return target
        end = self.journal.ends_path, task.entry * END.size, END.pack(task.serial)
        options["args"] = (*end, target, *options["args"])
        return child.run

    def _may_start(self, task: Task) -> bool:
        return claim(task, BROKER if self._must_leave() else POOL) == POOL

    @guarded
    def _start(self, task: Task, request: Any) -> None:
        task.name, task.job = text_of(request.type), None
        self.journal.start(task, request, None if request.task.acks_late else self._copy_of(request.message))

    @guarded
    def _finish(self, task: Task, request: Any, result: Any) -> None:
        outcome, seconds = child.outcome_of(result)
        # gevent reports a greenlet that it has killed as a success, though with no duration.
        if outcome == "failed" or (outcome == "succeeded" and seconds is None):
            outcome = "failed"
            if is_set(state.should_terminate) and not request._already_revoked:
                self._leave_to_park(task, request.message, "a cold shutdown ended it", is_held=False)
                self.journal.slots_lost += 1
        self.journal.finish(task, outcome, seconds, is_final=outcome != "rejected")

    @guarded
    def _free_slot(self, task: Task, request: Any) -> None:
        if self.fit:
            self.fit.finish(request, time.time() - task.started_at)

    @guarded
    def _must_leave(self) -> bool:
        return self._drain.is_due()

    def _watch(self) -> None:
        while self.is_on:
            self._tick()
            time.sleep(TICK_SECONDS)

    @guarded
    def _tick(self) -> None:
        if not is_set(state.should_terminate):
            self._notice_silent_ends()
            self._revoked.look(self._drain.held.values(), is_draining=self._drain.is_due())
            if self._phase == "consuming" and self._revoked.has_news():
                self._worker.consumer.call_soon(self._revoked.load)
            if self._drain.is_due():
                self._phase = "draining"
                self.journal.publish(self._describe())
                self._drain.advance()
            elif self.fit and self.fit.channel:
                self.fit.slots = self._slots()
                self.fit.tick()
        self.journal.publish(self._describe())

    def _notice_silent_ends(self) -> None:
        """End the tasks that gave no result: a time limit, a revocation or a lost child.

        Those that a cold shutdown cancelled stay in the journal, to be parked.
        """
        for task, request in list(self.journal.running.items()):
            has_ended = (
                request not in state.active_requests and time.time() - task.started_at > SETTLE_SECONDS
            )
            if has_ended and not (task.marks & EARLY and request._already_cancelled):
                self.journal.finish(task, "failed")

    @guarded
    def _notice_lost_child(self, task: Task, request: Any, failure: Any) -> None:
        """Have a task parked if its child has died, and Celery is about to drop it as failed."""
        if task.started_at and failure.type is WorkerLostError and not _is_dealt_with(request):
            cause = "its pool process died, as when it runs out of memory"
            self._leave_to_park(task, request.message, cause, is_held=False)
            self.journal.slots_lost += 1
            self.journal.finish(task, "failed", is_final=True)


def _is_dealt_with(request: Any) -> bool:
    """Whether a task whose child has died was meant to end, or is run again by Celery itself."""
    task = request.task
    has_retries = task.max_retries is None or (request.request_dict.get("retries") or 0) < task.max_retries
    return bool(
        request._already_revoked
        or request._already_cancelled
        or (task.acks_late and task.reject_on_worker_lost)
        or (getattr(task, "retry_on_worker_lost", False) and has_retries)
    )
