"""What a sidecar publishes, and what the aggregator leaves for it.

Both are stored data. A reader ignores fields that it does not know, so a new field needs only a default;
any other change needs a new VERSION, and every version has `version`, `pool` and `state`. Times are
durations, because the pods' clocks are not trusted.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from heartbeat.activity import Batch
from heartbeat.readings import Count, Name, Reading, Record, Seconds, Total
from heartbeat.usage import Resources, Strain

BEAT_SECONDS = 2.0
"""Between heartbeats: the same as Celery's own, and about 2 millicores of the sidecar's."""
STALE_SECONDS = 10.0
"""A pod is stale after five missed heartbeats, which a short stall does not cause."""
UNSEEN_SECONDS = 30.0
"""A worker that has not been seen to start after this long may be at work out of the sidecar's sight."""
MAX_HEARTBEAT_BYTES = 1024 * 1024
"""Far above a pod of many tapped workers. A larger heartbeat is skipped."""

VERSION: Literal[1] = 1


class State(StrEnum):
    """The state of a worker, or of a pod."""

    STARTING = "starting"
    READY = "ready"
    DISCONNECTED = "disconnected"
    STUCK = "stuck"
    DRAINING = "draining"
    STOPPED = "stopped"


LOADING = "none of its pool processes can run a task yet: see what worker_process_init does"
"""The reason of a worker that is starting, though Celery says that it consumes."""


@dataclass(frozen=True, slots=True)
class PodIdentity:
    """Which pod a sidecar is in."""

    namespace: Name
    name: Name
    uid: Name
    hostname: Name

    @property
    def id(self) -> str:
        """A key that no other pod has, not even a later one of the same name."""
        return f"{self.namespace}/{self.name}/{self.uid}"


class WorkerReport(Record, frozen=True):
    """What a sidecar says about one worker."""

    id: Name
    """Tells this run of the worker from any other in the pod."""
    pid: int
    state: State
    reason: str
    age_seconds: Seconds
    reading: Reading
    idle_seconds: Seconds | None = None
    """The time since a task last started or ended, where the sidecar can tell."""
    memory_bytes: Total | None = None
    """That of all its processes, with each shared page counted once."""
    cpu_millicores: Count | None = None
    hints: tuple[str, ...] = ()
    unlisted: tuple[tuple[Name, Name, Count], ...] = ()
    """The running tasks that its reading has no room to list, counted by queue and name."""
    is_frozen: bool = False
    """Its processes show that it cannot be at work, whatever its counts say."""
    slots_starting: Count = 0
    """The slots whose processes are still starting, and so are neither busy nor free."""
    strain: Strain | None = None


@dataclass(frozen=True, slots=True)
class Outcome:
    """What became of the tasks that a worker did not finish. An empty one claims that there were none."""

    requeued: Count = 0
    delayed: Count = 0
    cut_off: Count = 0
    estimated: bool = False
    parked: Count = 0
    unknown: Count = 0
    """The most tasks that may have been cut off, beyond those that are known to have been."""
    reason: str = ""
    """What the counts alone do not say."""
    cut_short: Count = 0
    """The tasks that a time limit or a revocation ended, as it would have at any other time."""

    def __add__(self, other: "Outcome") -> "Outcome":
        return Outcome(
            self.requeued + other.requeued,
            self.delayed + other.delayed,
            self.cut_off + other.cut_off,
            self.estimated or other.estimated,
            self.parked + other.parked,
            self.unknown + other.unknown,
            self.reason or other.reason,
            self.cut_short + other.cut_short,
        )

    @property
    def by_fate(self) -> dict[str, int]:
        """The count for each fate, from the mildest to the worst."""
        return {fate: getattr(self, fate) for fate in ("requeued", "delayed", "parked", "unknown", "cut_off")}

    @property
    def unfinished(self) -> int:
        """All the tasks that are not known to have finished."""
        return sum(self.by_fate.values())

    def __str__(self) -> str:
        cut_short = f"{self.cut_short} ended by a time limit or a revocation" * bool(self.cut_short)
        if not self.unfinished:
            return cut_short or "every running task finished" + " (estimated)" * self.estimated
        parked = f"{self.parked} parked, " if self.parked else ""
        counts = f"{self.requeued} requeued, {parked}{self.delayed} delayed, {self.cut_off} cut off"
        counts += cut_short and f", {cut_short}"
        counts += f", up to {self.unknown} unknown" * bool(self.unknown) + " (estimated)" * self.estimated
        return f"{counts}: {self.reason}" if self.reason else counts


@dataclass(frozen=True, slots=True)
class Ending:
    """The end of a worker with no journal, or of one of its slots, that may have cost tasks."""

    id: Name
    """The worker's own, or one made from it. A later Ending with this id corrects this one."""
    node: Name
    pid: int
    cause: str
    outcome: Outcome
    age_seconds: Seconds = 0


@dataclass(frozen=True, slots=True)
class DrainReport:
    """How far a drain has got."""

    id: Name
    seconds: Seconds
    deadline_in_seconds: Seconds
    tasks_left: Count | None
    outcome: Outcome | None = None
    """Set once the drain is over, or its deadline is at hand."""


class Heartbeat(Record, frozen=True):
    """All that a sidecar says about its pod."""

    version: Literal[1]
    pod: PodIdentity
    pool: Name
    state: State
    grace_seconds: Seconds
    age_seconds: Seconds
    workers: tuple[WorkerReport, ...]
    drain: DrainReport | None = None
    problems: tuple[str, ...] = ()
    activity: tuple[Batch, ...] = ()
    """The latest batches of the pod's taps, oldest first."""
    endings: tuple[Ending, ...] = ()
    """The latest ends of workers that keep no journal."""
    taps_off: tuple[str, ...] = ()
    """Why each tap that has switched itself off did so."""
    runs_scheduler: bool = False
    """The pod sends periodic tasks, as only one pod should."""
    keeps_messages: bool = True
    """Whether the messages of its workers' tasks may be put in the state Redis."""
    is_blind: bool = False
    """The sidecar sees no other container's processes, and no tap has reported to it."""
    usage: tuple[str, ...] = ()
    """For each batch of `activity`: its rows of usage, as JSON."""
    resources: Resources | None = None


class Stored(Record, frozen=True):
    """What Redis has of one pod."""

    pod_id: str
    at: float
    """When its sidecar was last heard."""
    written_at: float
    """When its heartbeat was stored. Since then it has only aged."""
    text: bytes | None
    """The heartbeat, not yet checked. None if the reader has it already."""


class Finding(Record, frozen=True):
    """What the aggregator has learned about one worker."""

    reading: Reading = Reading()
    consuming: bool | None = None
    """True while Celery's heartbeats come, False after its goodbye, None when it says nothing."""
    stuck: str | None = None
    blocked: str | None = None
    acknowledged: Count = 0
    """How many of a draining worker's running tasks the broker is seen not to have."""
    limits: tuple[tuple[Name, Name], ...] = ()
    """Each of its queues from which a policy of the broker's may drop tasks, with that policy's setting."""


Findings = dict[str, Finding]
"""The findings for one pod, by worker id."""
