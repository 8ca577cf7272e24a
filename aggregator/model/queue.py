"""A queue as the snapshot has it: its tasks, its rates, and its demand on the workers."""

from dataclasses import dataclass, field
from typing import NamedTuple

from aggregator.model.worker import Worker
from heartbeat.models import BEAT_SECONDS, State
from heartbeat.readings import hints

RATE_WINDOW_SECONDS = 30.0
"""Rates are means over this long, as KEDA's RabbitMQ scaler has them."""
REPORT_LAG_SECONDS = BEAT_SECONDS + 1.2
"""The longest from a task's start until a snapshot shows it: one heartbeat, and one sample."""

NEVER_SEEN = (
    "has never been seen bound, consumed or filled, so it reads 0: "
    "check its name, the database number or vhost, and --transport-options"
)


@dataclass(frozen=True, slots=True)
class Tasks:
    """A queue's tasks, by where they are. Counts may be fractions, where they are shared out."""

    queued: float = 0
    reserved: float = 0
    scheduled: float = 0
    imminent: float = 0
    """Scheduled, but near enough to count as demand."""
    stranded: float = 0
    """Due, but held where more pods would not help."""
    unacknowledged: float = 0
    """Reserved, or running with a late ack."""
    expired: float = 0
    """Queued, but past their `expires`, so that a worker will only discard them."""

    @property
    def waiting(self) -> float:
        """The due tasks that a new slot could start."""
        return self.queued + self.reserved

    @property
    def due(self) -> float:
        """Every task that is due and has not started."""
        return self.waiting + self.stranded

    def __add__(self, other: "Tasks") -> "Tasks":
        return Tasks(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))


@dataclass(frozen=True, slots=True)
class Outlook:
    """What a queue's scheduled tasks mean for its size."""

    load: float = 0
    """The slots that the imminent ones will keep busy."""
    movable_seconds: float = 0
    """The work in those of them that a new pod could get, as far as their durations are known."""
    movable_unknown: float = 0
    """How many of those have no known duration."""
    hoarded: float = 0
    """The due tasks that are held where no new pod can get them, and were not fetched for a free slot."""

    def __add__(self, other: "Outlook") -> "Outlook":
        return Outlook(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))


class Durations(NamedTuple):
    """How long the tasks of one name have taken."""

    tasks: float
    mean_seconds: float
    longest_seconds: float


@dataclass(frozen=True, slots=True)
class Flow:
    """How fast tasks reach a queue, and start from it."""

    started: float = 0
    """Tasks started since the last snapshot."""
    publish_rate: float | None = None
    deliver_rate: float | None = None
    lag_seconds: float = REPORT_LAG_SECONDS
    """How much later than the broker the workers may report a start."""
    by_broker: bool = False
    """Whether the rates are the broker's own, and need nothing from the workers."""


@dataclass(frozen=True, slots=True)
class Queue:
    """One queue's tasks and rates, and how far they can be trusted."""

    tasks: Tasks
    known: bool
    """It has been seen bound, consumed or filled. On Redis, a mistyped queue otherwise just looks empty."""
    declared: bool = True
    """The broker itself shows that it exists, and not only a worker."""
    unread: bool = False
    """The broker has refused it, or it is still being read, so its counts are only the least."""
    outlook: Outlook = field(default_factory=Outlook)
    is_throttled: bool = False
    """Its tasks wait for a rate limit, and not for a slot."""
    just_taken: float = 0
    """Held tasks that their workers may not have reported yet."""
    at_risk: str | None = None
    """A warning, if the broker is about to deliver a held task a second time."""
    estimated: bool = False
    flow: Flow = field(default_factory=Flow)
    oldest_wait_seconds: float | None = None
    """How long the longest-waiting due task has waited. 0 if none waits."""
    stalled_seconds: float = 0
    """For how long a task has waited while none has started."""
    needs_holder: bool = False
    """It has scheduled tasks that would come back as queued ones, were their worker to go."""
    doubt: str | None = None
    """Why KEDA must not be given its numbers just now."""
    warning: str | None = None


class Throughput(NamedTuple):
    """A queue's tasks finished a second, and an estimate of its mean wait."""

    finish_rate: float | None = None
    wait_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Demand:
    """Some queues taken together, with each of their workers counted once."""

    tasks: Tasks
    workers: tuple[Worker, ...]
    """The queues' workers that are not draining."""
    slots: int
    running: int | None
    """The tasks that run on the ready workers. None if any of them does not tell."""
    publish_rate: float | None
    deliver_rate: float | None
    rates_estimated: bool
    """Some worker's starts had to be shared between these queues and others."""
    rates_by_broker: bool
    needs_holder: bool
    took_at: float | None
    has_estimates: bool
    """Whether any of the broker's counts is an estimate."""
    doubt: str | None
    """Why these numbers are not to be trusted just now."""
    outlook: Outlook = field(default_factory=Outlook)
    throttled: float = 0
    """Those of the waiting tasks that wait for a rate limit."""

    @property
    def waiting(self) -> float:
        """The tasks that wait for a slot, or are about to."""
        return self.tasks.waiting + self.outlook.load

    @property
    def has_work(self) -> bool:
        """Whether any task waits or is about to, if only to be discarded."""
        return bool(self.tasks.waiting or self.tasks.imminent or self.tasks.expired)

    @property
    def estimated(self) -> bool:
        """Whether the load rests on any estimate or assumption."""
        readings = (each.reading for each in self.workers if each.state is State.READY)
        return self.has_estimates or any(map(hints, readings))

    @property
    def load(self) -> float | None:
        """Running and waiting tasks, as a percentage of the ready slots."""
        if self.running is None:
            return None
        # With no slots, expired tasks weigh as much as one task: it takes a worker to discard them.
        waiting = max(self.waiting, 0 if self.slots else min(1, self.tasks.expired))
        blocked = sum(each.slots - (each.running or 0) for each in self.workers if each.blocked)
        return 100 * (self.running + blocked + waiting) / max(self.slots, 1)
