"""One drain: stop each worker warmly, push back what will not finish in time, and account for the rest."""

import json
import logging
import math
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from signal import SIGQUIT, SIGTERM, Signals

import psutil

from heartbeat.models import DrainReport, Outcome
from heartbeat.readings import Reading, Source, total
from sidecar import procfs
from sidecar.outcomes import if_killed, if_killed_with_tap, may_push_back
from sidecar.run_dir import EARLY, RunDir
from sidecar.tap.headroom_tap.journal import ORDER
from sidecar.worker import Worker

log = logging.getLogger(__name__)

PUSH_BACK_SECONDS = 3.0
"""Before the deadline: time enough for a cold shutdown to requeue its tasks."""
LAST_WORD_SECONDS = 1.0
"""Before the deadline: time enough to publish the outcome, since the sidecar is killed too."""
_RESTART_SECONDS = 2.0
_OVERDUE_SECONDS = 5.0


@dataclass(slots=True)
class _Leaver:
    worker: Worker
    ended_early: bool = False
    signalled: bool = False
    pushed_back: int = 0
    last_readings: deque[Reading] = field(default_factory=lambda: deque(maxlen=2))
    outcome: Outcome | None = None

    @property
    def is_stopping(self) -> bool:
        return self.worker.is_leaving if self.worker.journal else self.signalled


