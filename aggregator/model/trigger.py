"""A KEDA trigger, read from its metadata."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from enum import StrEnum
from functools import cached_property
from hashlib import sha256
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from aggregator.model.errors import BadTriggerError
from aggregator.planner.inputs import MEMORY_SECONDS, Goal
from heartbeat.readings import DEFAULT_QUEUE, MAX_COUNT, Name, Seconds
from heartbeat.settings import Names, unquote

MAX_QUEUES = 100
"""In one trigger: several times what the largest apps give one worker."""
MAX_KEYS = 100
"""Several times ours and KEDA's together. Each unknown key costs a search for a misspelling."""
MAX_MEMORY_SECONDS = 7200
"""The planner replays all that it remembers, so this bounds its time."""

Number = Annotated[float, Field(allow_inf_nan=False, ge=-1e12, le=1e12)]
Positive = Annotated[float, Field(allow_inf_nan=False, ge=0.001, le=1e12)]
Duration = Annotated[float, Field(allow_inf_nan=False, ge=0.001, le=30 * 86400)]
WATCH = "--watch"
"""Stands for the ScaledObject of a trigger that only the aggregator's --watch names."""


class Mode(StrEnum):
    """What a trigger's metric is. Any letter case is taken."""

    LOAD = "Load"
    TARGET_WAIT = "TargetWait"
    QUEUE_LENGTH = "QueueLength"
    MESSAGE_RATE = "MessageRate"
    DELIVER_GET_RATE = "DeliverGetRate"
    PUBLISHED_TO_DELIVERED_RATIO = "PublishedToDeliveredRatio"
    EXPECTED_QUEUE_CONSUMPTION_TIME = "ExpectedQueueConsumptionTime"

    @classmethod
    def _missing_(cls, value: object) -> "Mode | None":
        return next((mode for mode in cls if mode.lower() == str(value).lower()), None)


class Trigger(BaseModel):
    """One trigger of a ScaledObject. Its fields are the metadata keys, in snake case."""

    model_config = ConfigDict(frozen=True, alias_generator=to_camel, serialize_by_alias=True)

    mode: Mode = Mode.LOAD
    queue: Annotated[Names, Field(max_length=MAX_QUEUES)] = ()
    pool: Name | None = None
    scale_load_value: Positive = 100
    activation_load_value: Number = 0

    value: Positive | None = None
    activation_value: Annotated[Number, Field(ge=0)] = 0
    exclude_unacknowledged: bool = False

    target_wait_seconds: Duration | None = None
    arrival_rate: Annotated[Number, Field(ge=0)] | None = None
    task_seconds: Duration | None = None
    pod_start_seconds: Duration | None = None
    slots_per_pod: Annotated[int, Field(ge=1, le=MAX_COUNT)] | None = None
    burst_slots: Annotated[Number, Field(ge=0)] | None = None
    max_deliver_rate: Positive | None = None
    memory_seconds: Annotated[Number, Field(ge=5, le=MAX_MEMORY_SECONDS)] = MEMORY_SECONDS

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        queue = {} if given.get("pool") else {"queue": DEFAULT_QUEUE}
        mode = Mode.TARGET_WAIT if given.get("targetWaitSeconds") else Mode.LOAD
        if "mode" not in given and given.get("value"):
            raise ValueError("mode: is required with `value`; the default mode, Load, takes scaleLoadValue")
        return {"mode": mode} | queue | given

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not (self.queue or self.pool):
            raise ValueError("queue: should name at least one queue")
        if self.mode is Mode.TARGET_WAIT and self.target_wait_seconds is None:
            raise ValueError("targetWaitSeconds: is required in mode TargetWait")
        if self.value is None and self.mode not in (Mode.LOAD, Mode.TARGET_WAIT, Mode.QUEUE_LENGTH):
            raise ValueError(f"value: is required in mode {self.mode}")
        return self

    @cached_property
    def goal(self) -> Goal | None:
        """What the planner is to meet, if a wait is given.

        In another mode than TargetWait, the plan is only shown.
        """
        if self.target_wait_seconds is None:
            return None
        return Goal(
            wait_seconds=self.target_wait_seconds,
            arrival_rate=self.arrival_rate,
            task_seconds=self.task_seconds,
            start_seconds=self.pod_start_seconds,
            slots_per_pod=self.slots_per_pod,
            burst_slots=self.burst_slots,
            max_deliver_rate=self.max_deliver_rate,
            memory_seconds=self.memory_seconds,
        )

    @cached_property
    def id(self) -> str:
        """The same for triggers with the same metadata."""
        return sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:16]

    @cached_property
    def plan_id(self) -> str:
        """The key of its plan.

        It leaves out the mode, so that what was learned while watching carries over.
        """
        given = (
            {name: float(value) for name, value in asdict(self.goal).items() if value is not None}
            if self.goal
            else {}
        )
        return sha256(json.dumps([sorted(self.queue), self.pool, given]).encode()).hexdigest()[:16]


