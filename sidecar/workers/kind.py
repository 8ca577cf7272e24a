"""The seam for a kind of worker: how to recognise one, read it, quiet it and stop it.

`celery/` and `sidekiq/` have these methods without importing this module. `service.py` chooses the kind.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeVar

from heartbeat.in_flight import InFlightTask
from heartbeat.models import Finding, Outcome, State, WorkerReport
from heartbeat.readings import Reading
from heartbeat.usage import Resources
from sidecar.proc.processes import Origin, Process, ProcessTable
from sidecar.run_dir import DrainTerms


class TaskJournal(Protocol):
    """The tasks that one worker has, kept where they can be read after its death."""

    id: str
    node: str
    pid: int
    alive: bool
    cause: str
    """Why its tasks were cut off, if not by the end of the whole worker."""

    @property
    def broker(self) -> tuple[str, str, float]:
        """The `broker`, `broker_id` and `poll_seconds` of its record's header."""

    def tasks(self, *, older_than: float | None = None) -> Mapping[str, InFlightTask]:
        """Its tasks at the last look, or those from before a time, each under a name that no other has."""

    def message_of(self, name: str) -> bytes | None:
        """The message of one of the last `tasks()` that `has_message`.

        None if the task has ended since, and then `tasks()` no longer has it.
        """

    def remove(self) -> None:
        """Delete a dead worker's journal, once Redis has what it held."""


class Shutdown(Protocol):
    """One worker's part in a drain. Each method may be called again and again."""

    @property
    def survives_sigterm(self) -> bool:
        """Whether the kubelet's SIGTERM would now reach the worker, and leave its tasks running."""

    @property
    def may_be_restarted(self) -> bool:
        """Whether a supervisor could start another in its place that only a running sidecar would stop."""

    def quiet(self) -> None:
        """Have the worker take no more tasks, and exit once its running ones have ended."""

    def stop(self) -> None:
        """The deadline is near: have the worker push back its running tasks, where that is safe."""

    def outcome(self, *, ended_in_time: bool) -> Outcome:
        """What became of the tasks that it did not finish, or would if it were killed now."""


class WorkerView(Protocol):
    """One worker, as its kind follows it: its reading, its state, and what a drain needs to know."""

    origin: Origin
    reading: Reading
    state: State
    reason: str
    has_consumed: bool

    @property
    def alive(self) -> bool:
        """Whether it still runs, as far as can be seen."""

    @property
    def is_opaque(self) -> bool:
        """Whether it may be consuming, with nothing that would show it."""

    @property
    def can_be_stopped(self) -> bool:
        """Whether the sidecar has the means to stop it."""

    @property
    def master(self) -> Process | None:
        """The process that forked it and might fork another, unless that one would refuse tasks by itself."""

    @property
    def journal(self) -> TaskJournal | None:
        """Its journal, if it keeps one."""

    @property
    def limits(self) -> Resources:
        """Its container's limits, where it can tell them itself."""

    @property
    def hook_signal(self) -> str:
        """What the preStop hook should send it if the sidecar is down, as `prestop.sh` reads it."""

    @property
    def at_stake(self) -> Outcome:
        """What would become of its tasks, with no journal, if it were killed before the next look."""

    def take_slot_losses(self) -> Outcome:
        """What has become of the tasks of slots that died alone, since the last call."""

    def outcome_of_exit(self) -> Outcome:
        """What became of the tasks of a worker with no journal that has gone outside a drain."""

    def look(self, known: Reading, finding: Finding, now: float) -> None:
        """Bring the reading and the state up to date, given the settings and the aggregator's finding."""

    def report(self, now: float) -> WorkerReport:
        """This worker's part of the pod's heartbeat."""


View = TypeVar("View", bound=WorkerView)


class WorkerKind(Protocol[View]):
    """Finds the workers of one kind in this pod."""

    name: str
    unseen_signal: str
    """The `hook_signal` for a Sidekiq process that only the preStop hook can find."""
    new_activity: Sequence[tuple[float, str, str]]
    """The batches of activity that the last look found, each as its time, its rows and their usage."""
    taps_off: Sequence[str]
    """Why each live worker that was to keep a journal does not."""
    runs_scheduler: bool
    """Whether the pod sends periodic tasks, as only one pod should."""
    revoked: dict[str, float]
    """The revocations to store, each with when its task is due. Whoever stores one takes it out."""

    @property
    def has_unseen_worker(self) -> bool:
        """Whether a worker that keeps no journal is known to run, and cannot be seen."""

    @property
    def problems(self) -> Sequence[str]:
        """What would keep a drain from saving the tasks, each in the form "cause: fix"."""

    def find_workers(self, table: ProcessTable) -> Sequence[View]:
        """The pod's workers as they are now. A worker keeps its view from one call to the next."""

    def dead_journals(self) -> Sequence[TaskJournal]:
        """The journals that dead workers have left."""

    def announce_drain(self, terms: DrainTerms | None) -> None:
        """Tell a drain's terms to workers that can follow them by themselves. None withdraws them."""

    def announce_revoked(self, texts: Sequence[bytes]) -> None:
        """Tell the stored revocations to workers that can take them."""

    def announce_notices(self, killers: Sequence[str], limits: Mapping[str, str]) -> None:
        """Tell workers that can take them the ids of tasks to park, and each queue's limiting policy."""

    def shutdown_of(self, worker: View) -> Shutdown:
        """Prepare to drain a worker. Nothing is sent to it yet."""
