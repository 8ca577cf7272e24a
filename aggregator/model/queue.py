"""A queue as the snapshot has it: its tasks, its rates, and its demand on the workers."""

import math
from operator import add
from typing import NamedTuple

from msgspec.structs import astuple

from aggregator.model.worker import REPORT_LAG_SECONDS, Group
from heartbeat.readings import Record, hints, total

RATE_WINDOW_SECONDS = 30.0
"""Rates are means over this long, as KEDA's RabbitMQ scaler has them."""
NEVER_SEEN = (
    "has never been seen bound, consumed or filled, so it reads 0: "
    "check its name, the database number or vhost, and --transport-options"
)


class Tasks(Record, frozen=True):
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
        return Tasks(*map(add, astuple(self), astuple(other)))


class ScheduledWork(Record, frozen=True):
    """What a queue's scheduled tasks mean for its size."""

    load: float = 0
    """The slots that the imminent tasks will keep busy."""
    movable_seconds: float = 0
    """The work in the imminent tasks that a new pod could get, as far as their durations are known."""
    movable_unknown: float = 0
    """How many tasks that a new pod could get have no known duration."""
    unmovable: float = 0
    """The due tasks that are held where no new pod can get them, and were not fetched for a free slot."""

    def __add__(self, other: "ScheduledWork") -> "ScheduledWork":
        return ScheduledWork(*map(add, astuple(self), astuple(other)))


class Durations(NamedTuple):
    """How long the tasks of one name have taken."""

    tasks: float
    mean_seconds: float
    longest_seconds: float
    peak_bytes: int | None = None
    """The most memory that one of them has added to its process."""


class QueuePolicy(NamedTuple):
    """What a queue's own settings do to its tasks, on a broker where each queue has its own."""

    visibility_timeout: float | None = None
    dead_letter_queue: str = ""
    dead_letters: int = 0
    """By how many tasks that has grown in the last hour."""


class Flow(Record, frozen=True):
    """How fast tasks reach a queue, and start from it."""

    started: float = 0
    """Tasks started since the last snapshot."""
    publish_rate: float | None = None
    deliver_rate: float | None = None
    lag_seconds: float = REPORT_LAG_SECONDS
    """How much later than the broker the workers may report a start."""
    by_broker: bool = False
    """Whether the rates are the broker's own, and need nothing from the workers."""

    def __add__(self, other: "Flow") -> "Flow":
        rates = total([self.publish_rate, other.publish_rate]), total([self.deliver_rate, other.deliver_rate])
        lag_seconds = max(self.lag_seconds, other.lag_seconds)
        return Flow(self.started + other.started, *rates, lag_seconds, self.by_broker and other.by_broker)


class Queue(Record, frozen=True):
    """One queue's tasks and rates, and how far they can be trusted."""

    tasks: Tasks
    known: bool
    """It has been seen bound, consumed or filled. On Redis, a mistyped queue otherwise just looks empty."""
    declared: bool = True
    """The broker itself shows that it exists, and not only a worker."""
    unread: bool = False
    """The broker has refused it, or it is still being read, so its counts are only the least."""
    scheduled_work: ScheduledWork = ScheduledWork()
    is_throttled: bool = False
    """Its tasks wait beside free slots, as under a rate limit, so more pods would not help."""
    has_doubtful_durations: bool = False
    """Its backlog is too new to have shown its durations, and those known may be other queues' tasks'."""
    count_lag_seconds: float = 0
    """How late the broker may count its queued tasks."""
    keeps_order: bool = False
    """Its broker gives out no task while an earlier one of the same group is held."""
    running: float = 0
    """Its own tasks in the slots of workers that are not draining, as far as those tell."""
    running_draining: float = 0
    mix: tuple[tuple[float, float], ...] = ()
    """If its queued tasks' names tell it: each name's share of them, and its mean duration."""
    started_at: float = -math.inf
    """When one of its tasks was last seen to start."""
    just_taken: float = 0
    """Held tasks that their workers may not have reported yet."""
    at_risk: str | None = None
    """A warning, if the broker is about to deliver a held task a second time."""
    estimated: bool = False
    flow: Flow = Flow()
    finish_rate: float | None = None
    mean_wait_seconds: float | None = None
    """An estimate from the rate, which is only shown."""
    oldest_wait_seconds: float | None = None
    """How long the longest-waiting due task has waited. 0 if none waits."""
    stalled_seconds: float = 0
    """For how long a task has waited while none has started."""
    needs_holder: bool = False
    """A pod must stay: tasks may run unseen, or scheduled ones would be queued again without it."""
    doubt: str | None = None
    """Why KEDA must not be given its numbers just now."""
    warning: str | None = None


class Demand(Record, frozen=True):
    """Some queues taken together, with each of their workers counted once."""

    tasks: Tasks
    groups: tuple[Group, ...]
    """The queues' workers that are not draining."""
    slots: int
    running: int | None
    """The tasks that run on the ready workers. None if any of them does not tell."""
    flow: Flow
    needs_holder: bool
    has_estimates: bool
    """Whether any of the broker's counts is an estimate."""
    started_at: float
    doubt: str | None
    """Why these numbers are not to be trusted just now."""
    scheduled_work: ScheduledWork
    throttled: float
    """The tasks that wait beside free slots, or in a queue that is unserved."""
    unserved: frozenset[str]
    """The queues that no worker or pool consumes, while others have ready workers: paused, or not in -Q."""

    @property
    def waiting(self) -> float:
        """The tasks that wait for a slot, or are about to."""
        return self.tasks.waiting + self.scheduled_work.load

    @property
    def has_work(self) -> bool:
        """Whether any task waits or is about to, if only to be discarded."""
        return bool(self.tasks.waiting or self.tasks.imminent or self.tasks.expired)

    @property
    def estimated(self) -> bool:
        """Whether the load rests on any estimate or assumption."""
        return self.has_estimates or any(
            hints(each.setup.reading) for each in self.groups if each.setup.is_ready
        )

    @property
    def uncounted(self) -> list[Group]:
        """The ready workers whose starts nothing counts."""
        return [each for each in self.groups if not each.setup.counts_starts and each.setup.is_ready]

    @property
    def load(self) -> float | None:
        """Running and waiting tasks, as a percentage of the ready slots."""
        if self.running is None:
            return None
        # With no slots, expired tasks weigh as much as one task: it takes a worker to discard them.
        waiting = max(self.waiting, 0 if self.slots else min(1, self.tasks.expired))
        blocked = sum(each.slots - (each.running or 0) for each in self.groups if each.setup.is_blocked)
        return 100 * (self.running + blocked + waiting) / max(self.slots, 1)

    def took_since(self, when: float) -> bool:
        """Whether a task of these queues has been taken since then, or any by a worker that does not say."""
        workers = (worker for each in self.groups if not each.setup.is_exact for worker in each.workers)
        return self.started_at > when or any((each.took_at or -math.inf) > when for each in workers)
