"""What is known about a worker, where each value came from, and how partial views combine."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from operator import attrgetter
from typing import Annotated, Any, Generic, TypeVar, cast

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

DEFAULT_QUEUE = "celery"
MAX_NAME_LENGTH = 512
MAX_COUNT = 10_000_000

Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH)]
Count = Annotated[int, Field(ge=0, le=MAX_COUNT)]
Total = Annotated[int, Field(ge=0, lt=2**53)]
Seconds = Annotated[float, Field(allow_inf_nan=False)]

T = TypeVar("T")
N = TypeVar("N", int, float)


def _or_none(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    with suppress(ValidationError):
        return validate(value)
    return None


OrNone = WrapValidator(_or_none)
"""For a field that is the user's to fill, and should not spoil the rest."""


class Source(StrEnum):
    """Where a value came from, strongest first."""

    SETTINGS = "settings"
    TAP = "tap"
    CELERY = "celery"
    PROCESS_TABLE = "process table"
    ASSUMED = "assumed"
    UNKNOWN = "unknown"


_UNOBSERVED = frozenset({Source.ASSUMED, Source.UNKNOWN})


class Ack(StrEnum):
    EARLY = "early"
    LATE = "late"
    MIXED = "mixed"


@dataclass(frozen=True, slots=True)
class Fact(Generic[T]):
    value: T | None
    source: Source

    @property
    def observed(self) -> bool:
        return self.source not in _UNOBSERVED


UNKNOWN: Fact[Any] = Fact(None, Source.UNKNOWN)


@dataclass(frozen=True, slots=True)
class Task:
    """One task, for a source that can see that far. Never its arguments."""

    name: Name
    queue: Name
    state: Name
    """Running, reserved or scheduled; or how it ended."""
    age_seconds: Seconds
    """Since it started, came or ended."""
    duration_seconds: Seconds | None = None
    id: Name | None = None
    payload_bytes: Total | None = None
    retries: Count | None = None
    """These four are given once it has ended."""


@dataclass(frozen=True, slots=True)
class Tally:
    """One worker's tasks from one queue."""

    running: Count = 0
    reserved: Count = 0
    scheduled: Count = 0
    unacknowledged: Count = 0
    """Those of the running tasks that the broker still has."""
    started: Total = 0
    outcomes: dict[Name, Total] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Reading:
    """One source's view of one worker, or the merge of several."""

    node: Fact[Name] = UNKNOWN
    queues: Fact[tuple[Name, ...]] = UNKNOWN
    concurrency: Fact[Count] = UNKNOWN
    running: Fact[Count] = UNKNOWN
    pool_type: Fact[Name] = UNKNOWN
    prefetch: Fact[Count] = UNKNOWN
    ack: Fact[Ack] = UNKNOWN
    celery_version: Fact[Name] = UNKNOWN
    transport: Fact[Name] = UNKNOWN
    """redis or amqp."""
    tallies: Fact[dict[Name, Tally]] = UNKNOWN
    """By queue."""
    tasks: Fact[tuple[Task, ...]] = UNKNOWN
    finished: Fact[tuple[Task, ...]] = UNKNOWN
    longest_seconds: Fact[Seconds] = UNKNOWN
    """Of any task so far, ended or not."""

    def has_celery(self, *oldest: int) -> bool:
        """That version or a later one. Not if its version is unknown."""
        return tuple(map(int, re.findall(r"\d{1,9}", self.celery_version.value or "")[:2])) >= oldest


_facts_of: Callable[[Reading], Sequence[Fact[Any]]] = attrgetter(*(each.name for each in fields(Reading)))
_RANK = {source: rank for rank, source in enumerate(Source)}


def reading_from(source: Source, **values: object) -> Reading:
    """A reading of those values that are not None."""
    facts: dict[str, Any] = {name: Fact(value, source) for name, value in values.items() if value is not None}
    return Reading(**facts)


def strongest(first: Fact[T], second: Fact[T]) -> Fact[T]:
    return second if _RANK[second.source] < _RANK[first.source] else first


def merge(first: Reading, *others: Reading) -> Reading:
    """Take each value from its strongest source. Among equals, the earlier reading wins."""
    facts = _facts_of(first)
    for reading in others:
        facts = [
            later if later is not UNKNOWN and _RANK[later.source] < _RANK[earlier.source] else earlier
            for earlier, later in zip(facts, _facts_of(reading), strict=True)
        ]
    merged = Reading(*facts)
    if merged.pool_type.value == "solo" and merged.concurrency.source is not Source.SETTINGS:
        # A solo worker reports the concurrency that it was given, and runs one task at a time.
        return replace(merged, concurrency=Fact(1, merged.pool_type.source))
    return merged


def total(parts: Sequence[N | None]) -> N | None:
    """Unknown if any part is."""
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
