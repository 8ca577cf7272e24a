"""Follows the channel that a worker consumes from: its deliveries, its acknowledgements, and handing back.

Each kind is told of deliveries on the worker's main thread, and drained from the tap's own.
"""

from __future__ import annotations

from _thread import RLock  # Not gevent's: a greenlet that waits to read must not keep out one that writes.
from base64 import b64encode
from contextlib import contextmanager
from functools import partial
from typing import Any, Callable, Iterator, NamedTuple

from . import returns, say
from .journal import Task
from .subscriptions import Subscriptions, celerys_tag

MOST_RETURNS = 2
"""A quorum queue drops a task that comes back too often. After this many times, only a drain moves it, and
does so by publishing it anew."""
COUNT_HEADERS = ("x-delivery-count", "x-acquired-count")
CONFIRM_SECONDS = 2.0
"""For RabbitMQ to confirm such a task."""
FEWEST_TOGETHER = 20
"""Fewer tasks are handed back by kombu's own means, which are then quick enough."""
RECORDING_SECONDS = 1.0
"""The most from our note of a delivery to kombu's. A later one with that tag is another worker's."""


class Listener(NamedTuple):
    """What a channel tells of."""

    receive: Callable[[Any, str, object], Task | None]
    """A delivery: the message, its queue, and a tag that it keeps if it is queued again."""
    let_go: Callable[[Task | None, bool], None]
    """The broker no longer holds a task for this worker, and whether it is queued again."""
    taken_back: Callable[[Task], None]
    """The broker has requeued a task unasked."""
    dropped: Callable[[Task, Any], None]
    """kombu has fetched this message and failed to record it, so that only we have it."""


def is_shared(consumer: Any, name: str) -> bool:
    """Whether any worker may take a queue's tasks, and it is no matter that the queue has no consumer."""
    queue = next((each for each in consumer.queues if each.name == name), None)
    if not queue or queue.auto_delete or queue.exclusive or queue.no_ack or queue.expires:
        return False
    return {"x-expires", "x-single-active-consumer"}.isdisjoint(queue.queue_arguments or ())


