"""Follows each task through the execution pool: whether it may start, when it does, and how it ends.

Every wrapper calls what it wraps, whatever becomes of the tap. The exceptions are a task that has gone back
to the broker and one that is being parked, which are kept from starting.
"""

from __future__ import annotations

import math
import os
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Callable

from celery.exceptions import TaskRevokedError, WorkerLostError, WorkerShutdown, WorkerTerminate
from celery.worker import state

from . import child, clock
from .drain import is_set
from .guard import guarded
from .journal import END
from .meter import ProcessMeter, ThreadMeter
from .notices import MAX_DEATHS
from .task import BROKER, LENT, POOL, Task, task_of, text_of

if TYPE_CHECKING:
    from .hooks import Tap

PARKING_SECONDS = 5.0
"""The longest that a task's acknowledgement waits for the sidecar to have its message on record."""
_TIME_LIMITS = ("SoftTimeLimitExceeded", "TimeLimitExceeded", "Timeout")
_CHILD_DIED = "its pool process died, as when it runs out of memory"
_OUT_OF_MEMORY = "the kernel killed its pool process for memory"
"""The aggregator knows an OOM kill by these words."""
_NAMES_LISTED = 5
_CANCELLING = ("cancel_all_unacked_requests", "cancel_active_requests")
"""The consumer's method by which a cold shutdown ends tasks: in Celery 5.5, and from 5.6."""
_METERS: dict[str, ProcessMeter | ThreadMeter] = {"solo": ProcessMeter(), "threads": ThreadMeter()}
"""By execution pool. Greenlets share their thread, so nothing tells what one of them uses."""


