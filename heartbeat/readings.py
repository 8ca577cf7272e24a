"""What is known about a worker, where each value came from, and how partial views combine."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from enum import StrEnum
from types import MappingProxyType
from typing import Annotated, Any, Generic, TypeVar, cast

from msgspec import Meta, Struct
from msgspec.structs import astuple, replace
from pydantic import (
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

DEFAULT_QUEUE = "celery"
MAX_NAME_LENGTH = 512
"""Of a queue, task, pool or node: twice what AMQP and Kubernetes allow."""
MAX_COUNT = 10_000_000
"""Of one worker's tasks or slots. Anything larger is garbage, and would swamp a sum."""

# Each bound is given for both pydantic and msgspec.
Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH), Meta(max_length=MAX_NAME_LENGTH)]
Count = Annotated[int, Field(ge=0, le=MAX_COUNT), Meta(ge=0, le=MAX_COUNT)]
Total = Annotated[int, Field(ge=0, lt=2**53), Meta(ge=0, lt=2**53)]
Seconds = Annotated[float, Field(allow_inf_nan=False), Meta(ge=-1e9, le=1e9)]
"""In a heartbeat, which msgspec reads, every time is a duration, and is at most 31 years."""

T = TypeVar("T")
N = TypeVar("N", int, float)


class Record(Struct, frozen=True, gc=False, omit_defaults=True):
    """A value that is quick to make, since a large fleet has thousands each second. It is in no cycle."""


