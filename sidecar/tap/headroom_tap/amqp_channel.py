"""Follows py-amqp's channel: its deliveries and acknowledgements, and handing back in a drain.

Outside a drain no task goes back to RabbitMQ. A policy that no worker can see may expire it there or push it
out, and a worker cannot fetch one given task again.
"""

from __future__ import annotations

from _thread import RLock  # Not gevent's: a greenlet that waits to read must not keep out one that writes.
from base64 import b64encode
from contextlib import contextmanager
from typing import Any, Callable, Iterator

from amqp import spec
from kombu.utils.json import JSONEncoder

from . import say
from .channel import Listener
from .subscriptions import Subscriptions, celerys_tag
from .task import Task

MOST_RETURNS = 2
"""A quorum queue drops a task that comes back too often. After this many times, a drain publishes it anew."""
COUNT_HEADERS = ("x-delivery-count", "x-acquired-count")
CONFIRM_SECONDS = 2.0
"""For RabbitMQ to confirm such a task."""

_encode = JSONEncoder(check_circular=False).encode


class AmqpChannel:
    """The Channel for RabbitMQ."""

    is_fetching = must_end_poll = needs_a_turn = can_lend = is_lost = False
    overheld = ()
    poll_seconds = 0.0

    def __init__(self, consumer: Any, listener: Listener, _: object) -> None:
        receive, let_go = listener.receive, listener.let_go
        self.held: dict[object, Task] = {}
        self._publisher: Any = None
        self._subscriptions: Subscriptions | None = None
        self._consumer = consumer
        self._channel = channel = consumer.channel
        self.broker = f"amqp://{channel.connection.host}/{channel.connection.virtual_host}"
        self.broker_id = ""  # The nodes of one cluster need not agree on its name.
        self._let_go = let_go
        self._lock = RLock()
        self._cancelled: set[str] = set()
        self._handed_back: set[object] = set()
        self._ack = channel.basic_ack
        self._reject, to_python, collect = channel.basic_reject, channel.message_to_python, channel.collect

        def on_deliver(raw: Any) -> object:
            message = to_python(raw)
            own_tag = celerys_tag(raw.delivery_info.get("consumer_tag", ""))
            tags = consumer._active_tags.copy()
            queue = next((name for name, tag in tags.items() if tag == own_tag), None)
            if queue is not None:
                message.headroom_raw = raw  # kombu has decompressed its own.
                task = message.headroom_task = receive(message, queue, message.headers.get("id"))
                if task:
                    returns = message.headers.get(COUNT_HEADERS[0])
                    if isinstance(returns, int) and returns >= MOST_RETURNS:
                        task.worn = raw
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
        channel.basic_qos = self._set_prefetch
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

    def _set_prefetch(self, *size_count_and_scope: object) -> None:
        """Set the prefetch count, and wait for no answer.

        After a reconnect Celery sets it from a task's thread or greenlet, which must not read the socket.
        """
        self._channel.send_method(spec.Basic.Qos, "lBb", size_count_and_scope)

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

    @property
    def unfilled(self) -> int:
        """The free slots for which tasks are known to be queued."""
        return self._subscriptions.unfilled if self._subscriptions else 0

    def limit_intake(self, on_delivery: Callable[[], None]) -> None:
        """From now on, consume only while `set_room` has given room."""
        self._subscriptions = Subscriptions(self._consumer, self._lock, on_delivery)

    def set_room(self, room: int, ahead: int, *, may_poll: bool) -> None:
        """Say how many more tasks the worker can start now, and how many beyond those it soon could."""
        if self._subscriptions:
            self._subscriptions.set_room(room, ahead)

    def free_intake(self, worker_consumer: Any) -> None:
        """End the limit, at the event loop's next turn."""
        subscriptions, self._subscriptions = self._subscriptions, None
        if subscriptions:
            worker_consumer.call_soon(subscriptions.free, worker_consumer.qos)

    def stop_intake(self) -> None:
        """Cancel the worker's consumers."""
        if self.is_lost:
            return
        for tag in set(self._consumer._active_tags.copy().values()) - self._cancelled:
            self._channel.basic_cancel(tag, nowait=True)  # Only the main thread may read an answer.
            self._cancelled.add(tag)

    def hand_back(self, tasks: list[Task]) -> None:
        """Reject held tasks, so that RabbitMQ requeues them, or replace one that this would wear out."""
        for task in tasks:
            # A task from an earlier connection may have the tag of one from this.
            if self.is_lost or self.held.get(tag := task.delivery_tag) is not task:
                continue
            is_replaced = task.worn and self._publish_anew(task)
            with self._lock:
                if tag in self.held:
                    self._ack(tag) if is_replaced else self._reject(tag, requeue=True)
                    self._handed_back.add(tag)
                    self._let_go(self.held.pop(tag), True)

    def lend(self, tasks: list[Task]) -> None:
        """Leave them where they are."""

    def take_back(self, task: Task) -> bool:
        """True, since no task is ever lent."""
        return True

    def lose(self) -> None:
        """Note that the connection has failed, on which RabbitMQ requeues all that it held."""
        self.is_lost = True

    def tidy(self, *, is_last: bool = False) -> None:
        """Nothing is ever left undone."""

    def _publish_anew(self, task: Task) -> bool:
        """Publish a copy with no count of deliveries. Returns whether RabbitMQ has confirmed it."""
        raw, task.worn = task.worn, None
        # CC would send it to other queues too.
        headers = {name: value for name, value in raw.headers.items() if name not in (*COUNT_HEADERS, "CC")}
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

    def copy_of(self, message: Any) -> bytes:
        """A message as JSON, in the form in which it can be requeued."""
        raw = message.headroom_raw
        properties = {name: value for name, value in raw.properties.items() if name != "application_headers"}
        body = raw.body.encode(raw.content_encoding) if isinstance(raw.body, str) else raw.body
        copy = {"body": b64encode(body).decode(), "headers": message.headers, "properties": properties}
        return str(_encode(copy)).encode()

    def size_of(self, message: Any) -> int:
        """The size of a message's body."""
        return len(message.headroom_raw.body)
