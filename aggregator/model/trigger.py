"""A KEDA trigger, read from its metadata."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cached_property
from hashlib import sha256
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from pydantic_settings import NoDecode

from aggregator.model.errors import BadTriggerError
from aggregator.planner.inputs import MEMORY_SECONDS, Goal
from heartbeat.readings import DEFAULT_QUEUE, MAX_COUNT, Name, Seconds
from heartbeat.settings import Names, split_pairs, unquote

MAX_QUEUES = 100
"""In one trigger: several times what the largest apps give one worker."""
MAX_KEYS = 100
"""Several times ours and KEDA's together. Each unknown key costs a search for a misspelling."""
MAX_MEMORY_SECONDS = 7200
"""The planner replays all that it remembers, so this bounds its time."""

Number = Annotated[float, Field(allow_inf_nan=False, ge=-1e12, le=1e12)]
Positive = Annotated[float, Field(allow_inf_nan=False, ge=0.001, le=1e12)]
_MONTH = 30 * 86400
Duration = Annotated[float, Field(allow_inf_nan=False, ge=0.001, le=_MONTH)]
WATCH = "--watch"
"""Stands for the ScaledObject of a trigger that only the aggregator's --watch names."""
KEDA_SECONDS = 180.0
"""KEDA has stopped if it has not asked for this long. It asks every 30 s, and that is noted once a minute."""


def _pairs(text: Any) -> Any:
    """Split a text such as "reports=300,mail=5" into pairs. Anything but text is passed through."""
    if not isinstance(text, str):
        return text
    pairs: dict[str, float] = {}
    for item in split_pairs(text):
        name, _, number = map(unquote, item.rpartition("="))
        if not (
            name and re.fullmatch(r"\d+\.?\d*|\.\d+", number, re.ASCII) and 0.001 <= float(number) <= _MONTH
        ):
            raise ValueError(
                f"{item[:100]!r} should be a queue and a number above 0, as in reports=300,mail=5"
            )
        if pairs.setdefault(name, float(number)) != float(number):
            raise ValueError(f"the queue {name[:100]!r} is given twice, with different numbers")
    return tuple(pairs.items())


QueueNumbers = Annotated[
    tuple[tuple[Name, Duration], ...], NoDecode, BeforeValidator(_pairs), Field(max_length=MAX_QUEUES)
]
"""A number for each of some queues or patterns."""


def number_for(queue: str, numbers: QueueNumbers) -> float | None:
    """The number that is given for a queue: under its name, or else under the pattern that spells most of it.

    Their order decides only a tie, since Helm sorts a map.
    """
    found = [(name, number) for name, number in numbers if _matches(queue, name)]
    best = max(found, key=lambda each: (each[0] == queue, len(each[0].replace("*", ""))), default=None)
    return best[1] if best else None


def is_among(name: str, queues: Collection[str]) -> bool:
    """Whether a queue or pattern is one of these, matches one, or is matched by one."""
    return any(_matches(name, each) or _matches(each, name) for each in queues)


def is_pattern(name: str) -> bool:
    """Whether a queue's name has a wildcard."""
    return "*" in name or "?" in name


def _matches(queue: str, pattern: str) -> bool:
    return queue == pattern or (is_pattern(pattern) and fnmatchcase(queue, pattern.replace("[", "[[]")))


