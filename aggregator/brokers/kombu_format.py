"""What Celery's messages, events and remote control have in common on every broker."""

import asyncio
import json
import math
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from aggregator.brokers.protocols import Broker, Envelope, EventStream, MalformedError, RemoteControl, Reply
from heartbeat.readings import MAX_NAME_LENGTH

WORKER_EVENTS = ("worker.online", "worker.heartbeat", "worker.offline")
MAX_EVENT_BYTES = 4 * 2**20
"""The largest event or reply that is parsed. A reply lists every registered task, so it can be large."""
MOST_REPLIES = 300
"""The replies to read at a time: three from each of a batch of workers."""
NOT_JSON = "it is not JSON: set the sidecar's --queues and --concurrency"

_RECONFIGURING = ("add_consumer", "cancel_consumer", "rate_limit", "pool_grow", "pool_shrink", "autoscale")
_MOST_COMMANDS = 1000
"""Of those, between two samples. Past this, every worker is taken to have changed."""
PARSING_ERRORS = (ValueError, TypeError, LookupError, AttributeError, RecursionError, ArithmeticError)
TASK_EVENTS = tuple(
    f"task.{name}" for name in ("multi", "received", "started", "succeeded", "failed", "retried", "revoked")
)


@contextmanager
def parsing() -> Iterator[None]:
    """Turn whatever a strange message makes a parser raise into MalformedError."""
    try:
        yield
    except PARSING_ERRORS:
        raise MalformedError from None


def envelope_of(message: bytes, list_key: str | None = None) -> Envelope:
    """What parking needs to know of a Celery message. Protocol 1 has the task's id only as a property."""
    with parsing():
        parsed = json.loads(message)
        headers = parsed.get("headers") or {}
        task_id = str(headers.get("id") or parsed["properties"]["correlation_id"])
        expires = expiry_of(headers.get("expires"))
        return Envelope(task_id.encode(errors="replace").decode(), "body" in parsed, list_key, expires)


def timestamp_of(text: str) -> float:
    """The time in a header such as `eta`. One with no zone is in UTC."""
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def expiry_of(header: Any) -> float:
    """The time in an `expires` header. A task never expires if that is missing or unreadable."""
    with suppress(*PARSING_ERRORS):
        return timestamp_of(header)
    return math.inf


def replies_in(headers: Mapping[str, object], body: bytes) -> list[Reply]:
    """The replies in one message of remote control. Raises MalformedError."""
    with parsing():
        return [Reply(node, str(headers.get("ticket")), answer) for node, answer in json.loads(body).items()]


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


class Broadcasts:
    """The commands that others send to the workers. It is the RevocationStream of a Celery broker."""

    def __init__(self, commands: EventStream) -> None:
        self._commands = commands
        self.reconfigured: deque[Collection[str] | None] = deque(maxlen=_MOST_COMMANDS)
        """For each command that changes workers' queues, slots or limits: their names, or None for any."""

    async def listen(
        self, *, on_start: Callable[[], object], on_revoked: Callable[[list[str]], None]
    ) -> None:
        """Pass on each command's revocations, until the connection fails."""

        def start() -> None:
            self.reconfigured.append(None)  # Some may have been missed.
            on_start()

        def hear(text: bytes) -> None:
            with suppress(MalformedError), parsing():
                on_revoked(_revocations_in(body := json.loads(text)))
                if body["method"] in _RECONFIGURING:
                    is_lossless = len(self.reconfigured) < _MOST_COMMANDS - 1
                    nodes = frozenset(_listed(body.get("destination") or []))
                    self.reconfigured.append(frozenset(map(str, nodes)) if nodes and is_lossless else None)

        await self._commands.listen(on_start=start, on_event=hear)


def _revocations_in(body: Any) -> list[str]:
    """A command's revocations as JSON texts. One that is meant for certain workers is left to them."""
    if body.get("destination") or body.get("pattern"):
        return []
    if body["method"] == "revoke":
        return [json.dumps(each) for each in _listed(body["arguments"]["task_id"]) if _is_short_text(each)]
    if body["method"] == "revoke_by_stamped_headers":
        headers = body["arguments"]["headers"]
        pairs = headers.items() if isinstance(headers, dict) else (each.split("=")[:2] for each in headers)
        texts = (json.dumps({header: [stamp]}) for header, stamps in pairs for stamp in _listed(stamps))
        return list(filter(_is_short_text, texts))
    return []


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _is_short_text(value: object) -> bool:
    return isinstance(value, str) and len(value) <= MAX_NAME_LENGTH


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
    broadcasts: Broadcasts
    transport: str
    """What Celery calls this kind of broker."""
    visibility_timeout: float | None = None
    """After how long kombu delivers a held task again, on a broker where it does."""


class NoSignals:
    """The events and the remote control of a broker that has neither."""

    async def listen(self, *, on_start: Callable[[], object], on_event: Callable[[bytes], None]) -> None:
        """Hear nothing, for ever."""
        on_start()
        await asyncio.Event().wait()

    async def ask(self, nodes: Collection[str], commands: Mapping[str, Mapping[str, object]]) -> None:
        """Reach nobody."""

    async def replies(self) -> list[Reply]:
        """None."""
        return []
