"""The queues that the tap leaves to Celery, because a task that waits in one may not be there later."""

from __future__ import annotations

from typing import Any

_NEEDS_A_CONSUMER = ("auto_delete", "expires")
_LIMITS = ("message_ttl", "max_length", "max_length_bytes")
_ARGUMENTS = (
    "x-expires",
    "x-message-ttl",
    "x-max-length",
    "x-max-length-bytes",
    "x-single-active-consumer",
)


def is_private(queue: Any, channel: Any) -> bool:
    """Whether no other worker could run a queue's tasks, as with a broadcast."""
    is_broadcast = queue.name in getattr(channel, "_fanout_queues", ()) or (queue.alias and queue.auto_delete)
    return bool(is_broadcast or queue.exclusive or queue.no_ack)


def limit_of(queue: Any, transport: str) -> str | None:
    """The option, if any, by which a shared queue may drop tasks that a worker has not fetched."""
    options = _NEEDS_A_CONSUMER + (_LIMITS if transport == "amqp" else ())
    found = [
        name for name in options if getattr(queue, name) is not None and getattr(queue, name) is not False
    ]
    found += [name for name in queue.queue_arguments or () if name in _ARGUMENTS and transport == "amqp"]
    return next(iter(found), None)