def require_among(numbers: QueueNumbers, queues: Collection[str]) -> None:
    """Raise ValueError if a number is for none of these queues or patterns, as after a slip in its name."""
    for name, _ in numbers:
        if not is_among(name, queues):
            meant = "".join(f"; did you mean {each!r}?" for each in get_close_matches(name, queues, n=1))
            raise ValueError(f"{name!r} is not among the queues ({', '.join(sorted(queues))[:200]}){meant}")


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
    app: Name | None = None
    scale_load_value: Positive = 100
    activation_load_value: Number = 0

    value: Positive | None = None
    activation_value: Annotated[Number, Field(ge=0)] = 0
    exclude_unacknowledged: bool = False

    target_wait_seconds: Duration | None = None
    queue_targets: QueueNumbers = ()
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
        mode = Mode.TARGET_WAIT if given.get("targetWaitSeconds") or given.get("queueTargets") else Mode.LOAD
        if "mode" not in given and given.get("value"):
            raise ValueError("mode: is required with `value`; the default mode, Load, takes scaleLoadValue")
        return {"mode": mode} | queue | given

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not (self.queue or self.pool):
            raise ValueError("queue: should name at least one queue")
        try:
            require_among(self.queue_targets if self.queue else (), self.queue)
        except ValueError as error:
            raise ValueError(f"queueTargets: {error}") from None
        has_gaps = self.queue_targets and not all(number_for(each, self.queue_targets) for each in self.queue)
        if has_gaps and not self.target_wait_seconds:
            raise ValueError("targetWaitSeconds: is required, for the queues that queueTargets does not name")
        if self.mode is Mode.TARGET_WAIT and not self.goal:
            raise ValueError("targetWaitSeconds: is required in mode TargetWait")
        if self.value is None and self.mode not in (Mode.LOAD, Mode.TARGET_WAIT, Mode.QUEUE_LENGTH):
            raise ValueError(f"value: is required in mode {self.mode}")
        return self

    def target_of(self, queue: str) -> float | None:
        """The p95 wait that it asks for on one of its queues. One with no target gets the longest."""
        own = number_for(queue, self.queue_targets) if self.queue_targets else None
        return own or (self.goal.wait_seconds if self.goal else None)

    @cached_property
    def goal(self) -> Goal | None:
        """What the planner is to meet, if a wait is given.

        In another mode than TargetWait, the plan is only shown.
        """
        if not (self.target_wait_seconds or self.queue_targets):
            return None
        return Goal(
            wait_seconds=self.target_wait_seconds or max(seconds for _, seconds in self.queue_targets),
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
        return sha256(
            json.dumps([sorted(self.queue), self.pool, given, *self.queue_targets]).encode()
        ).hexdigest()[:16]


_KEYS = {to_camel(name).lower(): to_camel(name) for name in Trigger.model_fields}
# What KEDA's own RabbitMQ and Redis scalers call it. Ignoring these would scale on the default queue.
_KEYS |= {"queuename": "queue", "listname": "queue"}
_LENGTH_KEYS = {
    "queuelength": "value",
    "listlength": "value",
    "activationlistlength": "activationValue",
    "activationqueuelength": "activationValue",
}
"""The keys with which KEDA's own scalers ask for a queue's length, and ours for each."""
_OTHER_MODES = {"targetWaitSeconds", "queueTargets", "scaleLoadValue", "activationLoadValue"}
"""The keys that choose another mode than QueueLength, in a trigger that names none."""


def parse_trigger(metadata: Mapping[str, str], default_queue: str = DEFAULT_QUEUE) -> Trigger:
    """Read a trigger's metadata. Raises BadTriggerError.

    KEDA sends its own keys along, so one that we do not know is an error only if it looks like ours.
    """
    given, lengths = read_keys(metadata)
    mode = given.get("mode") or (Mode.QUEUE_LENGTH if _OTHER_MODES.isdisjoint(given) else "")
    if "mode" in given:  # Our own keys then come before KEDA's.
        lengths = [(key, value) for key, value in lengths if key not in given]
    for key, value in lengths if mode.lower() == Mode.QUEUE_LENGTH.lower() else ():
        given["mode"] = mode
        _give(given, key, value)
    if {"queue", "pool"}.isdisjoint(given):
        given["queue"] = ",".join(_implied_queues(given, default_queue))
    try:
        return Trigger.model_validate(given)
    except ValidationError as error:
        raise BadTriggerError("; ".join(map(_describe, error.errors()))) from None


def _implied_queues(given: Mapping[str, str], default_queue: str) -> list[str]:
    """The queues of a trigger that names none, until its pool is known: those that its targets are for.

    `*` stands for the default queue here, since as a pattern it would match other pools' queues too.
    """
    targeted = [each.rpartition("=")[0] or each for each in split_pairs(given.get("queueTargets", ""))]
    named = [each for each in targeted if unquote(each) != "*"]
    has_others = not named or named != targeted or "targetWaitSeconds" in given
    return [default_queue, *named] if has_others else named


def read_keys(metadata: Mapping[str, str]) -> tuple[dict[str, str], list[tuple[str, str]]]:
    """The values of our own keys, and those of the keys for a length, each under our own spelling."""
    if len(metadata) > MAX_KEYS:
        raise BadTriggerError(f"the trigger has more than {MAX_KEYS} metadata keys")
    given: dict[str, str] = {}
    lengths: list[tuple[str, str]] = []
    for spelling, text in metadata.items():
        key, value = spelling[:100].strip().lower().removesuffix("fromenv"), unquote(text)
        if key in _LENGTH_KEYS:
            lengths += [(_LENGTH_KEYS[key], value)] * bool(value)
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
        elif value:
            _give(given, _KEYS[key], value)
    return given, lengths


def _give(given: dict[str, str], key: str, value: str) -> None:
    if given.setdefault(key, value) != value:
        raise BadTriggerError(f"{key}: given twice, with different values")


def app_named_by(metadata: Mapping[str, str]) -> str | None:
    """The app that a trigger names, whatever else is wrong with it."""
    return next((unquote(text) for key, text in metadata.items() if _own_key(key) == "app"), None)


def with_pool(metadata: Mapping[str, str], pool: str) -> dict[str, str]:
    """A trigger's metadata with this pool, in place of any that it names."""
    return {key: text for key, text in metadata.items() if _own_key(key) != "pool"} | {"pool": pool}


def _own_key(spelling: str) -> str | None:
    return _KEYS.get(spelling[:100].strip().lower().removesuffix("fromenv"))


def names_no_queue(metadata: Mapping[str, str]) -> bool:
    """Whether a trigger names no queue or pool. KEDA leaves out a `queueFromEnv` that it cannot resolve."""
    keys = (_own_key(key) for key, text in metadata.items() if unquote(text))
    return {"queue", "pool"}.isdisjoint(keys)


def _meant_by(key: str) -> str | None:
    """The key of ours that an unknown one may be a slip for.

    Any word for the wait counts, since without that key the trigger would quietly have the mode Load.
    """
    if "queue" in key and ("target" in key or "wait" in key) and "length" not in key:
        return "queueTargets"
    if key == "queueurl":  # KEDA's own scaler for SQS has it.
        return "queue"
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
    first_asked_at: Seconds = 0

    @property
    def id(self) -> str:
        """Its name in Redis. ScaledObjects that have the same trigger each have a registration."""
        return f"{self.trigger.id} {self.scaled_object}"


def deciding(registrations: Sequence[Registration]) -> Sequence[Registration]:
    """The registrations that decide a size: those that scale, or else those that are only watched."""
    return [each for each in registrations if each.scaled_object != WATCH] or registrations
