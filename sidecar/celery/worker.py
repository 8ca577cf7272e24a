"""One Celery worker, seen in the process table, through its tap, or both."""

import dataclasses
from collections.abc import Sequence
from signal import SIGINT, SIGTERM, Signals

from msgspec import convert
from msgspec.structs import replace

from heartbeat.fates import allow_for_early_builtins, if_killed_unseen
from heartbeat.models import Finding, Outcome, State, WorkerReport
from heartbeat.readings import Reading, hints, merge
from heartbeat.usage import Resources, Strain
from sidecar.celery.discovery import handles_shutdown
from sidecar.celery.journals import Journal
from sidecar.celery.outcomes import of_slots_alone, of_slots_with_worker
from sidecar.celery.process_view import ProcessView
from sidecar.celery.states import Evidence, worker_state
from sidecar.celery.tap_view import tap_reading, unlisted_running
from sidecar.proc import procfs
from sidecar.proc.processes import Origin, Process
from sidecar.run_dir import EARLY

_POLLS_BROKER = {"consuming": True, "disconnected": False}
"""Whether a worker polls its broker, by the phase that its tap reports."""
_UNSEEN_END = "nothing shows whether it finished its tasks first"


class CeleryWorker:
    """The WorkerView of a Celery worker."""

    def __init__(self, seen: Process | Journal, hostname: str, *, keeps_messages: bool = True) -> None:
        self.keeps_messages = keeps_messages
        self.acknowledged = 0
        """How many of its running tasks the broker no longer has, by the aggregator's last finding."""
        self._slots_lost = seen.status.slots_lost if isinstance(seen, Journal) else 0
        self.outside: ProcessView | None = None
        self.journal: Journal | None = None
        self.descendants: Sequence[Process] = ()
        if isinstance(seen, Process):
            self.outside = ProcessView(seen, hostname=hostname)
            self.origin = Origin.of(seen)
        else:
            ticks = seen.status.lineage_ticks
            times = procfs.time_of(ticks[0]), procfs.time_of(ticks[-1])
            self.origin = Origin(
                seen.id,
                seen.pid,
                ticks[0],
                *times,
                leads_container=len(ticks) == 1,
                container_id=seen.status.container_id,
            )
        self.state, self.reason = State.STARTING, ""
        self.has_consumed = self.has_had_handlers = self._may_have_tasks = False
        """`_may_have_tasks` is whether it has consumed, or could have where we cannot see that."""
        self.reading = Reading()

    @property
    def alive(self) -> bool:
        """Whether it still runs, as far as can be seen."""
        return self.journal.alive if self.journal else bool(self.outside and self.outside.process.alive)

    @property
    def is_opaque(self) -> bool:
        """Whether it may be consuming unseen: it has no tap, and its sockets are hidden or tell nothing."""
        outside = None if self.journal else self.outside
        is_hidden = outside and not (outside.connection.visible or outside.slots.are_all_starting)
        return bool(is_hidden and self.handles_shutdown)

    @property
    def can_be_stopped(self) -> bool:
        """Whether it has a tap to stop it, or we may signal it."""
        return bool(self.journal or (self.outside and self.outside.process.may_signal))

    @property
    def master(self) -> Process | None:
        """The process that forked this worker. None with a tap, which keeps a replacement from fetching."""
        return self.outside.process.master if self.outside and not self.journal else None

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
            is_loading = outside.slots.are_all_starting and not self.has_consumed
            evidence = Evidence(
                outside.is_leaving, outside.connection.consuming, self.has_consumed, finding, is_loading
            )
        if self.journal:
            phase = self.journal.status.phase
            readings.append(tap_reading(self.journal.status, self.journal.entries, now))
            finding = replace(finding, consuming=None)
            evidence = Evidence(
                phase == "draining", _POLLS_BROKER.get(phase), False, finding, phase == "loading"
            )
        self.reading, self.acknowledged = merge(*readings), finding.acknowledged
        self.state, self.reason = worker_state(evidence)
        self.has_consumed |= self.state is State.READY
        self.has_had_handlers |= self.handles_shutdown
        self._may_have_tasks |= self.has_consumed or (
            self.reading.running.value != 0 and self.handles_shutdown
        )

    def report(self, now: float) -> WorkerReport:
        """This worker's part of the pod's heartbeat."""
        outside = self.outside
        tapped = self.journal.status.usage if self.journal else None
        usage = tapped if tapped and tapped.memory_bytes else outside.usage if outside else None
        active_at = self.journal.status.changed_at if self.journal else outside.active_at if outside else None
        return WorkerReport(
            id=self.origin.id,
            pid=self.journal.pid if self.journal else self.origin.pid,
            state=self.state,
            reason=self.reason,
            age_seconds=round(now - self.origin.started_at, 2),
            reading=self.reading,
            idle_seconds=round(now - active_at, 2) if active_at else None,
            memory_bytes=usage.memory_bytes if usage else None,
            cpu_millicores=usage.cpu_millicores if usage else None,
            strain=convert(tapped, Strain, from_attributes=True) if tapped else None,
            hints=hints(self.reading),
            unlisted=unlisted_running(self.journal.entries) if self.journal else (),
            slots_starting=self._slots_starting,
            is_frozen=bool(outside and outside.is_frozen and not outside.is_leaving),
        )

    @property
    def limits(self) -> Resources:
        """Its container's limits, as its tap reads them."""
        return convert((self.journal and self.journal.status.usage) or {}, Resources, from_attributes=True)

    @property
    def _slots_starting(self) -> int:
        if self.journal:
            return self.journal.status.slots_starting
        return self.outside.slots.expected if self.outside else 0

    @property
    def at_stake(self) -> Outcome:
        """What would become of its tasks, with no journal, if it were killed before the next look."""
        return if_killed_unseen(self.reading) if self._may_have_tasks else Outcome()

    def take_slot_losses(self) -> Outcome:
        """What has become of the tasks of children that died alone, since the last call."""
        outside = of_slots_alone(self.outside.slots.take_cut(), self.reading) if self.outside else Outcome()
        if not self.journal:
            return outside
        count = self.journal.status.slots_lost - self._slots_lost
        self._slots_lost = self.journal.status.slots_lost
        return Outcome(parked=count) if self.keeps_messages else Outcome(cut_off=count)

    def outcome_of_exit(self) -> Outcome:
        """What became of the tasks of a worker with no journal that has gone outside a drain."""
        if not self.outside:  # Its tap has switched itself off, and it has only gone out of sight.
            return Outcome()
        outcome = allow_for_early_builtins(self.outcome_from_outside(self.outside), self.reading)
        return (
            dataclasses.replace(outcome, estimated=True)
            if outcome.unfinished and not self.outside.is_leaving
            else outcome
        )

    def outcome_from_outside(self, outside: ProcessView) -> Outcome:
        """What the process table shows of the end of a worker that has gone."""
        reading, is_orderly = self.reading, outside.has_exited_in_order
        if outside.slots.most and self.has_had_handlers:
            cut = outside.slots.cut_with_worker(is_orderly=is_orderly)
            return of_slots_with_worker(cut, reading)
        # Threads are joined even in a cold shutdown. The other pools are known to wait only in a warm one.
        has_waited = outside.is_drained or reading.pool_type.value == "threads" or reading.running.value == 0
        if not self._may_have_tasks or (is_orderly and has_waited):
            return Outcome()
        if is_orderly or self.state is State.DRAINING or outside.is_drained:
            # Celery's count of running tasks stops at its goodbye.
            tasks = reading.running.value or reading.concurrency.value or 1
            return Outcome(unknown=tasks, estimated=True, reason=_UNSEEN_END)
        return if_killed_unseen(reading)
