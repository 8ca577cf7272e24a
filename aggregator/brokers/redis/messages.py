"""kombu's JSON envelope. Only JSON is ever decoded, and a task's body never is."""

import json
import math
import uuid
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from aggregator.brokers.kombu_format import MAX_EVENT_BYTES, PARSING_ERRORS, parsing
from aggregator.brokers.protocols import MalformedError, UnreadableError
from heartbeat.activity import task_key
from heartbeat.readings import MAX_COUNT, MAX_NAME_LENGTH


class Route(NamedTuple):
    """The exchange and routing key that a message was published with."""

    exchange: str
    routing_key: str


class TaskHeaders(NamedTuple):
    """What a message's headers say about its task."""

    task_id: str
    name: str
    retries: int
    eta: float
    """0 for a task that is due at once."""
    tag: object
    """Its delivery tag, which it keeps when it is handed back or restored."""
    expires: float = math.inf

    @property
    def key(self) -> str:
        """Its `task_key`. Celery's old protocol 1 shows no id, so the tag stands in."""
        return task_key(self.task_id, self.retries) or str(self.tag)


class _Envelope(msgspec.Struct):
    content_type: str = msgspec.field(name="content-type")
    body: bytes
    headers: dict[str, Any] | None = None


_ENVELOPE = msgspec.json.Decoder(_Envelope)
_LOWEST_PRIORITY = 9
"""kombu clamps priorities to this."""


def queued_task(text: bytes) -> TaskHeaders:
    """The headers of a message in a list. Like all of these parsers, it raises MalformedError."""
    try:
        return _headers(_loads(text))
    except PARSING_ERRORS:
        raise MalformedError from None


def held_task(text: bytes) -> tuple[Route, TaskHeaders]:
    """The route and headers of an entry of `unacked`."""
    with parsing():
        message, exchange, routing_key = _loads(text)
        # JSON can hold text that UTF-8 cannot, and these become parts of keys.
        return Route(*((name or "").encode().decode() for name in (exchange, routing_key))), _headers(message)


def held_message(entry: bytes) -> bytes:
    """The message in an entry of `unacked`."""
    with parsing():
        return json.dumps(json.loads(entry)[0]).encode()


def priority_of(message: bytes) -> int:
    """A message's priority, or 0 if it has none that can be read."""
    with suppress(MalformedError), parsing():
        return max(0, min(int(json.loads(message)["properties"]["priority"]), _LOWEST_PRIORITY))
    return 0


def redelivered(message: bytes) -> str:
    """A message with the marks that kombu gives one that it restores."""
    with parsing():
        parsed = json.loads(message)
        parsed["headers"] = (parsed.get("headers") or {}) | {"redelivered": True}
        parsed["properties"]["delivery_info"]["redelivered"] = True
        return json.dumps(parsed)


def unwrap(text: bytes) -> tuple[Mapping[str, Any], object]:
    """The headers and the body of an event or a reply."""
    if len(text) > MAX_EVENT_BYTES:
        raise MalformedError
    try:
        if (message := _ENVELOPE.decode(text)).content_type == "application/json":
            return message.headers or {}, _loads(message.body)
    except PARSING_ERRORS:
        raise MalformedError from None
    raise UnreadableError


def wrap(body: object, *, exchange: str) -> str:
    """A message that carries this body as JSON."""
    return json.dumps(
        {
            "body": b64encode(json.dumps(body).encode()).decode(),
            "content-encoding": "utf-8",
            "content-type": "application/json",
            "headers": {"clock": 1, "expires": 0},
            "properties": {
                "body_encoding": "base64",
                "delivery_info": {"exchange": exchange, "routing_key": ""},
                "delivery_mode": 2,
                "delivery_tag": str(uuid.uuid4()),
                "priority": 0,
            },
        }
    )


def _loads(text: bytes) -> Any:
    try:
        return msgspec.json.decode(text)
    except ValueError:  # Python's own encoder also writes NaN, and half of a surrogate pair.
        return json.loads(text.decode())


def _headers(message: Any) -> TaskHeaders:
    if "body" not in message:
        raise MalformedError
    headers = message.get("headers") or {}
    retries = headers.get("retries")
    return TaskHeaders(
        str(headers.get("id", "")),
        str(headers.get("task", ""))[:MAX_NAME_LENGTH],
        retries if isinstance(retries, int) and 0 <= retries <= MAX_COUNT else 0,
        _timestamp(headers["eta"]) if headers.get("eta") else 0.0,
        (message.get("properties") or {}).get("delivery_tag"),
        _expiry(headers["expires"]) if headers.get("expires") else math.inf,
    )


def _expiry(text: str) -> float:
    with suppress(MalformedError), parsing():
        return _timestamp(text)
    return math.inf


def _timestamp(text: str) -> float:
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
