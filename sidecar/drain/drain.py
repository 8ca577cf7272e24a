"""One drain: quiet each worker, stop it near the deadline, and account for the tasks that did not finish."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from heartbeat.models import DrainReport, Outcome
from heartbeat.readings import total
from sidecar.drain.masters import Masters
from sidecar.run_dir import DrainTerms
from sidecar.tap.headroom_tap.container import WHOLE_POD, earliest_for
from sidecar.workers.kind import Shutdown, WorkerKind, WorkerView

log = logging.getLogger(__name__)

PUSH_BACK_SECONDS = 3.0
"""A drain gives up on running tasks this long before the deadline, which leaves time to push them back."""
REPORT_SECONDS = 1.0
"""The outcome is settled this long before the deadline, since the sidecar is killed with the pod."""
_RESTART_SECONDS = 2.0
"""A supervisor that has not restarted a worker within this long is taken not to."""
_OVERDUE_SECONDS = 5.0
"""A pod that outlives its grace period by this much was not being deleted."""


def seconds_for_tasks(grace_seconds: float) -> float:
    """How long a drain waits for running tasks."""
    return grace_seconds - min(PUSH_BACK_SECONDS, grace_seconds / 2)


@dataclass(slots=True)
class _Drained:
    worker: WorkerView
    shutdown: Shutdown
    outcome: Outcome | None = None
    """What became of the worker's tasks. None until it has gone."""


