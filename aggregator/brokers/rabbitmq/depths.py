"""How many messages wait in each queue, as of now. A passive declare tells, and touches none of them."""

import time
from collections.abc import Collection
from dataclasses import dataclass

from amqp.exceptions import ChannelError

from aggregator.brokers.rabbitmq.connection import Channel, ping

MAX_NAME_BYTES = 255
"""AMQP's own limit on a queue's name."""
_MISSING_SECONDS = 3.0
"""How long a missing queue is not asked about again, since RabbitMQ logs an error each time."""


@dataclass(frozen=True, slots=True)
class Depth:
    """A queue's ready messages and consumers, or why RabbitMQ would not tell them."""

    ready: int = 0
    consumers: int = 0
    exists: bool = False
    refusal: str | None = None


class Depths:
    """Reads queues' depths, and remembers for a moment those that could not be read."""

    def __init__(self) -> None:
        self._failed: dict[str, tuple[float, Depth]] = {}

    def read(self, queues: Collection[str], channel: Channel) -> dict[str, Depth]:
        """The depth of each of these queues."""
        ping(channel)
        now = time.monotonic()
        self._failed = {queue: each for queue, each in self._failed.items() if now < each[0]}
        return {queue: self._read(queue, channel) for queue in queues}

    def _read(self, queue: str, channel: Channel) -> Depth:
        if queue in self._failed:
            return self._failed[queue][1]
        if not 0 < len(queue.encode()) <= MAX_NAME_BYTES:
            return Depth()
        try:
            _, ready, consumers = channel.queue_declare(queue, passive=True)
        except ChannelError as error:
            # A queue whose node is down is NOT_FOUND too, in other words, and is not empty.
            is_missing = error.reply_text.startswith("NOT_FOUND - no queue")
            depth = Depth(refusal=None if is_missing else error.reply_text)
            self._failed[queue] = time.monotonic() + _MISSING_SECONDS, depth
            return depth
        return Depth(ready, consumers, exists=True)
