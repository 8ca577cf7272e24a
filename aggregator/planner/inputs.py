"""What the planner is told: the user's goal, and one look at the queues."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

HPA_SYNC_SECONDS = 15.0
"""Kubernetes' default time between two decisions of an HPA."""
HPA_HOLD_SECONDS = 300.0
"""The HPA's default stabilization window: it keeps the most pods that were asked for within this long."""
HPA_TOLERANCE = 0.1
"""The HPA ignores a plan that is within this share of the pods that there are."""
MEMORY_SECONDS = 1200.0
"""How long arrivals are usually remembered: enough to see a burst every ten minutes twice."""
ASSUMED_VARIABILITY = 0.5
"""The spread of durations for workers that do not tell theirs: halfway between equal and exponential."""


@dataclass(frozen=True, slots=True)
class Goal:
    """What the user asks for.

    Only the wait is needed, and each of the rest overrides what would be learned.
    """

    wait_seconds: float
    arrival_rate: float | None = None
    task_seconds: float | None = None
    start_seconds: float | None = None
    slots_per_pod: int | None = None
    burst_slots: float | None = None
    max_deliver_rate: float | None = None
    memory_seconds: float = MEMORY_SECONDS


class Capacity(NamedTuple):
    """The pods that are planned for, and then whatever else serves the same queues."""

    ready_pods: int = 0
    starting_pods: int = 0
    slots_per_pod: int | None = None
    prefetching: bool | None = None
    """Whether a full worker takes more tasks."""
    start_seconds: float | None = None
    fixed_slots: int = 0
    """Slots on these queues that no plan controls."""
    peers: int = 0
    """The other pools on these queues that have plans of their own."""
    peer_slots: int = 0
    failed_pods: int = 0
    """The pods that take no tasks and are not about to, though Kubernetes counts them as replicas."""
    most_pods: int | None = None
    """The pool's maxReplicaCount, where that may be read. 0 while its scaling is paused."""
    peers_by_queue: Mapping[str, int] = MappingProxyType({})
    """How many of the peers serve each queue, if not all of them do."""
    unshared: frozenset[str] = frozenset()
    """Where other slots serve only some of the queues: those that are left to this pool alone."""

    @property
    def pods(self) -> int:
        """This pool's pods that are at work, or about to be."""
        return self.ready_pods + self.starting_pods

    @property
    def ready_slots(self) -> int:
        """All the ready slots on these queues, whoever controls them."""
        return self.ready_pods * (self.slots_per_pod or 1) + self.fixed_slots + self.peer_slots

    def of(self, queue: str) -> "Capacity":
        """The part of it that serves one queue."""
        return self._replace(fixed_slots=0, peer_slots=0) if queue in self.unshared else self


class QueueObservation(NamedTuple):
    """One look at one queue."""

    arrived: float = 0
    """Tasks that fell due since the last observation."""
    started: float = 0
    running: float = 0
    """Its tasks that run on any worker, draining ones too."""
    running_draining: float = 0
    queued: float = 0
    reserved: float = 0
    imminent: float = 0
    """The tasks of unknown duration that are about to fall due where a new pod could get them."""
    imminent_seconds: float = 0
    """The work in such tasks whose durations are known."""
    queued_mix: Sequence[tuple[float, float]] = ()
    """If the queued tasks' names tell it: each name's share of them, and its mean duration."""
    oldest_seconds: float = 0
    """How long the longest-waiting task has waited."""
    judged: float = 0
    """The tasks whose waits have been measured since the last observation."""
    late: float = 0
    """How many of the `judged` tasks waited longer than the target."""
    variability: float | None = None
    """The measured variance of durations over their squared mean: 0 if they are all equal."""
    wait_seconds: float | None = None
    """Its target, if that is not the goal's. Infinite for a queue that only shares the trigger's workers."""
    weight: float | None = None
    """How its workers favour it over their other queues. None while it has no worker."""
    is_throttled: bool = False
    """Its tasks wait beside free slots, so more pods would not start them."""
    has_doubtful_durations: bool = False
    """Its backlog is too new to have shown its durations, and those known may be other queues' tasks'."""
    lag_seconds: float = 0
    """How much later than they come its arrivals may be counted."""


class Observation(NamedTuple):
    """One look at a trigger's queues and pods."""

    now: float
    queues: Mapping[str, QueueObservation]
    capacity: Capacity = Capacity()
    needs_a_worker: bool = False
    """There are tasks to discard or to hold, however little work they are."""
    follows_gap: bool = False
    """Nobody counted the tasks since the last observation, so `arrived` and `started` mean nothing."""


@dataclass(frozen=True, slots=True)
class Estimates:
    """What the planner believes, learned or given."""

    arrival_rate: float
    sure_rate: float
    """The arrival rate, less what chance alone could have added."""
    task_seconds: float
    start_seconds: float
    slots_per_pod: int
    prefetching: bool
    reserved: float
    burst_slots: float
    margin: float
    variability: float = ASSUMED_VARIABILITY
    hpa_holds: bool = True
    """Whether the HPA keeps its highest plan for minutes, which makes each peak in the plan dear."""
    lag_seconds: float = 0
    """How much later than it came a burst may have been seen."""

    @property
    def lead_seconds(self) -> float:
        """The time from asking for a pod until it is ready, at the most."""
        return self.start_seconds + HPA_SYNC_SECONDS

    @property
    def remaining_seconds(self) -> float:
        """How long a running task has left. Among uneven tasks, the long ones are those found running."""
        return self.task_seconds * max(1, (1 + self.variability) / 2)


class Need(NamedTuple):
    """A number of slots, the reason for it, and the queue whose target calls for it."""

    slots: float
    reason: str
    queue: str = ""


def counted(number: float, noun: str) -> str:
    """A number with its noun, as in "1 slot". Any part of one counts as one."""
    whole = max(round(number), int(number > 0))
    return f"{whole:,} {noun}{'s' * (whole != 1)}"
