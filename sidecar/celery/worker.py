"""One Celery worker, seen in the process table, through its tap, or both."""

from collections.abc import Sequence
from dataclasses import replace
from signal import SIGINT, SIGTERM, Signals

from heartbeat.models import Finding, State, WorkerReport
from heartbeat.readings import Reading, hints, merge
from sidecar.celery.discovery import handles_shutdown
from sidecar.celery.journals import Journal
from sidecar.celery.process_view import ProcessView
from sidecar.celery.states import Evidence, worker_state
from sidecar.celery.tap_view import tap_reading, unlisted_running
from sidecar.proc import procfs
from sidecar.proc.processes import Origin, Process
from sidecar.run_dir import EARLY

_POLLS_BROKER = {"consuming": True, "disconnected": False}
"""By the tap's phase."""


class CeleryWorker:
    """The WorkerView of a Celery worker."""

    def __init__(self, seen: Process | Journal, hostname: str) -> None:
        self.outside: ProcessView | None = None
        self.journal: Journal | None = None
        self.descendants: Sequence[Process] = ()
        if isinstance(seen, Process):
            self.outside, self.origin = ProcessView(seen, hostname=hostname), Origin.of(seen)
        else:
            ticks = seen.status.lineage_ticks
            times = procfs.time_of(ticks[0]), procfs.time_of(ticks[-1])
            self.origin = Origin(seen.id, seen.pid, ticks[0], *times, leads_container=len(ticks) == 1)
        self.state, self.reason = State.STARTING, ""
        self.has_consumed = False
        self.reading = Reading()

    @property
    def alive(self) -> bool:
        """Whether it still runs, as far as can be seen."""
        return self.journal.alive if self.journal else bool(self.outside and self.outside.process.alive)

    @property
    def can_be_stopped(self) -> bool:
        """Whether it has a tap to stop it, or we may signal it."""
        return bool(self.journal or (self.outside and self.outside.may_signal))

    @property
    def term_is_warm(self) -> bool:
        """Whether SIGTERM is known to let its running tasks finish."""
        return (
            self.journal.status.term_is_warm
            if self.journal
            else bool(self.outside and self.outside.term_is_warm)
        )

    @property
    def handles_shutdown(self) -> bool:
        """Whether Celery's signal handlers are in place."""
        return handles_shutdown(self.outside.process) if self.outside else self.has_consumed

    @property
    def warm_signal(self) -> Signals | None:
        """The signal that lets its tasks finish. None if it is stopping already, and another could do harm.

        SIGINT is warm even under REMAP_SIGTERM, but makes the exit code 1 and must not be repeated.
        """
        is_exiting = self.has_consumed and not self.handles_shutdown
        if is_exiting or (self.state is State.DRAINING and (self.journal or not self.term_is_warm)):
            return None
        return SIGTERM if self.term_is_warm or not self.handles_shutdown else SIGINT

    @property
    def hook_signal(self) -> str:
        """The warm signal's name, or 0 for none, and whether the worker is still starting."""
        name = self.warm_signal.name.removeprefix("SIG") if self.warm_signal else "0"
        return f"{name} {'' if self.handles_shutdown else EARLY}"

    def look(self, known: Reading, finding: Finding, now: float) -> None:
        """Bring the reading and the state up to date."""
        readings, evidence = [known], Evidence(False, None, self.has_consumed, finding)
        # Kept up beside a tap too, to take over without a gap should that switch itself off.
        if outside := self.outside:
            pool_type = self.reading.pool_type.value
            outside.look(self.descendants, pool_type=pool_type, has_consumed=self.has_consumed, now=now)
            readings.append(outside.reading)
            evidence = Evidence(outside.is_leaving, outside.polls_broker, self.has_consumed, finding)
        if self.journal:
            phase = self.journal.status.phase
            readings.append(tap_reading(self.journal.status, self.journal.entries, now))
            evidence = Evidence(
                phase == "draining", _POLLS_BROKER.get(phase), False, replace(finding, consuming=None)
            )
        self.reading = merge(*readings)
        self.state, self.reason = worker_state(evidence)
        self.has_consumed |= self.state is State.READY

    def report(self, now: float) -> WorkerReport:
        """Its part of the heartbeat."""
        outside = self.outside
        active_at = self.journal.status.changed_at if self.journal else outside.active_at if outside else None
        return WorkerReport(
            id=self.origin.id,
            pid=self.journal.pid if self.journal else self.origin.pid,
            state=self.state,
            reason=self.reason,
            age_seconds=round(now - self.origin.started_at, 2),
            reading=self.reading,
            idle_seconds=round(now - active_at, 2) if active_at else None,
            memory_bytes=outside.usage.memory_bytes if outside else None,
            cpu_millicores=outside.usage.cpu_millicores if outside else None,
            hints=hints(self.reading),
            unlisted=unlisted_running(self.journal.entries) if self.journal else (),
        )