class RedisChannel:
    """Wraps the methods of kombu's Redis channel."""

    outlasts_connection = True
    """Whether a worker still holds its tasks after it has reconnected."""
    in_return_order = reversed
    """Newest first, since each goes to the head of its queue."""

    def __init__(self, consumer: Any, listener: Listener) -> None:
        receive, let_go = listener.receive, listener.let_go
        self._let_go = let_go
        self._tried: set[object] = set()
        self._may_batch = True
        self.held: dict[object, Task] = {}
        """By delivery tag: what the broker has given on this channel, and still keeps."""
        self._has_room = True
        self._channel = channel = consumer.channel
        qos, transport, held, queue = channel.qos, channel.connection, self.held, ""
        deliver, append = transport._deliver, qos.append

        def on_deliver(message: object, source: str) -> None:
            nonlocal queue
            queue = source
            deliver(message, source)

        def on_append(message: Any, tag: object) -> None:
            if tag in held:  # It has come again after the visibility timeout.
                let_go(held[tag], False)
            # In the journal before it is in `unacked`, and up for giving back only after.
            task = message.headroom_task = receive(message, queue, tag)
            try:
                append(message, tag)
            except Exception:
                if task:
                    listener.dropped(task, message)
                raise
            if task:
                held[tag] = task

        def letting_go(method: Callable[..., None], is_queued_again: bool) -> Callable[..., None]:
            def run(tag: object, *arguments: object, **options: object) -> None:
                method(tag, *arguments, **options)
                let_go(held.pop(tag, None), is_queued_again)

            return run

        qos.ack, qos.reject = letting_go(qos.ack, False), letting_go(qos.reject, False)
        qos.restore_by_tag = letting_go(qos.restore_by_tag, True)
        transport._deliver, qos.append = on_deliver, on_append

    @property
    def is_fetching(self) -> bool:
        """Whether a BRPOP is under way."""
        return bool(self._channel._in_poll)

    @property
    def needs_a_turn(self) -> bool:
        """Whether there is room for a task, and none is fetched until the event loop wakes."""
        return self._has_room and not self.is_fetching

    def limit_intake(self, _: Callable[[], None]) -> None:
        """From now on, start a BRPOP only while `set_room` has given room."""
        start = self._channel._brpop_start
        self._channel._brpop_start = lambda *timeout: start(*timeout) if self._has_room else None

    def set_room(self, room: int, ahead: int, *, may_poll: bool) -> None:
        """Say how many more tasks the worker can take. An event loop polls by itself, at its next turn."""
        channel, self._has_room = self._channel, room > 0
        is_idle = may_poll and self._has_room and not (channel._in_poll or channel.closed)
        if (
            is_idle
            and channel.client.connection
            and channel.client.connection._sock
            and channel.qos.can_consume()
        ):
            channel._brpop_start()

    def free_intake(self, _: int) -> None:
        """End the limit."""
        self._has_room = True

    def stop_intake(self) -> None:
        """Start no further BRPOP."""
        self._channel._brpop_start = lambda *_: None

    def hand_back(self, tag: object) -> None:
        """Put a held task at the head of its queue."""
        # Marked first, or kombu would restore it again at exit, from under the worker that has it by then.
        self._channel.qos._quick_ack(tag)
        if task := self.held.get(tag):
            # A try that failed may have taken effect, and another worker may have the task by now.
            if tag in self._tried and self._delivered_at(tag) > task.delivered_at + RECORDING_SECONDS:
                self._let_go(self.held.pop(tag, None), True)
            else:
                self._tried.add(tag)
                self._channel.qos.restore_by_tag(tag)
            self._tried.discard(tag)

    def hand_back_many(self, tasks: list[Task]) -> None:
        """Hand back these held tasks in their order, up to any trouble. `hand_back` is for those left."""
        if len(tasks) < FEWEST_TOGETHER or self._tried or not self._may_batch:
            return
        for batch in returns.in_batches(tasks):
            tags = [task.delivery_tag for task in batch]
            for tag in tags:
                self._channel.qos._quick_ack(tag)
            self._tried.update(tags)
            try:
                returns.restore(self._channel, tags)
            except Exception:
                self._may_batch = False
                return
            self._tried.clear()
            for tag in tags:
                self._let_go(self.held.pop(tag, None), True)

    def _delivered_at(self, tag: object) -> float:
        channel = self._channel
        with channel.conn_or_acquire() as client:
            is_prefixed = "ZSCORE" in getattr(client, "PREFIXED_SIMPLE_COMMANDS", ())
            prefix = "" if is_prefixed else channel.global_keyprefix
            return float(client.zscore(prefix + channel.unacked_index_key, tag) or 0)

    @staticmethod
    def copy_of(message: Any) -> object:
        """A message in the form in which it can be requeued."""
        return message._raw

    @staticmethod
    def size_of(message: Any) -> int:
        """The size of a message's body."""
        return len(message._raw["body"])


