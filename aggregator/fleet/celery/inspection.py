"""The remote control commands that each new Celery worker is sent, and what its replies mean."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec.structs import astuple, replace
from pydantic import AliasPath, BaseModel, Field, TypeAdapter

from aggregator.brokers.protocols import Reply
from aggregator.brokers.rabbitmq.address import SCHEMES as AMQP_SCHEMES
from aggregator.fleet.reports import CACHED_VALUES
from aggregator.model.worker import DEFAULT_PREFETCH_MULTIPLIER
from heartbeat.readings import (
    MAX_COUNT,
    MAX_NAME_LENGTH,
    Ack,
    Count,
    Name,
    Reading,
    Record,
    Source,
    reading_from,
)

COMMANDS: Mapping[str, Mapping[str, object]] = {
    "active_queues": {},
    "stats": {},
    "registered": {"taskinfoitems": ["acks_late", "rate_limit"], "builtins": True},
}
_RUN_THE_APPS_TASKS = ("celery.chunks", "celery.map", "celery.starmap")
"""Built-in tasks that call the app's own, under their own ack mode."""


class Inspection(Record, frozen=True):
    """What a worker has replied when asked about itself. It is stored, and filled in reply by reply."""

    pid: int
    asked_at: float
    attempts: int = 1
    answered_at: float = 0
    """When it was asked, for the latest time that it replied to the end."""
    queues: tuple[Name, ...] | None = None
    pool_type: Name | None = None
    concurrency: Count | None = None
    prefetch: Count | None = None
    ack: Ack | None = None
    late_ack_tasks: tuple[str, ...] = ()
    """The names of its late-ack tasks, kept only if it also has early-ack ones."""
    rate_limited_tasks: tuple[Name, ...] | None = None
    fanout_queues: tuple[Name, ...] = ()
    early_builtins: bool | None = None
    quorum_queues: tuple[str, ...] = ()
    """Its queues that drop a task which comes back too often, and keep it nowhere."""
    transport: Name | None = None
    recycles: bool | None = None

    @property
    def complete(self) -> bool:
        """Whether it has replied to every command."""
        return not (self.queues is None or self.pool_type is None or self.ack is None)

    @property
    def answers(self) -> "Inspection":
        """Just the replies, which are equal for the workers of one pool."""
        return replace(self, pid=0, asked_at=0, attempts=0, answered_at=0)


def with_shared_answers(inspection: Inspection) -> Inspection:
    """An equal inspection that takes little memory, since it shares its replies with the rest of its pool."""
    pid, asked_at, attempts, answered_at, *_ = astuple(inspection)
    answers = _first_equal(inspection.answers)
    return replace(answers, pid=pid, asked_at=asked_at, attempts=attempts, answered_at=answered_at)


@lru_cache(CACHED_VALUES)
def _first_equal(answers: Inspection) -> Inspection:
    return answers


class _Queue(BaseModel):
    name: Name
    queue_arguments: dict[str, object] | None = None
    exchange_type: str | None = Field(None, validation_alias=AliasPath("exchange", "type"))

    @property
    def drops_tasks(self) -> bool:
        arguments = self.queue_arguments or {}
        is_unlimited = arguments.get("x-delivery-limit") == -1 or "x-dead-letter-exchange" in arguments
        return arguments.get("x-queue-type") == "quorum" and not is_unlimited


class _ExecutionPool(BaseModel):
    most_tasks: Any = Field(None, alias="max-tasks-per-child")
    implementation: Name = "unknown"
    concurrency: Count | None = Field(None, alias="max-concurrency")


class _Autoscaler(BaseModel):
    max: Count


class _Stats(BaseModel):
    pid: int
    pool: _ExecutionPool
    autoscaler: _Autoscaler | None = None
    prefetch_count: int = Field(ge=0)
    transport: Name | None = Field(None, validation_alias=AliasPath("broker", "transport"))


_QUEUES = TypeAdapter(list[_Queue])
_TASKS = TypeAdapter(list[str])
_POOL_TYPES = {"thread": "threads"}


def with_reply(inspection: Inspection, reply: Reply, *, scheduled_tasks: int) -> Inspection:
    """An inspection with one more reply filled in. Raises ValidationError for a reply of the wrong shape."""
    if reply.command == "active_queues":
        queues = _QUEUES.validate_python(reply.body)
        quorum = tuple(queue.name for queue in queues if queue.drops_tasks)
        fanouts = tuple(queue.name for queue in queues if queue.exchange_type == "fanout")
        names = tuple(queue.name for queue in queues)
        return replace(inspection, queues=names, quorum_queues=quorum, fanout_queues=fanouts)
    if reply.command == "registered":
        return _with_tasks(inspection, _TASKS.validate_python(reply.body))
    stats = _Stats.model_validate(reply.body)
    if stats.pid != inspection.pid:
        return inspection
    module = stats.pool.implementation.partition(":")[0].removeprefix("celery.concurrency.")
    concurrency = stats.autoscaler.max if stats.autoscaler else stats.pool.concurrency
    # The count includes every scheduled task that the worker holds, and 0 means no limit.
    usual = min(stats.prefetch_count, DEFAULT_PREFETCH_MULTIPLIER * (concurrency or 1))
    prefetch = min(max(usual, stats.prefetch_count - scheduled_tasks) or MAX_COUNT, MAX_COUNT)
    return replace(
        inspection,
        pool_type=_POOL_TYPES.get(module, module),
        concurrency=concurrency,
        prefetch=prefetch,
        recycles=isinstance(stats.pool.most_tasks, int) or None,
        transport=stats.transport and ("amqp" if stats.transport in AMQP_SCHEMES else "redis"),
    )


def _with_tasks(inspection: Inspection, lines: list[str]) -> Inspection:
    """Fill in the ack modes and rate limits, from lines like "name [acks_late=True rate_limit=1/m]"."""
    traits = dict(line.rpartition(" [")[::2] if line.endswith("]") else (line, "") for line in lines)
    late = frozenset(name for name, text in traits.items() if text.startswith("acks_late=True"))
    limited = tuple(
        name[:MAX_NAME_LENGTH] for name, text in traits.items() if re.search(r"rate_limit=(?!0\])", text)
    )
    own = {name for name in traits if not name.startswith("celery.")}
    ack = Ack.EARLY if not own & late else Ack.LATE if own <= late else Ack.MIXED
    return replace(
        inspection,
        ack=ack,
        late_ack_tasks=tuple(sorted(late)) if ack is Ack.MIXED else (),
        early_builtins=ack is Ack.LATE and bool(traits.keys() & set(_RUN_THE_APPS_TASKS) - late),
        rate_limited_tasks=limited,
        answered_at=inspection.asked_at,
    )


def reading_of(inspection: Inspection) -> Reading:
    """What an inspection says about its worker."""
    # Only the reply to "stats" has a pid, to show that this worker and no namesake replied.
    facts = "queues", "pool_type", "concurrency", "prefetch", "ack", "early_builtins", "transport", "recycles"
    if not inspection.pool_type:
        return Reading()
    return reading_from(
        Source.CELERY,
        **{name: getattr(inspection, name) for name in facts},
        rate_limited=inspection.rate_limited_tasks,
        unpolled=inspection.fanout_queues
        if inspection.transport == "redis" and inspection.fanout_queues
        else None,
    )
