"""What kombu's messages have in common on every broker."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from aggregator.broker import MalformedError, Reply

WORKER_EVENTS = ("worker.online", "worker.heartbeat", "worker.offline")
MAX_EVENT_BYTES = 4 * 2**20
"""Of an event or a reply."""
MOST_REPLIES = 300
"""To read at a time."""
NOT_JSON = "it is not JSON: set the sidecar's --queues and --concurrency"

_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, ArithmeticError)


@contextmanager
def parsing() -> Iterator[None]:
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
