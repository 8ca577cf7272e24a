"""Stops one Celery worker in a drain, by signals unless it has a tap, and accounts for its tasks."""

import logging
from dataclasses import replace
from functools import partial
from signal import SIGQUIT, SIGTERM, Signals

from heartbeat.fates import allow_for_early_builtins, if_killed
from heartbeat.models import Outcome, State
from heartbeat.readings import Ack
from sidecar.celery.outcomes import if_killed_with_tap, may_push_back
from sidecar.celery.worker import CeleryWorker
from sidecar.run_dir import EARLY, RunDir
from sidecar.tap.headroom_tap.journal import DRAIN_TERMS

log = logging.getLogger(__name__)

_RUN_TWICE = "RabbitMQ dropped the connection and requeued its running late-ack tasks, so they run twice"
_NEVER_SEEN = "it had not left by the deadline, and the sidecar cannot see what it runs"


class CeleryShutdown:
    """The Shutdown of a Celery worker."""

    def __init__(self, worker: CeleryWorker, run_dir: RunDir) -> None:
        self._worker = worker
        self._run_dir = run_dir
        self._is_signalled = self._is_signalled_early = False
        self._pushed_back = 0
        self._acknowledged = 0
        self._slot_losses = Outcome()
        self._dropped = Outcome()
        self._taken_back = worker.journal.status.taken_back if worker.journal else 0
        self._cut_short = worker.journal.status.cut_short if worker.journal else 0
        if worker.outside and not worker.journal:
            worker.outside.watch_closely()

    @property
    def survives_sigterm(self) -> bool:
        """Whether it is stopping already, is the process that the kubelet signals, and takes that warmly."""
        worker = self._worker
        is_stopping = worker.state is State.DRAINING if worker.journal else self._is_signalled
        return is_stopping and worker.term_is_warm and worker.origin.leads_container

    @property
    def may_be_restarted(self) -> bool:
        """Whether its container lives on with no tap. A tap reads the drain's terms with no sidecar there."""
        outside = self._worker.outside
        return bool(outside and not self._worker.journal and outside.process.container.alive)

    def quiet(self) -> None:
        """Send the warm signal, once, and note what has befallen its tasks since the last call."""
        worker, run_dir, worker_id = self._worker, self._run_dir, self._worker.origin.id
        if not self._pushed_back:  # After that, children die and tasks leave the broker at our own request.
            self._slot_losses += worker.take_slot_losses()
            self._acknowledged = worker.acknowledged
            self._notice_a_dropped_connection()
        if self._is_signalled or not (self._needs_signals and (warm_signal := worker.warm_signal)):
            return
        if worker.handles_shutdown or run_dir.has_signalled(worker_id):
            is_sent = self._send(warm_signal, "", "a warm shutdown")
            self._is_signalled = is_sent or run_dir.has_signalled(worker_id)
        elif not self._is_signalled_early:
            # It holds no task, and normally just dies. One that swallows this gets a warm signal later.
            self._is_signalled_early = True
            self._send(SIGTERM, EARLY, "it is still starting")

    def stop(self) -> None:
        """Send the cold signal, once, if that returns the running tasks to their queue.

        A tapped worker needs no signal: `headroom_tap/drain.py` gives up on its tasks at the same time.
        """
        reading = self._worker.reading
        if self._needs_signals and not self._pushed_back and reading.running.value and may_push_back(reading):
            why = "a cold shutdown, to push its tasks back to the queue"
            self._pushed_back = reading.running.value if self._send(SIGQUIT, "-cold", why) else 0

    def outcome(self, *, ended_in_time: bool) -> Outcome:
        """What became of the tasks that it did not finish, or would if it were killed now."""
        worker = self._worker
        if journal := worker.journal:
            self._slot_losses += worker.take_slot_losses()
            repeats = journal.status.taken_back - self._taken_back
            running = [each for each in journal.entries if not each.is_taken_back]
            outcome = if_killed_with_tap(running, keeps_messages=worker.keeps_messages) + self._slot_losses
            cut_short = journal.status.cut_short - self._cut_short
            return outcome + Outcome(
                requeued=repeats, reason=_RUN_TWICE if repeats else "", cut_short=cut_short
            )
        outcome = self._outcome_with_no_tap(ended_in_time=ended_in_time)
        if self._dropped.unfinished:
            outcome = replace(outcome, requeued=0) + self._dropped
        return (
            allow_for_early_builtins(outcome, worker.reading, acknowledged=self._acknowledged)
            + self._slot_losses
        )

    @property
    def _needs_signals(self) -> bool:
        """Whether the worker must be stopped by signals.

        A tap follows the drain's terms by itself, unless a full volume has kept them from it.
        """
        return self._worker.can_be_stopped and not (
            self._worker.journal and self._run_dir.is_written(DRAIN_TERMS)
        )

    def _send(self, number: Signals, suffix: str, why: str) -> bool:
        """Signal the main process, unless the hook or an earlier sidecar has. Returns whether we did."""
        worker = self._worker
        if not worker.outside:
            return False
        # Not to its group, which would kill the pool's children.
        is_sent = self._run_dir.signal_once(
            worker.origin.id + suffix, partial(worker.outside.process.send, number)
        )
        if is_sent:
            log.info(
                "sending %s to %s (pid %d): %s",
                number.name,
                worker.reading.node.value,
                worker.origin.pid,
                why,
            )
        return is_sent

    def _outcome_with_no_tap(self, *, ended_in_time: bool) -> Outcome:
        worker, tasks, reading = self._worker, self._pushed_back, self._worker.reading
        if not worker.outside:  # Its tap has switched itself off, and it is out of sight.
            return replace(if_killed(reading), estimated=True)
        if tasks and not worker.alive and worker.outside.has_exited_in_order:
            return Outcome(requeued=tasks)
        if tasks:  # Under worker_soft_shutdown_timeout, the tasks run on until the kill.
            is_back = not (reading.running.value or worker.outside.slots.busy)
            return Outcome(requeued=tasks * is_back, delayed=tasks * (not is_back), estimated=True)
        if not worker.alive and (
            ended_in_time or worker.outside.has_exited_in_order or worker.outside.slots.most
        ):
            return worker.outcome_from_outside(worker.outside)
        if not (worker.has_had_handlers or worker.has_consumed):  # It is still importing.
            return Outcome()
        outcome = if_killed(reading)
        # A solo worker that seems idle and has not left may be in a task that only looks like its event loop.
        is_believed = reading.pool_type.value != "solo" and (
            worker.has_consumed or not worker.handles_shutdown
        )
        if outcome.unfinished or is_believed:
            return outcome
        return Outcome(unknown=worker.outside.slots.busy or 1, estimated=True, reason=_NEVER_SEEN)

    def _notice_a_dropped_connection(self) -> None:
        """Note the running tasks that the broker has requeued by closing the worker's connection.

        Celery sends no AMQP heartbeats while it waits for its last tasks, so RabbitMQ gives up on it.
        """
        outside, reading = self._worker.outside, self._worker.reading
        if not outside or self._worker.journal or self._dropped.unfinished or reading.ack.value is Ack.EARLY:
            return
        is_amqp = reading.transport.value == "amqp" or outside.connection.is_amqp
        if (
            reading.transport.value != "redis"
            and reading.running.value != 0
            and outside.connection.has_been_dropped()
        ):
            tasks = reading.running.value or 1
            if is_amqp and reading.ack.value is Ack.LATE:
                self._dropped = Outcome(tasks, estimated=not reading.running.observed, reason=_RUN_TWICE)
            else:
                reason = "the broker dropped the connection: on RabbitMQ, late-ack tasks then run twice"
                self._dropped = Outcome(unknown=tasks, estimated=True, reason=reason)