_KEYS = {to_camel(name).lower(): to_camel(name) for name in Trigger.model_fields}
# What KEDA's own RabbitMQ and Redis scalers call it. Ignoring these would scale on the default queue.
_KEYS |= {"queuename": "queue", "listname": "queue"}
_LENGTH_KEYS = {"queuelength": "value", "listlength": "value", "activationlistlength": "activationValue"}
"""The keys with which KEDA's own scalers ask for a queue's length, and ours for each."""
_OWN_MODE = {"mode", "targetWaitSeconds", "scaleLoadValue", "activationLoadValue", "value"}


def parse_trigger(metadata: Mapping[str, str]) -> Trigger:
    """Read a trigger's metadata. Raises BadTriggerError.

    KEDA sends its own keys along, so one that we do not know is an error only if it looks like ours.
    """
    if len(metadata) > MAX_KEYS:
        raise BadTriggerError(f"the trigger has more than {MAX_KEYS} metadata keys")
    given: dict[str, str] = {}
    lengths: dict[str, str] = {}
    for spelling, text in metadata.items():
        key, value = spelling[:100].strip().lower().removesuffix("fromenv"), unquote(text)
        if key in _LENGTH_KEYS:
            lengths |= {"mode": Mode.QUEUE_LENGTH, _LENGTH_KEYS[key]: value} if value else {}
        elif key == "useregex" and value.lower() == "true":
            raise BadTriggerError(
                "useRegex: is not supported; `queue` takes names with commas, and patterns such as tenant-*"
            )
        elif key not in _KEYS:
            if meant := _meant_by(key):
                raise BadTriggerError(f"{spelling[:100]}: no such key; did you mean {meant}?")
        elif not value and _KEYS[key] in ("queue", "pool") and spelling.strip().lower().endswith("fromenv"):
            raise BadTriggerError(
                f"{spelling[:100]}: its variable is empty; set it in the workload's container"
            )
        elif value and given.setdefault(_KEYS[key], value) != value:
            raise BadTriggerError(f"{_KEYS[key]}: given twice, with different values")
    try:
        return Trigger.model_validate(lengths | given if _OWN_MODE.isdisjoint(given) else given)
    except ValidationError as error:
        raise BadTriggerError("; ".join(map(_describe, error.errors()))) from None


def names_no_queue(metadata: Mapping[str, str]) -> bool:
    """Whether a trigger has the default queue. KEDA leaves out a `queueFromEnv` that it cannot resolve."""
    keys = (
        _KEYS.get(key[:100].strip().lower().removesuffix("fromenv"))
        for key, text in metadata.items()
        if unquote(text)
    )
    return {"queue", "pool"}.isdisjoint(keys)


def _meant_by(key: str) -> str | None:
    """The key of ours that an unknown one may be a slip for.

    Any word for the wait counts, since without that key the trigger would quietly have the mode Load.
    """
    if "wait" in key:
        return "targetWaitSeconds"
    return next((_KEYS[near] for near in get_close_matches(key, _KEYS, n=1, cutoff=0.8)), None)


def _describe(error: Mapping[str, Any]) -> str:
    problem = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return f"{error['loc'][0]}: {problem}" if error["loc"] else str(problem)


@dataclass(frozen=True, slots=True)
class Registration:
    """A trigger that KEDA has asked about, and when it last did. Stored data."""

    trigger: Trigger
    scaled_object: str
    asked_at: Seconds
    has_default_queue: bool = False


def deciding(registrations: Sequence[Registration]) -> Sequence[Registration]:
    """The registrations that decide a size: those that scale, or else those that are only watched."""
    return [each for each in registrations if each.scaled_object != WATCH] or registrations
