"""Fetches from RabbitMQ only as many tasks as the worker has room for.

A prefetch count cannot do that: its least is 1, and an early acknowledgement lets the next task in at once.
So each of Celery's consumers is replaced by a series of short ones. Each takes one task, and is cancelled
before that is acknowledged. While tasks are very quick, one consumer stays and takes a stream of them.

One consumer never asks for a batch: a quorum queue counts a return for each task that is on its way to a
consumer as that is cancelled.
"""

from __future__ import annotations

import time
from itertools import count
from typing import Any, Callable

from amqp import spec
from amqp.exceptions import ConsumerCancelled

from .queues import is_private

QUIET_SECONDS = 0.1
"""A queue that has delivered nothing to a consumer of this age is taken to be empty."""
BACKLOG_TASKS = 2
"""A queue has a backlog once it has delivered this many tasks in a row with no such pause."""
SLOTS_A_CONSUMER, MOST_CONSUMERS = 4, 16
"""A backlog gets one consumer for each four free slots, since a consumer brings one task a round trip."""
LEAST_STREAM = 4
"""The fewest tasks to fetch ahead. Fewer gain little, and none can be given back if tasks turn slow."""
CHECK_SECONDS = 1.0
"""How often a queue is counted, or looked for if it has no consumer here to be told of its deletion."""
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
    """One of Celery's consumers, and the short ones that stand in for it."""

    size = 0
    """The prefetch count of the short consumers: 1, unless one takes a stream."""
    heard_at = 0.0
    """When the queue was last known to be there."""
    in_a_row = BACKLOG_TASKS
    queued, counted_at = 0, 0.0
    """How many tasks RabbitMQ last said that it has, and when it was last asked."""

    def __init__(self, queue: str, callback: Any, options: dict[str, Any]) -> None:
        self.queue, self.callback, self.options = queue, callback, options
        self.tags: list[str] = []

    @property
    def has_backlog(self) -> bool:
        """Whether a new consumer is expected to get a task at once."""
        return self.in_a_row >= BACKLOG_TASKS