class Runs:
    """Wraps the pool's `apply_async`, and the callbacks that Celery gives it."""

    def __init__(self, tap: Tap, worker: Any, pool_type: str) -> None:
        self.tap, self._journal, pool = tap, tap.journal, worker.pool
        self._apply_async, pool.apply_async = pool.apply_async, self._submit
        self._meter = _METERS.get(pool_type)
        self._held_acks: list[tuple[str, float, Callable[[], object]]] = []
        """The acknowledgements that wait: each with the file that must go first, and the latest time."""
        self._cancelled: set[Task] = set()
        """The tasks that were running when a cold shutdown cancelled them."""
        for name in _CANCELLING:
            if cancel := getattr(worker.consumer, name, None):
                setattr(worker.consumer, name, partial(self._cancel, cancel))

    def _cancel(self, cancel: Callable[..., object], *arguments: object, **options: object) -> object:
        self._cancelled.update(list(self._journal.running))
        return cancel(*arguments, **options)

    def _is_ended_cold(self, task: Task) -> bool:
        """Whether a cold shutdown is ending a task. Celery cancels its tasks before it sets its own flag."""
        return task in self._cancelled or is_set(state.should_terminate)

    def _submit(self, target: Callable[..., object], *arguments: object, **options: Any) -> object:
        accept, report = options.get("accept_callback"), options.get("callback")
        request = getattr(accept, "__self__", None)
        if arguments or not ((task := task_of(request)) and report):
            return self._apply_async(target, *arguments, **options)
        if task.id in self.tap.notices.killers and self._park_killer(task, request):
            raise TaskRevokedError(task.id)  # Celery then frees the slot.
        task.is_submitted = True

        def on_result(result: object) -> None:
            if task.owner == POOL:
                self._finish(task, request, result)
                try:
                    report(result)
                finally:  # Celery raises here for a task that called sys.exit.
                    if self.tap.fit:
                        self._free_slot(task)

        options["callback"] = on_result
        send = self._send_to_a_child if self.tap.children else self._send_to_a_thread
        return send(task, request, target, options)

    def _send_to_a_thread(self, task: Task, request: Any, target: Any, options: dict[str, Any]) -> object:
        """Have a thread or a greenlet run the task, or the main thread. Each asks before it starts."""
        accept = options["accept_callback"]

        def on_accept(*details: object) -> None:
            if self._may_start(task, request):
                self._start(task, request)
                try:
                    accept(*details)
                except BaseException as error:
                    self._notice_exception(task, request, error)
                    raise

        def run(*details: object, **named: object) -> object:
            try:
                if task.owner != POOL:
                    return None
                if not self._meter:
                    return target(*details, **named)
                result, task.usage = self._meter.run(task.name, partial(target, *details, **named))
                return result
            except BaseException as error:
                self._notice_exception(task, request, error)
                raise

        options["accept_callback"] = on_accept
        return self._apply_async(run, **options)

    def _notice_exception(self, task: Task, request: Any, error: BaseException) -> None:
        """End a task that ran in this process, and of whose end no result will tell, as for a time limit."""
        if not (isinstance(error, (WorkerShutdown, WorkerTerminate)) or self._is_ended_cold(task)):
            self._finish(task, request, error)
            self._free_slot(task)

    def _send_to_a_child(self, task: Task, request: Any, target: Any, options: dict[str, Any]) -> object:
        """Have a child run the task and note its end, and notice if it gives no result. Returns the job."""
        # A child starts what it is sent without asking, so this is the last moment to say no.
        if not self._may_start(task, request):
            if self.tap.must_leave():
                return None
            raise TaskRevokedError(task.id)
        accept = options["accept_callback"]
        report = options["callback"]
        fail = options.get("error_callback")

        def on_accept(*details: Any) -> None:
            self._start(task, request, *details[1:2])
            accept(*details)

        def on_measured(answer: Any) -> None:
            result, task.usage = answer
            report(result)

        def on_error(failure: object, **named: object) -> None:
            self._notice_failure(task, request, failure)
            try:
                if fail:
                    fail(failure, **named)
            finally:
                self._free_slot(task)

        options["accept_callback"], options["error_callback"] = on_accept, on_error
        if task.entry is not None and "args" in options and not options.get("kwargs"):
            end = self._journal.ends_path, task.entry * END.size, END.pack(task.serial)
            target, options["args"] = child.run, (*end, target, *options["args"])
            options["callback"] = on_measured
        if job := self._apply_async(target, **options):  # A pool that is closing takes none.
            task.job, job.headroom_task = job, task
        return job

    def _may_start(self, task: Task, request: Any) -> bool:
        owner = BROKER if self.tap.must_leave() and not self.tap.drain.lets_start(task) else POOL
        if task.claim(owner) == LENT and owner == POOL and self.tap.channel:
            task.may_be_lent = False
            while self.tap.channel.take_back(task) and task.claim(POOL) == LENT:
                pass
        if task.owner != POOL:
            state.task_ready(request)
            self._free_slot(task)
        return task.owner == POOL

    @guarded
    def _start(self, task: Task, request: Any, accepted_at: float = math.inf) -> None:
        """Note a start. A child tells its time, since a blocking poll can delay this process's news."""
        task.name = text_of(request.type)
        copy = None if request.task.acks_late else self.tap.copy_of(request.message)
        self._journal.start(task, request, copy, max(0, time.monotonic() - accepted_at))

    @guarded
    def _finish(self, task: Task, request: Any, result: Any) -> None:
        outcome, seconds = child.outcome_of(result)
        is_final = outcome != "rejected" and isinstance(result, (tuple, list))
        # gevent reports a greenlet that it has killed as a success, though with no duration.
        if outcome == "failed" or (outcome == "succeeded" and seconds is None):
            outcome = "failed"
            if task not in self._journal.running:
                return
            if self._is_ended_cold(task) and not request._already_revoked:
                self.tap.leave(task, request.message, "a cold shutdown ended it")
                self._journal.slots_lost += 1
            elif request._already_cancelled:  # On a lost connection. Celery means it to be delivered again.
                request.acknowledged, is_final = True, False
            elif request._already_revoked or child.error_of(result) in _TIME_LIMITS:
                self._journal.cut_short += 1
        if task.usage and task.usage[1]:
            self.tap.usage.largest_run_bytes = max(self.tap.usage.largest_run_bytes, task.usage[1])
        self._journal.finish(task, outcome, seconds, is_final=is_final)

    @guarded
    def _free_slot(self, task: Task) -> None:
        if self.tap.fit:
            self.tap.fit.free_slot(task)

    @guarded
    def _notice_failure(self, task: Task, request: Any, failure: Any) -> None:
        """End a task whose child gave no result. If the child has died, have the task counted or parked."""
        if not task.started_at or (request._already_cancelled and self._is_ended_cold(task)):
            return  # What a cold shutdown has cancelled stays in the journal, to be recovered.
        if failure.type is not WorkerLostError or request._already_revoked or request._already_cancelled:
            self._finish(task, request, failure)
        elif getattr(request, "_success_was_stored", bool)():  # From Celery 5.7, which reports a success too.
            self._journal.finish(task, "succeeded", is_final=True)
        elif _is_run_again(request):
            self.tap.notices.count_death(task.id)
            self.tap.leave(task, None, self._why_it_died(task))
            self._journal.finish(task, "failed")
        else:
            self._hold_ack(request, self.tap.leave(task, request.message, self._why_it_died(task)))
            self._journal.slots_lost += 1
            self._journal.finish(task, "failed", is_final=True)

    def _why_it_died(self, task: Task) -> str:
        """Why a task's child has died. For memory, the kernel picks the largest process."""
        if not self.tap.usage.take_oom_kill():
            return _CHILD_DIED
        others = Counter(each.name[:60] for each in self._journal.running if each is not task)
        names = ", ".join(name for name, _ in others.most_common(_NAMES_LISTED))
        return f"{_OUT_OF_MEMORY}, as the largest; also running: {names or 'nothing'}"

    @guarded
    def _park_killer(self, task: Task, request: Any) -> bool:
        """Have a task parked in place of running it. Returns whether it will be."""
        if self.tap.must_leave() or task.claim(POOL) != POOL:
            return False
        if not (path := self.tap.leave(task, request.message, f"{MAX_DEATHS} workers have died running it")):
            return False
        self.tap.notices.killers.discard(task.id)
        self._hold_ack(request, path)
        request.acknowledge()
        state.task_ready(request)
        self._free_slot(task)
        return True

    def _hold_ack(self, request: Any, path: str | None) -> None:
        """Keep a task in the broker until its copy is on record, lest the pod go with the only one."""
        acknowledge, until = request._on_ack, clock.now() + PARKING_SECONDS
        if path:
            request._on_ack = lambda *details: self._held_acks.append(
                (path, until, partial(acknowledge, *details))
            )

    def tick(self) -> None:
        """Send the acknowledgements whose wait is over."""
        for each in list(self._held_acks):
            if clock.now() > each[1] or not os.path.exists(each[0]):
                self._held_acks.remove(each)
                with suppress(Exception):  # Celery logs a failed acknowledgement itself.
                    each[2]()


def _is_run_again(request: Any) -> bool:
    """Whether Celery itself runs a task again whose child has died."""
    task = request.task
    has_retries = task.max_retries is None or (request.request_dict.get("retries") or 0) < task.max_retries
    return bool(
        (task.acks_late and task.reject_on_worker_lost)
        or (getattr(task, "retry_on_worker_lost", False) and has_retries)
    )
