"""What Celery's messages, events and remote control have in common on every broker."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from aggregator.brokers.protocols import Broker, EventStream, MalformedError, RemoteControl, Reply

WORKER_EVENTS = ("worker.online", "worker.heartbeat", "worker.offline")
MAX_EVENT_BYTES = 4 * 2**20
"""The largest event or reply that is parsed. A reply lists every registered task, so it can be large."""
MOST_REPLIES = 300
"""The replies to read at a time: three from each of a batch of workers."""
NOT_JSON = "it is not JSON: set the sidecar's --queues and --concurrency"

_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, ArithmeticError)
TASK_EVENTS = tuple(
    f"task.{name}" for name in ("multi", "received", "started", "succeeded", "failed", "retried", "revoked")
)


@contextmanager
def parsing() -> Iterator[None]:
    """Turn whatever a strange message makes a parser raise into MalformedError."""
    try:
        yield
    except _MALFORMED:
        raise MalformedError from None


def identity_of(message: bytes) -> tuple[str, bool]:
    """The task's id, and whether the message has its body. Protocol 1 has the id only as a property."""
    with parsing():
        parsed = json.loads(message)
        task_id = (parsed.get("headers") or {}).get("id") or parsed["properties"]["correlation_id"]
        return str(task_id).encode(errors="replace").decode(), "body" in parsed


def replies_in(headers: Mapping[str, object], body: object) -> list[Reply]:
    """The replies in one message of remote control."""
    answers = body.items() if isinstance(body, dict) else ()
    return [Reply(node, str(headers.get("ticket")), answer) for node, answer in answers]


def command_of(
    name: str, arguments: Mapping[str, object], nodes: Collection[str], **reply_to: str
) -> Mapping[str, object]:
    """The body of a remote control command. Its ticket comes back in each reply's headers."""
    return {
        "method": name,
        "arguments": arguments,
        "destination": sorted(nodes),
        "ticket": name,
        "reply_to": reply_to,
    }


class Exchanges(NamedTuple):
    """Celery's event_exchange and control_exchange."""

    events: str = "celeryev"
    control: str = "celery"


@dataclass(frozen=True, kw_only=True)
class CeleryBroker(Broker):
    """A broker that also carries Celery's heartbeats and remote control."""

    heartbeats: EventStream
    task_events: EventStream
    control: RemoteControl
    visibility_timeout: float | None = None
    """After how long kombu delivers a held task again, on a broker where it does."""
