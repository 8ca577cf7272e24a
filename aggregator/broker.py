"""All that the aggregator needs from a broker."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple, Protocol

MAX_SAMPLED_QUEUES = 10_000
"""Those that triggers name come first."""


class Rates(NamedTuple):
    published: float
    delivered: float


@dataclass(frozen=True, slots=True)
class Totals:
    """What a broker that cannot show its messages says instead."""

    consumers: int
    unacknowledged: int | None = None
    rates: Rates | None = None
    lag_seconds: float = 0
    """How old the last two may be."""
    has_gone_blank: bool = False
    """It had a backlog and consumers, and has shown neither since: as does a quorum queue with no leader."""


@dataclass(slots=True)
class QueueSample:
    """One queue as the broker has it. A held task has gone to some worker, and is not yet acknowledged."""

    queued: float = 0
    queued_scheduled: float = 0
    queued_imminent: float = 0
    """Those of the scheduled tasks that are about to fall due."""
    held: Counter[str] = field(default_factory=Counter)
    """Due tasks, by name."""
    held_scheduled: float = 0
    held_imminent: float = 0
    held_lately: float = 0
    """Due, but too recently for a sidecar to have reported it."""
    held_long: float = 0
    held_expired: float = 0
    """Past the visibility timeout: any live worker would put them back in the queue."""
    held_at_risk: float = 0
    """Near that timeout or bound to pass it, and so to be delivered twice."""
    published: int = 0
    """Seen to arrive since the last sample. A task that is taken at once is not seen."""
    delivered: int = 0
    """Seen to leave for a worker since the last sample, likewise."""
    declared: bool = False
    estimated: bool = False
    totals: Totals | None = None
    doubt: str | None = None
    """Why this queue could not be read."""
    warning: str | None = None

    @property
    def messages(self) -> float:
        return self.queued + self.queued_scheduled + self.held.total() + self.held_scheduled


@dataclass(frozen=True, slots=True)
class Horizon:
    now: float
    lead_seconds: Callable[[str], float]
    """For a queue: how far ahead a scheduled task is imminent."""
    long_seconds: float


@dataclass(frozen=True, slots=True)
class Reply:
    node: str
    command: str
    body: object


@dataclass(frozen=True, slots=True)
class Delivery:
    """One handing of a task to one worker."""

    tag: str
    queue: str
    received_at: float


@dataclass(frozen=True, slots=True)
class Envelope:
    task_id: str
    is_whole: bool
    list_key: str | None


@dataclass(frozen=True, slots=True, eq=False)
class Queued:
    """One stay of one message in a window. Two copies of a message are not equal."""

    tag: str
    task_id: str = ""
    name: str = ""
    retries: int = 0
    _: KW_ONLY
    size_bytes: int
    payload_bytes: int | None = None
    is_movable: bool


class Window(Protocol):
    """The messages that workers will take next from one priority level of a queue."""

    name: str
    messages: list[Queued]

    async def rearrange(self, order: Sequence[Queued]) -> None:
        """Atomically. Those that have gone are left out, and those that are not movable keep their places."""


class MalformedError(ValueError):
    """Not a message of this broker's."""


class RefusedError(ValueError):
    """The broker has not taken a message, and it is of no use or not safe to try again unasked."""


class Holdings(Protocol):
    """The held tasks of a broker that does not notice a worker's death."""

    async def held_message(self, delivery: Delivery) -> bytes | None:
        """None once it has been acknowledged, or restored."""

    async def restore(self, delivery: Delivery, message: bytes) -> bool:
        """Put a held task back in its queue, if it is still held."""

    async def discard(self, delivery: Delivery) -> None:
        """Acknowledge a held task, if it is still held."""


class Broker(Protocol):
    @property
    def caught_up(self) -> bool:
        """Whether the last sample saw all held tasks."""

    @property
    def holdings(self) -> Holdings | None:
        """None where the broker itself restores a dead worker's tasks."""

    async def sample(self, queues: Collection[str], horizon: Horizon) -> dict[str, QueueSample]:
        """These queues, and any other from which a worker is seen to hold tasks."""

    async def has_grown(self, queues: Collection[str]) -> bool:
        """A check cheap enough to make many times a second: has a task come since the last sample?"""

    async def listen(self, *, on_start: Callable[[], None], on_event: Callable[[object], None]) -> None:
        """Pass on the workers' online, heartbeat and offline events, until the connection fails."""

    async def ask(self, nodes: Collection[str], commands: Mapping[str, Mapping[str, object]]) -> None:
        """Send remote control commands, with their arguments."""

    async def replies(self) -> list[Reply]:
        """The replies that have come since the last call. Later ones are dropped unless calls go on."""

    def envelope_of(self, message: bytes, queue: str) -> Envelope: ...

    async def requeue(self, message: bytes, *, queue: str, ticket: str) -> None:
        """Queue a parked task, once for each ticket."""


class OrderableBroker(Protocol):
    async def listen_to_tasks(self, *, on_event: Callable[[object], None]) -> None:
        """Pass on the events of tasks that are received or succeed. Some come as lists."""

    async def windows(self, queues: Collection[str], now: float) -> Mapping[str, Sequence[Window]]:
        """For each of these queues, one for each level that holds a message."""