class Drain:
    """Takes the pod's workers out of service, from a request until they have gone."""

    def __init__(
        self,
        kind: WorkerKind[Any],
        *,
        began_at: float,
        grace_seconds: float,
        container_id: str = WHOLE_POD,
        keeps_messages: bool = True,
    ) -> None:
        self._kind = kind
        self._keeps_messages = keeps_messages
        self._masters = Masters()
        self._began_at = self._last_worker_at = began_at
        self._grace_seconds = grace_seconds
        self._drained: dict[str, _Drained] = {}
        self._saw_restart = False
        self._logged: Outcome | None = None
        self._grace_began = {container_id: began_at}
        """When the grace period began, for each container that has asked for its own drain, or WHOLE_POD."""
        self.asked_at = began_at
        """The time of the latest request. It covers the containers that ran by then, or beside a worker."""
        self.unseen = Outcome()
        """What is to be said of any worker that the drain cannot see."""
        self.awaits_unseen = False
        """Whether such a worker is known to run still."""
        self.final = False
        """The sidecar itself was told to stop, so every later worker is covered too."""

    def extend_to(self, container_id: str, *, began_at: float) -> None:
        """Cover another container, or the whole pod, with a grace period of its own."""
        self._grace_began.setdefault(container_id, began_at)

    def deadline_of(self, worker: WorkerView) -> float:
        """When the kubelet kills a worker. Infinite if its container has not asked for a drain."""
        return earliest_for(worker.origin.container_id, self._grace_began) + self._grace_seconds

    @property
    def deadline(self) -> float:
        """The last of its workers' deadlines."""
        deadlines = (self.deadline_of(each.worker) for each in self._drained.values())
        return max(deadlines, default=self._began_at + self._grace_seconds)

    @property
    def terms(self) -> DrainTerms:
        """Which workers are covered, and when the drain gives up on their running tasks."""
        seconds = seconds_for_tasks(self._grace_seconds)
        push_back_at = {container_id: at + seconds for container_id, at in self._grace_began.items()}
        if self.final:
            return DrainTerms(math.inf, math.inf, push_back_at)
        # What `kubectl exec` starts looks like a new container, but a restart follows the last worker's end.
        containers_until = max(self.asked_at, self._last_worker_at)
        workers_until = self.asked_at + self._grace_seconds + _OVERDUE_SECONDS
        return DrainTerms(containers_until, workers_until, push_back_at)

    def is_outlasted_by(self, worker: WorkerView) -> bool:
        """Whether a worker started too late for the terms, which shows that the pod is staying."""
        origin, terms = worker.origin, self.terms
        return origin.container_started_at > terms.containers_until or origin.started_at > terms.workers_until

    def admit(self, worker: WorkerView) -> bool:
        """Take a worker into the drain if the terms cover it. Returns whether it is in the drain."""
        origin = worker.origin
        is_covered = self.deadline_of(worker) < math.inf and not self.is_outlasted_by(worker)
        if is_covered and origin.id not in self._drained:
            self._drained[origin.id] = _Drained(worker, self._kind.shutdown_of(worker))
            self._saw_restart |= origin.started_at > self.asked_at
        return origin.id in self._drained

    def advance(self, now: float) -> None:
        """Do what is due: quiet every worker, and give up on their tasks once the deadline is near."""
        self._kind.announce_drain(self.terms)
        self._masters.hold([each.worker for each in self._remaining()])
        self._last_worker_at = now if self.awaits_unseen else self._last_worker_at
        for each in self._drained.values():
            if each.worker.alive:
                self._last_worker_at = now
                each.shutdown.quiet()
                if self.ran_out_of_time(each.worker):
                    each.shutdown.stop()
            elif each.outcome is None:
                # The kubelet's clock started a little before ours.
                each.outcome = each.shutdown.outcome(ended_in_time=not self._is_late(each.worker, now))
        outcome = self._outcome(now)
        if outcome is not None and outcome != self._logged:
            self._logged = outcome
            when = "reached its deadline" if self.has_workers else "ended"
            level = logging.WARNING if outcome.unfinished else logging.INFO
            log.log(level, "the drain %s after %.1f s: %s", when, now - self._began_at, outcome)

    @property
    def has_workers(self) -> bool:
        """Whether any drained worker still runs."""
        return bool(self._remaining()) or self.awaits_unseen

    @property
    def releases_hook(self) -> bool:
        """Whether the preStop hook may return, since the kubelet's SIGTERM can do no harm."""
        return all(each.shutdown.survives_sigterm for each in self._remaining())

    @property
    def is_powerless(self) -> bool:
        """Whether some worker cannot be stopped, so that waiting only uses up the kubelet's own time."""
        return any(not each.worker.can_be_stopped for each in self._remaining())

    def has_outlived(self, seconds: float, now: float) -> bool:
        """Whether its workers have been gone for this long, and the sidecar has not been told to stop."""
        return not self.final and now - max(self.asked_at, self._last_worker_at) > seconds

    def may_exit(self, now: float) -> bool:
        """Whether the workers are gone, and no supervisor looks about to bring one back."""
        if self.has_workers:
            return False
        if now > self.deadline or not any(each.shutdown.may_be_restarted for each in self._drained.values()):
            return True
        return not self._saw_restart and now - self._last_worker_at > _RESTART_SECONDS

    def report(self, now: float) -> DrainReport:
        """The drain's part of the heartbeat."""
        counts = [each.worker.reading.running.value for each in self._remaining()]
        counts += [None] * self.awaits_unseen
        return DrainReport(
            id=f"{self._began_at:.3f}",
            seconds=round((now if counts else self._last_worker_at) - self._began_at, 2),
            deadline_in_seconds=round(self.deadline - now, 2),
            tasks_left=total(counts),
            outcome=self._outcome(now),
        )

    def outcomes(self, now: float) -> list[tuple[WorkerView, Outcome]]:
        """Each worker that has gone, or whose deadline is at hand, with what became of its tasks."""
        return [
            (each.worker, each.outcome or each.shutdown.outcome(ended_in_time=False))
            for each in self._drained.values()
            if self._is_late(each.worker, now) or not each.worker.alive
        ]

    def ran_out_of_time(self, worker: WorkerView) -> bool:
        """Whether the drain has lasted until the time to give up on this worker's tasks."""
        return self._last_worker_at >= earliest_for(worker.origin.container_id, self.terms.push_back_at)

    def _is_late(self, worker: WorkerView, now: float) -> bool:
        return now >= self.deadline_of(worker) - REPORT_SECONDS

    def _remaining(self) -> Sequence[_Drained]:
        return [each for each in self._drained.values() if each.worker.alive]

    def _outcome(self, now: float) -> Outcome | None:
        if self.has_workers and now < self.deadline - REPORT_SECONDS:
            return None
        outcome = sum((each for _, each in self.outcomes(now)), self.unseen)
        if self._keeps_messages:
            return outcome
        return replace(outcome, parked=0, cut_off=outcome.cut_off + outcome.parked)
