"""What the aggregator needs from a broker: one small protocol for each capability."""

import math
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Protocol

from aggregator.brokers.samples import Horizon, QueueSample
from aggregator.brokers.sightings import Sighting
from aggregator.model.fleet import Fleet


@dataclass(frozen=True, slots=True)
class Reply:
    """One worker's reply to one remote control command."""

    node: str
    command: str
    body: object


@dataclass(frozen=True, slots=True)
class Delivery:
    """One delivery of a task to one worker."""

    tag: str
    queue: str
    received_at: float
    poll_seconds: float = 0
    """For how long that worker's last poll may go on taking tasks after its death."""


@dataclass(frozen=True, slots=True)
class Envelope:
    """What parking needs to know of a message."""

    task_id: str
    is_whole: bool
    list_key: str | None
    """The Redis list that it would go back to. None on other brokers."""
    expires: float = math.inf
    """From this time on, a worker would discard it."""


@dataclass(frozen=True, slots=True, eq=False)
class Queued:
    """A message in a window. It equals only itself, since a queue may hold two copies of one message."""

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
        """Put the messages in this order, atomically. Any that have gone or may not move are left alone."""


class MalformedError(ValueError):
    """The bytes are not a message of this broker's."""


class UnreadableError(MalformedError):
    """A well-formed message in another serializer than JSON."""


class RefusedError(ValueError):
    """The broker has refused a message, and trying again unasked would be useless or unsafe."""


class Restorer(Protocol):
    """Restores a dead worker's held tasks, on a broker that does not notice a worker's death."""

    async def held_message(self, delivery: Delivery) -> bytes | None:
        """The message of a held task. Empty if it cannot be shown, and None once it is no longer held."""

    async def restore(self, delivery: Delivery, message: bytes) -> bool:
        """Put a held task back in its queue, if it is still held."""

    async def discard(self, delivery: Delivery) -> None:
        """Acknowledge a held task, if it is still held."""


class QueueReader(Protocol):
    """Counts the tasks in queues, without taking any."""

    @property
    def caught_up(self) -> bool:
        """Whether the last sample saw every held task."""

    async def sample(self, queues: Collection[str], horizon: Horizon, fleet: Fleet) -> dict[str, QueueSample]:
        """Read these queues, and any other from which a worker is seen to hold tasks."""

    async def has_grown(self, queues: Collection[str]) -> bool:
        """Whether a task has come since the last sample. It is cheap enough to ask many times a second."""

    @property
    def sightings(self) -> Mapping[str, Sighting]:
        """The messages that have been seen lately, by `task_key`. A broker that hides them has none."""


class Requeuer(Protocol):
    """Puts parked tasks back in their queues."""

    def envelope_of(self, message: bytes, queue: str) -> Envelope:
        """What must be known of a message to park it. Raises MalformedError."""

    async def requeue(self, message: bytes, *, queue: str, ticket: str) -> None:
        """Queue a parked task, once for each ticket where the broker allows."""


class EventStream(Protocol):
    """Events that workers publish through the broker."""

    async def listen(self, *, on_start: Callable[[], object], on_event: Callable[[bytes], None]) -> None:
        """Subscribe, call `on_start`, and pass on each event's JSON until the connection fails."""


class RevocationStream(Protocol):
    """The revocations that are broadcast to the workers."""

    async def listen(
        self, *, on_start: Callable[[], object], on_revoked: Callable[[list[str]], None]
    ) -> None:
        """Pass on texts as `heartbeat/revocations.py` stores them, until the connection fails."""


class RemoteControl(Protocol):
    """Sends commands to workers, and collects their replies."""

    async def ask(self, nodes: Collection[str], commands: Mapping[str, Mapping[str, object]]) -> None:
        """Send these commands, each with its arguments, to these workers."""

    async def replies(self) -> list[Reply]:
        """The replies that have come since the last call. Later ones are dropped unless calls go on."""


class Reorderer(Protocol):
    """Changes the order of queued tasks."""

    async def windows(self, queues: Collection[str], now: float) -> Mapping[str, Sequence[Window]]:
        """For each queue, a window on each priority level that holds a message."""


@dataclass(frozen=True, slots=True)
class Identity:
    """Which broker this is, to compare with what a worker reports: SCHEME://HOST:PORT/DATABASE."""

    scheme: str
    servers: Collection[str]
    database: str
    info: Callable[[], Awaitable[Mapping[str, object]]] | None = None
    """Redis's INFO server, which has its run id."""

    def has_database(self, broker: str) -> bool:
        """Whether a worker's broker is of this kind, and has this database or vhost."""
        scheme, _, rest = broker.partition("://")
        return (scheme, rest.partition("/")[2]) == (self.scheme, self.database)

    def is_named(self, broker: str) -> bool:
        """Whether it has our own name for the server. One with no dot differs from namespace to namespace."""
        server = broker.partition("://")[2].partition("/")[0]
        return "." in server and server in self.servers


@dataclass(frozen=True, kw_only=True)
class Broker:
    """The capabilities of one broker. Those that it lacks are None."""

    queues: QueueReader
    requeuer: Requeuer
    restorer: Restorer | None = None
    """None where the broker itself restores a dead worker's tasks."""
    reorderer: Reorderer | None = None
    revocations: RevocationStream | None = None
    memory_info: Callable[[], Awaitable[Mapping[str, object]]] | None = None
    """Redis's INFO memory, on a broker that may evict."""
    identity: Identity | None = None
    """None where workers do not say which broker they use."""
    has_schedule: Callable[[], Awaitable[bool]] | None = None
    """Whether it holds periodic tasks that every worker takes a part in sending."""