class Drain:
    def __init__(self, run_dir: RunDir, *, began_at: float, grace_seconds: float) -> None:
        self._run_dir = run_dir
        self._began_at = began_at
        self._grace_seconds = grace_seconds
        self.deadline = began_at + grace_seconds
        self._push_back_at = self.deadline - min(PUSH_BACK_SECONDS, grace_seconds / 2)
        self._leavers: dict[str, _Leaver] = {}
        self._last_worker_at = began_at
        self._saw_restart = False
        self._logged: Outcome | None = None
        self.asked_at = began_at
        """The latest request. It covers the containers that ran by then."""
        self.final = False
        """The sidecar itself was told to stop, so no later worker is spared."""

    def admits(self, worker: Worker) -> bool:
        """A supervisor's new worker is drained too. A restarted container's is not: the pod is staying."""
        if worker.id not in self._leavers:
            same_container = worker.container_started_at <= self.asked_at
            if not (self.final or (same_container and worker.started_at <= self._lapses_at)):
                return False
            self._leavers[worker.id] = _Leaver(worker)
            self._saw_restart |= worker.started_at > self.asked_at
        return True

    def _order(self) -> str:
        """For the taps, which apply the rule of admits() themselves, so as to take nothing meanwhile."""
        times = {"containers_until": self.asked_at, "workers_until": self._lapses_at}
        ticks = {name: math.inf if self.final else round(procfs.ticks_at(at)) for name, at in times.items()}
        return json.dumps({**ticks, "push_back_at": self._push_back_at})

    def advance(self, now: float) -> None:
        is_ordered = self._run_dir.show(ORDER, self._order())
        for leaver in self._leavers.values():
            if leaver.worker.alive:
                self._last_worker_at = now
                leaver.last_readings.append(leaver.worker.reading)
                if not (is_ordered and leaver.worker.journal) and leaver.worker.may_stop:
                    self._stop(leaver)
                    self._meet_deadline(leaver, now)
            elif leaver.outcome is None:
                leaver.outcome = self._outcome_at_exit(leaver, now)
        outcome = self._outcome(now)
        if outcome is not None and outcome != self._logged:
            self._logged = outcome
            when = "reached its deadline" if self._remaining() else "ended"
            level = logging.WARNING if outcome.unfinished else logging.INFO
            log.log(level, "the drain %s after %.1f s: %s", when, now - self._began_at, outcome)

    @property
    def has_workers(self) -> bool:
        return bool(self._remaining())

    @property
    def releases_hook(self) -> bool:
        """Whether the kubelet's SIGTERM can do no harm: it reaches only workers that take it warmly."""
        return all(
            each.is_stopping and each.worker.term_is_warm and each.worker.leads_container
            for each in self._remaining()
        )

    @property
    def is_powerless(self) -> bool:
        """Waiting would only use up the time that the kubelet's own SIGTERM needs."""
        return any(not each.worker.may_stop for each in self._remaining())

    def may_exit(self, now: float) -> bool:
        """Whether the workers are gone, and no supervisor looks about to bring one back."""
        if self._remaining():
            return False
        # A tap needs no sidecar to turn its worker away: the order stays.
        views = (each.worker.outside for each in self._leavers.values() if not each.worker.journal)
        if not any(view.process.container.alive for view in views if view) or now > self.deadline:
            return True
        return not self._saw_restart and now - self._last_worker_at > _RESTART_SECONDS

    def report(self, now: float) -> DrainReport:
        counts = [each.worker.reading.running.value for each in self._remaining()]
        return DrainReport(
            id=f"{self._began_at:.3f}",
            seconds=round((now if counts else self._last_worker_at) - self._began_at, 2),
            deadline_in_seconds=round(self.deadline - now, 2),
            tasks_left=total(counts),
            outcome=self._outcome(now),
        )

    def _remaining(self) -> Sequence[_Leaver]:
        return [leaver for leaver in self._leavers.values() if leaver.worker.alive]

    @property
    def _lapses_at(self) -> float:
        """A pod that outlives its grace period was not being deleted."""
        return self.asked_at + self._grace_seconds + _OVERDUE_SECONDS

    def _stop(self, leaver: _Leaver) -> None:
        worker = leaver.worker
        if leaver.signalled or worker.needs_no_signal:
            return
        if not (worker.handles_shutdown or self._run_dir.has_signalled(worker.id)):
            # It holds no task, and normally just dies. One that swallows this gets a warm signal later.
            if not leaver.ended_early:
                leaver.ended_early = True
                if self._run_dir.claim_signal(worker.id + EARLY):
                    _send(worker, SIGTERM, "it is still starting")
            return
        leaver.signalled = True
        if self._run_dir.claim_signal(worker.id):
            _send(worker, worker.warm_signal, "a warm shutdown")

    def _meet_deadline(self, leaver: _Leaver, now: float) -> None:
        worker, running = leaver.worker, leaver.worker.reading.running.value
        if not (now >= self._push_back_at and running and may_push_back(worker.reading)):
            return
        if not leaver.pushed_back and self._run_dir.claim_signal(f"{worker.id}-cold"):
            leaver.pushed_back = running
            _send(worker, SIGQUIT, "a cold shutdown, to push its tasks back to the queue")

    def _outcome_at_exit(self, leaver: _Leaver, now: float) -> Outcome:
        if leaver.worker.journal:
            return if_killed_with_tap(leaver.worker.journal.slots)
        if not leaver.worker.outside:  # Its tap has switched itself off, and it is out of sight.
            return replace(if_killed(leaver.worker.reading), estimated=True)
        # A kill does not reach all of a worker's processes at once, so the very last look may count too few.
        readings = (*leaver.last_readings, leaver.worker.reading)
        reading = max(readings, key=lambda each: each.running.value or 0)
        # The kubelet's clock started a little before ours.
        in_time = now < self.deadline - LAST_WORD_SECONDS
        if tasks := leaver.pushed_back:
            # Under worker_soft_shutdown_timeout, the tasks run on until the kill.
            if in_time or not reading.running.value:
                return Outcome(requeued=tasks, estimated=not in_time)
            return Outcome(delayed=tasks, estimated=True)
        # A prefork worker outlives its busy children, unless it is killed. Other pools leave no such trace.
        counted = reading.pool_type.value == "prefork" and reading.running.source is Source.PROCESS_TABLE
        return if_killed(reading) if counted or not in_time else Outcome()

    def _outcome(self, now: float) -> Outcome | None:
        if self._remaining() and now < self.deadline - LAST_WORD_SECONDS:
            return None
        return sum(map(_outcome_so_far, self._leavers.values()), Outcome())


def _outcome_so_far(leaver: _Leaver) -> Outcome:
    if leaver.outcome is not None:
        return leaver.outcome
    if leaver.worker.journal:
        return if_killed_with_tap(leaver.worker.journal.slots)
    if leaver.pushed_back and not leaver.worker.reading.running.value:
        return Outcome(requeued=leaver.pushed_back, estimated=True)
    return if_killed(leaver.worker.reading)


def _send(worker: Worker, number: Signals, why: str) -> None:
    """To the main process alone: a signal to the group would kill the pool's children."""
    log.info("sending %s to %s (pid %d): %s", number.name, worker.reading.node.value, worker.pid, why)
    with suppress(psutil.Error):
        if worker.outside:
            worker.outside.process.handle.send_signal(number)
