"""Fetches from RabbitMQ only as many tasks as the worker has room for.

A prefetch count cannot do that: its least is 1, and an early acknowledgement lets the next task in at once.
So each of Celery's consumers is replaced by a series of short ones. Each takes one task, or a few while tasks
are very quick, and is cancelled before they are acknowledged. No call here waits for RabbitMQ's answer.
"""

from __future__ import annotations

import time
from itertools import count
from typing import Any, Callable

from amqp import spec

QUIET_SECONDS = 0.1
"""A queue that has delivered nothing to a consumer of this age is taken to be empty."""
_PARTS = 8
"""What may be fetched ahead comes in so many parts, since reading it all at once would leave slots idle."""
MOST_PREFETCH = 65535
"""What the protocol allows."""


def celerys_tag(consumer_tag: str) -> str:
    """The tag of Celery's consumer, from that of one that stands in for it."""
    return consumer_tag.partition("/")[0]


class _Callbacks(dict):  # type: ignore[type-arg]
    """A channel's callbacks, in which a short consumer has that of the one it stands in for."""

    def __missing__(self, consumer_tag: str) -> Any:
        if celerys_tag(consumer_tag) == consumer_tag:
            raise KeyError(consumer_tag)
        return self[celerys_tag(consumer_tag)]


class _Subscription:
    """One of Celery's consumers, and the short one that stands in for it."""

    tag: str | None = None
    size = left = 0
    opened_at = 0.0
    is_quiet = False

    def __init__(self, queue: str, arguments: object) -> None:
        self.queue, self.arguments = queue, arguments


class Subscriptions:
    """Takes over a channel's consumers of the queues that `is_shared`."""

    def __init__(
        self, channel: Any, lock: Any, is_shared: Callable[[str], bool], on_delivery: Callable[[], None]
    ) -> None:
        self._channel = channel
        self._lock = lock
        self._numbers = count()
        self._by_tag: dict[str, _Subscription] = {}
        """By Celery's tag. The queue that has gone longest without a turn comes first."""
        consume, cancel = channel.basic_consume, channel.basic_cancel
        channel.callbacks = _Callbacks(channel.callbacks)

        def on_consume(queue: str, consumer_tag: str, callback: Any, **options: Any) -> object:
            if not is_shared(queue):
                return consume(queue=queue, consumer_tag=consumer_tag, callback=callback, **options)

            def deliver(raw: Any) -> None:
                self._count(raw.delivery_info["consumer_tag"])
                callback(raw)
                on_delivery()

            channel.callbacks[consumer_tag] = deliver
            with lock:
                self._by_tag[consumer_tag] = _Subscription(queue, options.get("arguments"))
            return consumer_tag

        def on_cancel(consumer_tag: str, **options: Any) -> object:
            with lock:
                if each := self._by_tag.pop(consumer_tag, None):
                    self._close(each)
                    return None
            return cancel(consumer_tag, **options)

        channel.basic_consume, channel.basic_cancel = on_consume, on_cancel

    def set_room(self, room: int, ahead: int) -> None:
        """Consume while there is room. Queues with a backlog take turns, so that they cannot overfill it."""
        with self._lock:
            size, now, expected = max(1, ahead // _PARTS // (len(self._by_tag) or 1)), time.monotonic(), 0
            for each in self._by_tag.values():
                each.is_quiet |= bool(each.tag) and now - each.opened_at > QUIET_SECONDS
                if room <= 0 or each.size > 2 * size:
                    self._close(each)
                expected += each.left * (not each.is_quiet)
            for tag, each in self._by_tag.items():
                if room > 0 and not each.tag and (each.is_quiet or expected < room):
                    self._open(tag, each, size)
                    expected += size * (not each.is_quiet)

    def free(self, prefetch: int) -> None:
        """Consume every queue from now on, with this prefetch count."""
        with self._lock:
            for tag, each in self._by_tag.items():
                if each.left >= 0:
                    self._close(each)
                    self._open(tag, each, prefetch)
                    each.left = -1

    def _count(self, consumer_tag: str) -> None:
        with self._lock:
            if each := self._by_tag.pop(tag := celerys_tag(consumer_tag), None):
                self._by_tag[tag], each.is_quiet, each.opened_at = each, False, time.monotonic()
                each.left -= each.tag == consumer_tag
                if not each.left:
                    self._close(each)

    def _open(self, tag: str, each: _Subscription, size: int) -> None:
        each.tag, each.opened_at = f"{tag}/{next(self._numbers)}", time.monotonic()
        each.size = each.left = min(size, MOST_PREFETCH)
        self._channel.send_method(spec.Basic.Qos, "lBb", (0, each.size, False))
        flags = False, False, False, True  # Only nowait.
        self._channel.send_method(
            spec.Basic.Consume, "BssbbbbF", (0, each.queue, each.tag, *flags, each.arguments)
        )

    def _close(self, each: _Subscription) -> None:
        tag, each.tag, each.size, each.left = each.tag, None, 0, 0
        if tag and self._channel.connection:
            self._channel.send_method(spec.Basic.Cancel, "sb", (tag, True))
