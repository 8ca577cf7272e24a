"""Stops one Celery worker in a drain, by signals unless it has a tap, and accounts for its tasks."""

import logging
from collections import deque
from contextlib import suppress
from dataclasses import replace
from signal import SIGQUIT, SIGTERM, Signals

import psutil

from heartbeat.models import Outcome, State
from heartbeat.readings import Reading, Source
from sidecar.celery.outcomes import if_killed, if_killed_with_tap, may_push_back
from sidecar.celery.worker import CeleryWorker
from sidecar.run_dir import EARLY, RunDir
from sidecar.tap.headroom_tap.journal import DRAIN_TERMS

log = logging.getLogger(__name__)


class CeleryShutdown:
    """The Shutdown of a Celery worker."""

    def __init__(self, worker: CeleryWorker, run_dir: RunDir) -> None:
        self._worker = worker
        self._run_dir = run_dir
        self._is_signalled = self._is_signalled_early = False
        self._pushed_back = 0
        self._last_readings: deque[Reading] = deque(maxlen=2)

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
        """Send the warm signal, once."""
        worker, run_dir, worker_id = self._worker, self._run_dir, self._worker.origin.id
        self._last_readings.append(worker.reading)
        if self._is_signalled or not (self._needs_signals and (warm_signal := worker.warm_signal)):
            return
        if worker.handles_shutdown or run_dir.has_signalled(worker_id):
            self._is_signalled = True
            self._send(warm_signal, "", "a warm shutdown")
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
        worker, tasks = self._worker, self._pushed_back
        if worker.journal:
            return if_killed_with_tap(worker.journal.entries)
        if worker.alive:
            is_pushed_back = tasks and not worker.reading.running.value
            return Outcome(requeued=tasks, estimated=True) if is_pushed_back else if_killed(worker.reading)
        if not worker.outside:  # Its tap has switched itself off, and it is out of sight.
            return replace(if_killed(worker.reading), estimated=True)
        # A kill does not reach all of a worker's processes at once, so the very last look may count too few.
        reading = max((*self._last_readings, worker.reading), key=lambda each: each.running.value or 0)
        if tasks and (ended_in_time or not reading.running.value):
            return Outcome(requeued=tasks, estimated=not ended_in_time)
        if tasks:  # Under worker_soft_shutdown_timeout, the tasks run on until the kill.
            return Outcome(delayed=tasks, estimated=True)
        # A prefork worker outlives its busy children, unless it is killed. Other pools leave no such trace.
        counted = reading.pool_type.value == "prefork" and reading.running.source is Source.PROCESS_TABLE
        return if_killed(reading) if counted or not ended_in_time else Outcome()

    @property
    def _needs_signals(self) -> bool:
        """A tap follows the drain's terms by itself, unless a full volume has kept them from it."""
        return self._worker.can_be_stopped and not (
            self._worker.journal and self._run_dir.is_written(DRAIN_TERMS)
        )

    def _send(self, number: Signals, suffix: str, why: str) -> bool:
        """Signal the main process, unless the hook or an earlier sidecar has. Returns whether we did."""
        worker = self._worker
        if is_first := self._run_dir.claim_signal(worker.origin.id + suffix):
            log.info(
                "sending %s to %s (pid %d): %s",
                number.name,
                worker.reading.node.value,
                worker.origin.pid,
                why,
            )
            with suppress(psutil.Error):
                if worker.outside:  # Not to its group, which would kill the pool's children.
                    worker.outside.process.handle.send_signal(number)
        return is_first
