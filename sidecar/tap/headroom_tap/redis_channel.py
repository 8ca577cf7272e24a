"""Follows kombu's Redis channel: its deliveries, its acknowledgements and its polls."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from typing import Any, Callable
from zlib import crc32

from kombu.utils.json import dumps

from .channel import Listener
from .unacked import Unacked

PING_SECONDS = 1.0
"""How often a worker that does not poll uses its connection, as a poll would. Proxies close an idle one."""
REFUSAL_SECONDS, RETRY_SECONDS = 10.0, 0.5
"""For how long after it was last full a worker outlives refused polls, and the pause between them."""
MOST_TEXT_BYTES = 16 * 1024
"""A message up to this size keeps its text, which spares encoding it again for the journal."""
_UUID_LENGTH = 36


def tag_in(queue: str, tag: object) -> str:
    """The delivery tag for one queue's copy of a message. A UUID keeps its length, and its start."""
    text, mark = str(tag), f"{crc32(queue.encode()):08x}"
    return text if text.endswith(mark) else (text[: -len(mark)] if len(text) == _UUID_LENGTH else text) + mark


def _identity(channel: Any) -> tuple[str, str]:
    """The address of a channel's database, and its server's run id unless the ACL hides that."""
    with channel.conn_or_acquire() as client:
        given, run_id = client.connection_pool.connection_kwargs, ""
        with suppress(channel.ResponseError, *channel.connection_errors):
            run_id = str(client.info("server").get("run_id", ""))
    server = f"{given['host']}:{given.get('port')}" if "host" in given else ""
    return f"redis://{server}/{given.get('db') or 0}", run_id


