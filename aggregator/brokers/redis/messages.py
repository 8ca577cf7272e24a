"""kombu's JSON envelope. Only JSON is ever decoded, and a task's body never is."""

import json
import math
import uuid
from base64 import b64encode
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, cast

import msgspec

from aggregator.brokers.kombu_format import MAX_EVENT_BYTES, PARSING_ERRORS, expiry_of, parsing, timestamp_of
from aggregator.brokers.protocols import MalformedError, UnreadableError
from heartbeat.activity import task_key
from heartbeat.readings import MAX_COUNT, MAX_NAME_LENGTH, Record

T = TypeVar("T")


class Route(NamedTuple):
    """The exchange and routing key that a message was published with."""

    exchange: str
    routing_key: str


class TaskHeaders(Record, frozen=True):
    """What a message's headers say about its task."""

    task_id: str
    name: str
    retries: int
    eta: float
    """0 for a task that is due at once."""
    tag: str
    """Its delivery tag, which it keeps when it is handed back or restored."""
    key: str
    """Its `task_key`. Celery's old protocol 1 shows no id, so the tag stands in."""
    expires: float


class _Headers(Record, frozen=True):
    """These are the producer's to fill, so an odd one does not spoil the message."""

    id: Any = ""
    task: Any = ""
    retries: Any = 0
    eta: Any = None
    expires: Any = None


class _Properties(Record, frozen=True):
    delivery_tag: Any = None


class _Message(Record, frozen=True):
    body: Any
    headers: _Headers | None = None
    properties: _Properties | None = None


class _Envelope(Record, frozen=True):
    content_type: str = msgspec.field(name="content-type")
    body: bytes


_NO_HEADERS = _Headers()
_MESSAGE = msgspec.json.Decoder(_Message)
_HELD = msgspec.json.Decoder(tuple[_Message, str | None, str | None])
_ENVELOPE = msgspec.json.Decoder(_Envelope)
_LOWEST_PRIORITY = 9
"""kombu clamps priorities to this."""


def queued_task(text: bytes) -> TaskHeaders:
    """The headers of a message in a list. Like all of these parsers, it raises MalformedError."""
    try:
        return _headers(_decode(_MESSAGE, text))
    except PARSING_ERRORS:
        raise MalformedError from None


def held_task(text: bytes) -> tuple[Route, TaskHeaders]:
    """The route and headers of an entry of `unacked`."""
    with parsing():
        message, exchange, routing_key = _decode(_HELD, text)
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


def body_in(text: bytes) -> bytes:
    """The JSON that an event or a reply carries."""
    try:
        message = _ENVELOPE.decode(text if len(text) <= MAX_EVENT_BYTES else b"")
    except PARSING_ERRORS:
        raise MalformedError from None
    if message.content_type != "application/json":
        raise UnreadableError
    return message.body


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


def _decode(decoder: "msgspec.json.Decoder[T]", text: bytes) -> T:
    try:
        return decoder.decode(text)
    except ValueError:  # Python's own encoder also writes NaN, and half of a surrogate pair.
        return cast(T, msgspec.convert(json.loads(text.decode()), decoder.type))


def _headers(message: _Message) -> TaskHeaders:
    headers = message.headers or _NO_HEADERS
    tag = str(message.properties and message.properties.delivery_tag)
    task_id, retries = str(headers.id), headers.retries
    retries = retries if isinstance(retries, int) and 0 <= retries <= MAX_COUNT else 0
    eta = timestamp_of(headers.eta) if headers.eta else 0.0
    expires = expiry_of(headers.expires) if headers.expires else math.inf
    return TaskHeaders(
        task_id,
        str(headers.task)[:MAX_NAME_LENGTH],
        retries,
        eta,
        tag,
        task_key(task_id, retries) or tag,
        expires,
    )