class AmqpChannel:
    """Wraps the methods of py-amqp's channel."""

    is_fetching = needs_a_turn = outlasts_connection = False
    in_return_order = list
    """Oldest first, since a quorum queue hands them out again as they came back."""

    def __init__(self, consumer: Any, listener: Listener) -> None:
        receive, let_go = listener.receive, listener.let_go
        self.held: dict[object, Task] = {}
        self._publisher: Any = None
        self._consumer = consumer
        self._channel = channel = consumer.channel
        self._let_go = let_go
        self._lock = RLock()
        self._cancelled: set[str] = set()
        self._handed_back: set[object] = set()
        self._ack = channel.basic_ack
        self._reject, to_python, collect = channel.basic_reject, channel.message_to_python, channel.collect

        def on_deliver(raw: Any) -> object:
            message, own_tag = to_python(raw), celerys_tag(raw.delivery_info.get("consumer_tag", ""))
            tags = consumer._active_tags.copy()
            queue = next((name for name, tag in tags.items() if tag == own_tag), None)
            if queue is not None:
                message.headroom_raw = raw  # kombu has decompressed its own.
                task = message.headroom_task = receive(message, queue, message.headers.get("id"))
                if task:
                    returns = message.headers.get(COUNT_HEADERS[0])
                    if isinstance(returns, int) and returns >= MOST_RETURNS:
                        task.worn, task.is_movable = raw, False
                    self.held[message.delivery_tag] = task
            return message

        def on_close() -> None:
            for tag in list(self.held):
                if task := self.held.pop(tag, None):
                    listener.taken_back(task)
            collect()

        channel.message_to_python, channel.collect = on_deliver, on_close
        channel.basic_ack = self._settling(channel.basic_ack)
        channel.basic_reject = self._settling(self._reject)
        self._share(channel.connection)

    def _settling(self, method: Callable[..., None]) -> Callable[..., None]:
        def run(tag: object, *arguments: object, **options: object) -> None:
            with self._lock:
                # A second answer would close the channel, and so requeue the tasks that are running.
                if tag not in self._handed_back:
                    # The journal first: a kill in between then repeats a task, and does not lose it.
                    self._let_go(self.held.pop(tag, None), False)
                    method(tag, *arguments, **options)

        return run

    def _share(self, connection: Any) -> None:
        """Let two threads use a connection. py-amqp has one write buffer, and changes the socket's mode."""
        write, having_timeout = connection.frame_writer, connection.transport.having_timeout

        def write_alone(*frame: object) -> None:
            with self._lock:
                write(*frame)

        @contextmanager
        def read_alone(timeout: float | None) -> Iterator[object]:
            with self._lock, having_timeout(timeout) as socket:
                yield socket

        connection.frame_writer, connection.transport.having_timeout = write_alone, read_alone

    def limit_intake(self, on_delivery: Callable[[], None]) -> None:
        """From now on, consume only while `set_room` has given room."""
        shared = partial(is_shared, self._consumer)
        self._subscriptions = Subscriptions(self._channel, self._lock, shared, on_delivery)

    def set_room(self, room: int, ahead: int, *, may_poll: bool) -> None:
        """Say how many more tasks the worker can take, and how many of those it would not start at once."""
        self._subscriptions.set_room(room, ahead)

    def free_intake(self, prefetch: int) -> None:
        """End the limit."""
        self._subscriptions.free(prefetch)

    def stop_intake(self) -> None:
        """Cancel the worker's consumers."""
        for tag in set(self._consumer._active_tags.copy().values()) - self._cancelled:
            self._channel.basic_cancel(tag, nowait=True)  # Only the main thread may read an answer.
            self._cancelled.add(tag)

    def hand_back(self, tag: object) -> None:
        """Reject a held task, so that RabbitMQ requeues it, or replace it if that would wear it out."""
        task = self.held.get(tag)
        is_replaced = task and task.worn and self._publish_anew(task)
        with self._lock:
            if tag in self.held:
                self._ack(tag) if is_replaced else self._reject(tag, requeue=True)
                self._handed_back.add(tag)
                self._let_go(self.held.pop(tag), True)

    def hand_back_many(self, tasks: list[Task]) -> None:
        """Leave them to `hand_back`, which waits for no reply."""

    def _publish_anew(self, task: Task) -> bool:
        """Publish a copy with no count of deliveries. Returns whether RabbitMQ has confirmed it."""
        raw, task.worn = task.worn, None
        headers = {name: value for name, value in raw.headers.items() if name not in COUNT_HEADERS}
        # RabbitMQ refuses a user_id other than the connection's own.
        properties = {name: value for name, value in raw.properties.items() if name != "user_id"}
        message = type(raw)(raw.body, **{**properties, "application_headers": headers})
        try:
            if not self._publisher:
                workers = self._consumer.connection
                options = {**workers.transport_options, "confirm_publish": True}
                self._publisher = workers.clone(transport_options=options, heartbeat=0)
            self._publisher.connect()
            channel = self._publisher.default_channel
            channel.basic_publish(message, routing_key=task.queue, mandatory=True, timeout=CONFIRM_SECONDS)
        except Exception as error:
            self._publisher = None
            say(
                f"the task {task.id} nears its delivery limit, and cannot be renewed ({type(error).__name__})"
            )
            return False
        return True

    @staticmethod
    def copy_of(message: Any) -> object:
        """A message in the form in which it can be requeued."""
        raw = message.headroom_raw
        properties = {name: value for name, value in raw.properties.items() if name != "application_headers"}
        body = raw.body.encode(raw.content_encoding) if isinstance(raw.body, str) else raw.body
        return {"body": b64encode(body).decode(), "headers": message.headers, "properties": properties}

    @staticmethod
    def size_of(message: Any) -> int:
        """The size of a message's body."""
        return len(message.headroom_raw.body)


CHANNELS = {"redis": RedisChannel, "amqp": AmqpChannel}
"""By kombu's driver_type."""