class RedisChannel:
    """The Channel for Redis."""

    is_lost = must_end_poll = False
    overheld = ()
    poll_seconds = 0.0
    unfilled = 0

    def __init__(self, consumer: Any, listener: Listener, previous: RedisChannel | None) -> None:
        self._listener = listener
        self._channel = channel = consumer.channel
        self._unacked: Unacked = previous._unacked if previous else Unacked(listener)
        self._unacked.attach(channel)
        self.held, self.can_lend = self._unacked.held, self._unacked.may_run_scripts()
        self.hand_back, self.lend = self._unacked.hand_back, self._unacked.lend
        self.take_back = self._unacked.take_back
        self.broker, self.broker_id = _identity(channel)
        self._has_room = True
        self._is_limited = self._is_stopped = self._is_pinging = False
        self._sent_at = self._withheld_at = self._refused_at = float("-inf")
        self._text: bytes | None = None
        """The text of the message that is being delivered."""
        self._follow_replies(channel.client)
        self._follow_deliveries(channel.connection, channel.qos)
        self._follow_settling(channel.qos)

    def _follow_replies(self, client: Any) -> None:
        parse = client.parse_response

        def on_reply(connection: object, command: str, **options: object) -> object:
            try:
                reply = parse(connection, command, **options)
            except self._channel.ResponseError:
                # A refused poll ends a worker. One whose prefetch was full would not have polled.
                self._refused_at = time.monotonic()
                if command != "BRPOP" or self._refused_at - self._withheld_at > REFUSAL_SECONDS:
                    raise
                return None
            self._text = (
                reply[1] if command == "BRPOP" and reply and len(reply[1]) <= MOST_TEXT_BYTES else None
            )
            return reply

        client.parse_response = on_reply

    def _follow_deliveries(self, transport: Any, qos: Any) -> None:
        deliver, append, queue = transport._deliver, qos.append, ""

        def on_deliver(raw: Any, source: str) -> None:
            nonlocal queue
            queue = source
            properties = raw.get("properties") if isinstance(raw, dict) else None
            # An exchange gives each queue's copy the same tag, so that they would share one entry.
            if properties and (properties.get("delivery_info") or {}).get("exchange"):
                properties["delivery_tag"] = tag_in(source, properties.get("delivery_tag"))
                self._text = None
            deliver(raw, source)

        def on_append(message: Any, tag: object) -> None:
            source, message.headroom_text, self._text = queue, self._text, None
            if tag in self.held:  # It has come again after the visibility timeout.
                self._unacked.let_go(tag, is_queued_again=False)
            # In the journal before it is in `unacked`, and up for giving back only after.
            task = message.headroom_task = self._listener.receive(message, source, tag)
            # Whoever restores the entry follows this route, which leads to no other queue.
            route = message.delivery_info
            if route.get("exchange") != "" or route.get("routing_key") != source:
                message.delivery_info = {"exchange": "", "routing_key": source}
            try:
                try:
                    append(message, tag)
                except self._channel.ResponseError:
                    self._unacked.record(message, source)
            except Exception:
                if task:
                    self._listener.dropped(task, message)
                raise
            finally:
                message.delivery_info = route
            if task:
                self._unacked.add(task, message)

        transport._deliver, qos.append = on_deliver, on_append

    def _follow_settling(self, qos: Any) -> None:
        unacked, restore = self._unacked, qos.restore_by_tag
        # Many greenlets at once would use up kombu's ten connections, and it would drop the next delivery.
        one_at_a_time = threading.RLock()

        def settling(method: Callable[..., None]) -> Callable[..., None]:
            def settle(tag: object, **options: Any) -> None:
                try:
                    with one_at_a_time:
                        if not self.is_lost:
                            method(tag, **options)
                            unacked.let_go(tag, is_queued_again=False)
                            return
                except (*self._channel.connection_errors, self._channel.ResponseError):
                    if tag not in self.held:
                        raise
                unacked.settle_later(tag, requeue=options.get("requeue", False))

            return settle

        def on_restore(tag: object, *arguments: object, **options: object) -> None:
            restore(tag, *arguments, **options)
            unacked.let_go(tag, is_queued_again=True)

        qos.ack = settling(qos.ack)
        qos.reject = settling(qos.reject)
        qos.restore_by_tag = on_restore

    @property
    def is_fetching(self) -> bool:
        """Whether a BRPOP is under way."""
        return bool(self._channel._in_poll) and not (self._is_pinging or self.is_lost)

    @property
    def needs_a_turn(self) -> bool:
        """Whether there is room for a task, and none is fetched until the event loop wakes."""
        return self._has_room and not self._channel._in_poll

    def limit_intake(self, _: Callable[[], None] | None = None) -> None:
        """From now on, start a BRPOP only while `set_room` has given room."""
        if self._is_limited:
            return
        self._is_limited, channel = True, self._channel
        start = channel._brpop_start

        def poll_or_ping(*timeout: object) -> None:
            now = time.monotonic()
            has_room = self._has_room and not self._is_stopped
            if has_room and now - self._refused_at > RETRY_SECONDS:
                self._is_pinging, self._sent_at = False, now
                start(*timeout)
                return
            if not has_room:
                self._withheld_at = now
            if now - self._sent_at > PING_SECONDS:
                self._ping(now)

        channel._brpop_start = poll_or_ping

    def _ping(self, now: float) -> None:
        """Send a command that answers at once, as an empty poll does in the end. kombu reads it as one."""
        channel = self._channel
        self._is_pinging, self._sent_at = True, now
        channel._in_poll, channel._brpop_sent_at = channel.client.connection, now
        channel.client.connection.send_command("HGET", channel.global_keyprefix + channel.unacked_key, "")

    def set_room(self, room: int, ahead: int, *, may_poll: bool) -> None:
        """Say how many more tasks the worker can take. An event loop polls by itself, at its next turn."""
        channel, self._has_room = self._channel, room + ahead > 0
        is_idle = may_poll and self._has_room and not (channel._in_poll or channel.closed)
        if (
            is_idle
            and channel.client.connection
            and channel.client.connection._sock
            and channel.qos.can_consume()
        ):
            channel._brpop_start()

    def free_intake(self, _: Any) -> None:
        """End the limit."""
        self._has_room = True

    def stop_intake(self) -> None:
        """Start no further BRPOP."""
        self._is_stopped = True
        if not self.is_lost:
            self.limit_intake()

    def lose(self) -> None:
        """Note that the connection has failed, which changes nothing in `unacked`."""
        self.is_lost = True
        if self.can_lend:
            self._unacked.adopt()

    def tidy(self, *, is_last: bool = False) -> None:
        """Acknowledge or put back the tasks that kombu no longer will."""
        self._unacked.tidy(is_last=is_last, may_lend=self.can_lend)

    def copy_of(self, message: Any) -> bytes:
        """A message as JSON, in the form in which it can be requeued."""
        text = message.headroom_text
        return text if isinstance(text, bytes) else str(dumps(message._raw)).encode()

    def size_of(self, message: Any) -> int:
        """The size of a message's body."""
        return len(message._raw["body"])