class Subscriptions:
    """Takes over a channel's consumers of shared queues. No call here waits for RabbitMQ's answer."""

    def __init__(self, consumer: Any, lock: Any, on_delivery: Callable[[], None]) -> None:
        self._channel = channel = consumer.channel
        self._lock = lock
        self._numbers = count()
        self.unfilled = 0
        """The free slots for which there are queued tasks, while several consumers are fetching them."""
        self._by_tag: dict[str, _Subscription] = {}
        """By Celery's tag. The queue that has gone longest without a turn comes first."""
        self._consume, cancel = channel.basic_consume, channel.basic_cancel
        channel.callbacks = _Callbacks(channel.callbacks)

        def on_consume(queue: str, consumer_tag: str, callback: Any, **options: Any) -> object:
            if any(each.name == queue and is_private(each, channel) for each in consumer.queues):
                self._channel.basic_qos(0, 0, False)
                return self._consume(queue=queue, consumer_tag=consumer_tag, callback=callback, **options)

            def deliver(raw: Any) -> None:
                self._count(raw)
                callback(raw)
                on_delivery()

            channel.callbacks[consumer_tag] = deliver
            with lock:
                self._by_tag[consumer_tag] = _Subscription(queue, callback, options)
            return consumer_tag

        def on_cancel(consumer_tag: str, **options: Any) -> object:
            with lock:
                if each := self._by_tag.pop(consumer_tag, None):
                    self._close(each, each.tags)
                    return None
            return cancel(consumer_tag, **options)

        channel.basic_consume, channel.basic_cancel = on_consume, on_cancel
        self._on_close = channel._callbacks[spec.Channel.Close]
        channel._callbacks[spec.Channel.Close] = self._hear_close
        channel._callbacks[spec.Queue.DeclareOk] = self._hear_count

    def set_room(self, room: int, ahead: int) -> None:
        """Consume while there is room. Queues with a backlog take turns, so that they cannot overfill it."""
        with self._lock:
            ahead *= ahead >= LEAST_STREAM
            size, now, expected = ahead or 1, time.monotonic(), 0
            for each in self._by_tag.values():
                if each.tags and now - each.heard_at > QUIET_SECONDS:
                    each.in_a_row = 0
                    self._close(each, each.tags[1:])
                is_fitting = size / 2 <= each.size <= 2 * size or (each.size == 1 and each.has_backlog)
                # A stream's prefetch count bounds it, so it stays open through a moment with no room.
                if room + 2 * ahead <= 0 or not is_fitting:
                    self._close(each, each.tags)
                expected += len(each.tags) * each.has_backlog
            share = room // (sum(each.has_backlog for each in self._by_tag.values()) or 1)
            most = 1 if ahead else min(max(1, share // SLOTS_A_CONSUMER), MOST_CONSUMERS)
            for tag, each in self._by_tag.items():
                # An empty queue has one consumer, whatever the other queues are expected to bring.
                wanted, left = (most, room + ahead - expected) if each.has_backlog else (1, room + ahead)
                for _ in range(min(wanted - len(each.tags), left)):
                    self._open(tag, each, size)
                    expected += each.has_backlog
                if not each.tags and now - each.heard_at > CHECK_SECONDS:
                    self._look_for(each)
                elif len(each.tags) > 1 and now - each.counted_at > CHECK_SECONDS:
                    self._ask_for_count(each)
            self.unfilled = min(room, sum(each.queued for each in self._by_tag.values() if each.tags[1:]))

    def free(self, qos: Any) -> None:
        """Give Celery its own consumers and prefetch count again. Only the worker's main thread may."""
        if not self._channel.connection:
            return
        self._channel.basic_consume = self._consume
        self._channel.basic_qos(0, 0, False)
        qos.prev = None
        qos.update()
        with self._lock:
            while self._by_tag:
                tag, each = self._by_tag.popitem()
                self._close(each, each.tags)
                options = {**each.options, "nowait": True}
                self._consume(queue=each.queue, consumer_tag=tag, callback=each.callback, **options)

    def _hear_close(self, code: int, text: str, *method: int) -> None:
        """Have Celery reconnect if a queue has gone, as it does when its own consumer is cancelled."""
        if not self._by_tag or method not in (spec.Basic.Consume, spec.Queue.Declare):
            return self._on_close(code, text, *method)  # type: ignore[no-any-return]
        self._channel.send_method(spec.Channel.CloseOk)
        self._channel.collect()
        raise ConsumerCancelled(text, spec.Basic.Cancel)

    def _hear_count(self, queue: str, queued: int, _: int) -> None:
        for each in list(self._by_tag.values()):
            each.queued = queued if each.queue == queue else each.queued

    def _count(self, raw: Any) -> None:
        consumer_tag = raw.delivery_info["consumer_tag"]
        with self._lock:
            if each := self._by_tag.pop(tag := celerys_tag(consumer_tag), None):
                self._by_tag[tag], each.heard_at = each, time.monotonic()
                each.in_a_row += 1
                # A task with an ETA would use up a stream's prefetch count until it is due.
                if consumer_tag in each.tags and (each.size == 1 or (raw.headers or {}).get("eta")):
                    self._close(each, [consumer_tag])

    def _open(self, tag: str, each: _Subscription, size: int) -> None:
        each.tags.append(short := f"{tag}/{next(self._numbers)}")
        each.size, each.heard_at = size, time.monotonic()
        self._channel.basic_qos(0, min(size, MOST_PREFETCH), False)
        flags = False, False, False, True  # Only nowait.
        self._channel.send_method(
            spec.Basic.Consume, "BssbbbbF", (0, each.queue, short, *flags, each.options.get("arguments"))
        )

    def _close(self, each: _Subscription, tags: list[str]) -> None:
        each.tags = [tag for tag in each.tags if tag not in tags]
        for tag in tags if self._channel.connection else ():
            self._channel.send_method(spec.Basic.Cancel, "sb", (tag, True))

    def _ask_for_count(self, each: _Subscription) -> None:
        each.counted_at, flags = time.monotonic(), (True, False, False, False, False)  # Only passive.
        self._channel.send_method(spec.Queue.Declare, "BsbbbbbF", (0, each.queue, *flags, None))

    def _look_for(self, each: _Subscription) -> None:
        """Declare a queue passively, which also keeps it from expiring as unused."""
        each.heard_at = time.monotonic()
        self._channel.queue_declare(each.queue, passive=True, nowait=True)
