"""One Sidekiq process, seen in the process table."""

import math
from signal import SIGTERM, SIGTSTP, SIGTTIN

from heartbeat.fates import if_killed_unseen
from heartbeat.models import Finding, Outcome, State, WorkerReport
from heartbeat.readings import MAX_NAME_LENGTH, Ack, Reading, Source, merge, reading_from
from heartbeat.usage import Resources
from sidecar.proc import procfs
from sidecar.proc.processes import Origin, Process
from sidecar.proc.usage import Usage
from sidecar.run_dir import EARLY
from sidecar.sidekiq.command_line import Flags, Title, title_of

_OTHER_THREADS = ("sidekiq.heartbe", "sidekiq.schedul")
"""Sidekiq's threads that run no jobs, by the 15 characters of a name that Linux keeps.

From Sidekiq 7, every other thread whose name begins with "sidekiq." is a processor.
"""
_SCHEDULERS = ("scheduler", "sidekiq.schedul")
_IDLE_THREAD_SECONDS = 5.5
"""An idle processor outlives a quiet by up to 2 s of BRPOP, and 3 s in the thread cache of older Rubies."""
QUIET = "-quiet"
"""The suffix of the claim to send SIGTSTP, in the run directory."""
_IDLE_TITLE = "* ?0 of * stopping*"
"""The title of a quiet process with no jobs, as a shell pattern for the preStop hook."""


def quiet_then_stop(seconds: float) -> str:
    """A `hook_signal`: SIGTSTP, and SIGTERM once the process is idle or these seconds have passed."""
    return f"TSTP {QUIET} TERM {max(0, int(seconds))} {_IDLE_TITLE}"


class SidekiqWorker:
    """The WorkerView of a Sidekiq process."""

    journal = None
    limits = Resources()
    is_opaque = False
    """Its title says when it fetches."""

    def __init__(
        self,
        process: Process,
        hostname: str,
        *,
        queues: tuple[str, ...],
        weights: tuple[int, ...],
        timeout: int | None,
        window_seconds: float,
    ) -> None:
        """Follow a process.

        `window_seconds` is how long a drain lets jobs run before they are pushed back.
        """
        self.process, self.origin = process, Origin.of(process)
        self.timeout, self._window_seconds = timeout, window_seconds
        self.state, self.reason, self.has_consumed = State.STARTING, "", False
        self.looked_at = process.started_at
        self.quiet_at = math.inf
        self.most_running: int | None = None
        """Once it is quiet: the most jobs that it can still be running."""
        self.reading = self._given = reading_from(
            Source.PROCESS_TABLE,
            node=f"{hostname}:{process.pid}"[-MAX_NAME_LENGTH:],
            queues=(names := tuple(each[:MAX_NAME_LENGTH] for each in queues)) or None,
            queue_order=tuple(zip(names, weights, strict=False)) if len(weights) == len(names) > 1 else None,
            ack=Ack.EARLY,
            lists_running=True,
        )
        self._exit = process.follow_exit()
        self._usage = Usage(process.started_at)
        self._names_threads = False
        """Its threads have been seen under the names that we know."""

    @property
    def alive(self) -> bool:
        """Whether it still runs."""
        return self.process.alive

    @property
    def can_be_stopped(self) -> bool:
        """Whether we may signal it."""
        return self.process.may_signal

    @property
    def master(self) -> Process | None:
        """The process that forked it from a loaded app."""
        return self.process.master

    @property
    def has_handlers(self) -> bool:
        """Whether the app has booted. Until then SIGTSTP would suspend it, and it has taken no job."""
        status = self.process.status
        return self.has_consumed or bool(status and status.catches(SIGTSTP, SIGTTIN, SIGTERM))

    @property
    def stop_lead_seconds(self) -> float:
        """How long before a drain gives up on its jobs it must get SIGTERM.

        With an unknown timeout that is at once, as from the kubelet: any later might be too late.
        """
        return self._window_seconds if self.timeout is None else self.timeout

    @property
    def hook_signal(self) -> str:
        """What the preStop hook is to send: SIGTSTP, and SIGTERM once it is idle or its time has come."""
        if not self.has_handlers:
            return f"TERM {EARLY}"
        return quiet_then_stop(self._window_seconds - self.stop_lead_seconds)

    @property
    def has_exited_in_order(self) -> bool | None:
        """Whether it ended by itself, if the kernel has told."""
        return None if (status := self._exit.status()) is None else status == 0

    @property
    def at_stake(self) -> Outcome:
        """What would become of its jobs if it were killed before the next look."""
        return if_killed_unseen(self.reading) if self.has_consumed and self.most_running != 0 else Outcome()

    def take_slot_losses(self) -> Outcome:
        """An empty outcome, since a thread cannot be killed without its process."""
        return Outcome()

    def outcome_of_exit(self) -> Outcome:
        """What became of its jobs, if it has gone outside a drain."""
        return Outcome() if self.has_exited_in_order else self.at_stake

    def look(self, known: Reading, finding: Finding, now: float) -> None:
        """Bring the reading and the state up to date."""
        self.looked_at, title = now, title_of(self.process.command)
        self._usage.look([self.process], now)
        self.has_consumed |= title is not None
        running = self._count_running(title, now) if title else 0
        seen = reading_from(Source.PROCESS_TABLE, running=running, concurrency=title and title.threads)
        self.reading = merge(known, self._given, seen)
        if not title:
            self.state = State.STARTING
            self.reason = "it is not fetching yet: still booting, or unable to reach Redis"
        elif self.quiet_at <= now:
            self.state, self.reason = State.DRAINING, "it is quiet, though not at this sidecar's request"
        else:
            self.state, self.reason = (
                (State.STUCK, finding.stuck) if finding.stuck else (State.READY, "it is fetching")
            )

    def report(self, now: float) -> WorkerReport:
        """This process's part of the pod's heartbeat."""
        return WorkerReport(
            id=self.origin.id,
            pid=self.origin.pid,
            state=self.state,
            reason=self.reason,
            age_seconds=round(now - self.origin.started_at, 2),
            reading=self.reading,
            memory_bytes=self._usage.memory_bytes,
            cpu_millicores=self._usage.cpu_millicores,
            is_frozen=bool(self.process.status and self.process.status.state == "T"),
        )

    def _count_running(self, title: Title, now: float) -> int:
        """How many jobs it runs, by its title, and once it is quiet by its threads too.

        The title is up to one heartbeat old, but in a quiet process each processor thread ends with its job.
        """
        names = procfs.thread_names(self.process.pid)
        processors = sum(
            each == "processor" or (each.startswith("sidekiq.") and each not in _OTHER_THREADS)
            for each in names
        )
        has_scheduler = any(each in _SCHEDULERS for each in names)
        self._names_threads |= has_scheduler and processors >= title.threads
        if title.is_quiet or (self._names_threads and not has_scheduler):
            self.quiet_at = min(self.quiet_at, now)
        if self.quiet_at > now:
            return title.busy
        bounds = [title.busy if title.is_quiet else title.threads, *[processors] * self._names_threads]
        self.most_running = min(bounds)
        is_settled = self._names_threads and now - self.quiet_at > _IDLE_THREAD_SECONDS
        return self.most_running if is_settled else min(self.most_running, title.busy)


def queues_of(flags: Flags) -> tuple[str, ...]:
    """The queues that a Sidekiq process's flags name, unless they may be a shell's variables."""
    return flags.queues if "$" not in "".join(flags.queues) else ()