def _or_none(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    with suppress(ValidationError):
        return validate(value)
    return None


OrNone = WrapValidator(_or_none)
"""Makes an invalid value None, for a field that is the user's to fill and should not spoil the rest."""


class Source(StrEnum):
    """Where a value came from, strongest first."""

    SETTINGS = "settings"
    TAP = "tap"
    CELERY = "celery"
    SIDEKIQ = "sidekiq"
    PROCESS_TABLE = "process table"
    ASSUMED = "assumed"
    UNKNOWN = "unknown"


_UNOBSERVED = frozenset({Source.ASSUMED, Source.UNKNOWN})


class Ack(StrEnum):
    """When a worker acknowledges its tasks: as they start, as they end, or some of each."""

    EARLY = "early"
    LATE = "late"
    MIXED = "mixed"


class Fact(Record, Generic[T], frozen=True):
    """A value, and where it came from."""

    value: T | None
    source: Source

    @property
    def observed(self) -> bool:
        """Whether some source has really seen or been told the value."""
        return self.source not in _UNOBSERVED


UNKNOWN: Fact[Any] = Fact(None, Source.UNKNOWN)


class Task(Record, frozen=True):
    """One task, for a source that can see that far. Never its arguments."""

    name: Name
    queue: Name
    state: Name
    """Running, reserved or scheduled; or how it ended."""
    age_seconds: Seconds
    """The time since it started, came or ended."""
    duration_seconds: Seconds | None = None
    id: Name | None = None
    payload_bytes: Total | None = None
    retries: Count | None = None
    """Like the duration and the size, this is given once it has ended."""


class Tally(Record, frozen=True):
    """One worker's tasks from one queue."""

    running: Count = 0
    reserved: Count = 0
    scheduled: Count = 0
    unacknowledged: Count = 0
    """The running tasks that the broker still has, as with late ack."""
    started: Total = 0
    outcomes: Mapping[Name, Total] = MappingProxyType({})
    oldest_seconds: Seconds = 0
    """The longest that the worker has held one of the reserved tasks while it was due."""
    fell_due: Count = 0
    """The reserved tasks that the worker took before their ETA."""


class Reading(Record, frozen=True, cache_hash=True):
    """One source's view of one worker, or the merge of several."""

    node: Fact[Name] = UNKNOWN
    queues: Fact[tuple[Name, ...]] = UNKNOWN
    queue_order: Fact[tuple[tuple[Name, Count], ...]] = UNKNOWN
    """Its queues with their weights, all 0 for strict priority. Unknown if it takes them in turn."""
    concurrency: Fact[Count] = UNKNOWN
    running: Fact[Count] = UNKNOWN
    pool_type: Fact[Name] = UNKNOWN
    recycles: Fact[bool] = UNKNOWN
    """Whether it replaces its children after so many tasks, or so much memory."""
    prefetch: Fact[Count] = UNKNOWN
    fits: Fact[bool] = UNKNOWN
    """Whether it fetches only what it is about to start."""
    hands_back: Fact[bool] = UNKNOWN
    """Whether it gives back a due task that it has no slot for."""
    why_unfitted: Fact[Name] = UNKNOWN
    """Why its tap, though told to fit the prefetch, leaves that to Celery."""
    rate_limited: Fact[tuple[Name, ...]] = UNKNOWN
    """The names of the tasks that it holds back by a rate limit."""
    unpolled: Fact[tuple[Name, ...]] = UNKNOWN
    """Those of its queues whose tasks come by broadcast, so that it never takes from their lists."""
    overheld: Fact[tuple[Name, ...]] = UNKNOWN
    """Those of its queues whose tasks it holds for about their visibility timeout, where it can tell."""
    ack: Fact[Ack] = UNKNOWN
    early_builtins: Fact[bool] = UNKNOWN
    """Whether the framework's own tasks ack early, though all of the app's ack late."""
    lists_running: Fact[bool] = UNKNOWN
    """Whether the broker has a copy of the tasks that it was running at its last heartbeat."""
    celery_version: Fact[Name] = UNKNOWN
    transport: Fact[Name] = UNKNOWN
    """The broker's kind: redis, amqp or sqs."""
    broker: Fact[Name] = UNKNOWN
    """Its broker, with no login: redis://HOST:PORT/DATABASE, amqp://HOST:PORT/VHOST or sqs://REGION/PREFIX."""
    broker_id: Fact[Name] = UNKNOWN
    """What that server calls itself."""
    tallies: Fact[Mapping[Name, Tally]] = UNKNOWN
    """The worker's tasks, counted by queue."""
    tasks: Fact[tuple[Task, ...]] = UNKNOWN
    finished: Fact[tuple[Task, ...]] = UNKNOWN
    longest_seconds: Fact[Seconds] = UNKNOWN
    """The duration of its longest task so far, ended or not."""

    @property
    def running_are_held(self) -> bool:
        """Whether the broker still has its running tasks. A solo worker acks nothing while it runs one."""
        return self.ack.value is Ack.LATE or self.pool_type.value == "solo"


_RANK = {source: rank for rank, source in enumerate(Source)}


def reading_from(source: Source, **values: object) -> Reading:
    """A reading of those values that are not None."""
    facts: dict[str, Any] = {name: Fact(value, source) for name, value in values.items() if value is not None}
    return Reading(**facts)


def strongest(first: Fact[T], second: Fact[T]) -> Fact[T]:
    """The fact from the stronger source, or the first of two equals."""
    return second if _RANK[second.source] < _RANK[first.source] else first


def merge(first: Reading, *others: Reading) -> Reading:
    """Take each value from its strongest source. Among equals, the earlier reading wins."""
    facts: Sequence[Fact[Any]] = astuple(first)
    for reading in others:
        facts = [
            later if later is not UNKNOWN and _RANK[later.source] < _RANK[earlier.source] else earlier
            for earlier, later in zip(facts, astuple(reading), strict=True)
        ]
    merged = Reading(*facts)
    if merged.pool_type.value == "solo" and merged.concurrency.source is not Source.SETTINGS:
        # A solo worker reports the concurrency that it was given, and runs one task at a time.
        return replace(merged, concurrency=Fact(1, merged.pool_type.source))
    return merged


def total(parts: Sequence[N | None]) -> N | None:
    """The sum of some counts, or None if any of them is unknown."""
    return None if None in parts else cast(N, sum(filter(None, parts)))


def hints(reading: Reading) -> tuple[str, ...]:
    """For each value that scaling needs and nothing has observed, the setting that would help."""
    remedies: dict[str, tuple[Fact[Any], str]] = {
        "queues": (reading.queues, "set the sidecar's --queues, or leave Celery's remote control on"),
        "concurrency": (
            reading.concurrency,
            "set the sidecar's --concurrency, or leave Celery's remote control on",
        ),
        "running": (reading.running, "add the tap, or run the aggregator and drop --without-heartbeat"),
    }
    return tuple(
        f"{name} {fact.source}: {remedy}" for name, (fact, remedy) in remedies.items() if not fact.observed
    )


def own_queues(queues: Collection[str], *hosts: str) -> frozenset[str]:
    """Those of a worker's queues that are named after its pod, if it has others too.

    No other pod can do their work, such as the job by which sidekiq_alive checks each pod's health.
    """
    own = frozenset(queue for queue in queues if any(_is_named_after(queue, host) for host in hosts if host))
    return own if len(own) < len(set(queues)) else frozenset()


def _is_named_after(queue: str, host: str) -> bool:
    """Whether a queue has a name such as sidekiq-alive-HOST, or Celery's direct NAME@HOST.dq2."""
    before, found, after = queue.rpartition(host)
    is_generated = not host.isalpha()  # A host that is just "mail" may well be named after its queue.
    is_marked = before.endswith(("alive-", "@")) or (is_generated and before[-1:] in "-_.:")
    return bool(found) and is_marked and after in ("", ".dq2")


def is_at_least(version: str | None, *oldest: int) -> bool:
    """Whether a version such as "5.7.0" is this major and minor or later. An unknown one is not."""
    return tuple(map(int, re.findall(r"\d{1,9}", version or "")[:2])) >= oldest
