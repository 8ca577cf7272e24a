"""Follows kombu's SQS channel: its deliveries, its acknowledgements and its long polls.

Outside a drain no task goes back to SQS, since each return counts towards the dead-letter queue.
"""

from __future__ import annotations

import json
import socket
import time
from contextlib import suppress
from functools import partial
from typing import Any, Callable

from . import clock
from .channel import Listener
from .sqs_queues import SqsQueues
from .task import Task, headers_of

_ATTRIBUTES = ("ApproximateReceiveCount", "SentTimestamp")
_SLOW_POLL_SECONDS = 5.0
"""A poll that has outlasted its wait by this long is taken to have failed."""
_HAND_BACK_SECONDS = 1.0
"""How long the tap's thread is given to hand back what a last poll has fetched."""
_NAP_SECONDS = 0.02
"""Between looks for room, on the execution pools whose polls block the worker's loop."""
_NOTICE_SHARE, _LOOK_SECONDS = 0.75, 2.0
"""A task is overheld from this share of its queue's visibility timeout. That is looked for so often."""


class SqsChannel:
    """The Channel for Amazon SQS."""

    can_lend = is_lost = False
    unfilled = 0
    is_fetching = False
    """A poll lasts too long to wait for. If it fetches a task that we have put back, that goes back again."""

    def __init__(self, consumer: Any, listener: Listener, _: object) -> None:
        self.held: dict[object, Task] = {}
        self.overheld: list[str] = []
        self._channel = channel = consumer.channel
        self._listener, self._queues = listener, SqsQueues(channel)
        self.broker = f"sqs://{channel.region}/{channel.queue_name_prefix}"
        self.broker_id = ""
        self.poll_seconds = float(channel.wait_time_seconds)
        self._room: int | None = None
        """How many tasks it may fetch. None for as many as Celery allows."""
        self._is_stopped = False
        self._paused: list[str] = []
        """The queues whose next poll waits for room."""
        self._polled_at: dict[str, float] = {}
        self._handed_back: set[object] = set()
        self._looked_at = 0.0
        self._ask_for_send_times(channel)
        self._follow_polls(channel)
        self._follow_deliveries(channel, channel.qos)
        self._follow_settling(channel, channel.qos)

    def _ask_for_send_times(self, channel: Any) -> None:
        """Add to the attributes that a poll asks for, on kombu's client with an event loop and without."""
        get_from_sqs, receive = channel._get_from_sqs, channel._get_bulk

        def poll_later(*details: object, connection: Any, **named: object) -> object:
            if "receive_message" not in vars(connection):
                own = getattr(connection, "message_system_attribute_names", None) or ()
                connection.receive_message = partial(connection.receive_message, attributes=_with_ours(own))
                if connection.sqs_connection.meta.service_model.protocol == "json":
                    connection.make_request = partial(_in_json_terms, connection.make_request)
            return get_from_sqs(*details, connection=connection, **named)

        def poll_now(queue: str, *details: object, **named: object) -> object:
            events = channel.sqs(queue=queue).meta.events
            events.register("provide-client-params.sqs.ReceiveMessage", _add_ours, unique_id="headroom")
            return receive(queue, *details, **named)

        channel._get_from_sqs, channel._get_bulk = poll_later, poll_now

    def _follow_polls(self, channel: Any) -> None:
        schedule, on_polled, poll, estimate = (
            channel._schedule_queue,
            channel._loop1,
            channel._get_bulk,
            channel._get_message_estimate,
        )

        def schedule_if_room(queue: str) -> None:
            self._paused.append(queue)  # First, since another thread may be making room just now.
            if self._may_fetch and self._unpause(queue) and queue in channel._active_queues:
                self._polled_at[queue] = clock.now()
                schedule(queue)

        def after_poll(queue: str, *fetched: object) -> None:
            self._polled_at.pop(queue, None)
            on_polled(queue, *fetched)

        def poll_if_room(queue: str, *details: object, **named: object) -> object:
            if not self._may_fetch:
                time.sleep(_NAP_SECONDS)
                raise socket.timeout  # Celery's loop then sends its acknowledgements, and comes again.
            return poll(queue, *details, **named)

        def most_to_fetch(*details: object, **named: object) -> int:
            most: int = estimate(*details, **named)
            return most if self._room is None else max(1, min(most, self._room))

        channel._schedule_queue, channel._loop1 = schedule_if_room, after_poll
        channel._get_bulk, channel._get_message_estimate = poll_if_room, most_to_fetch

    def _follow_deliveries(self, channel: Any, qos: Any) -> None:
        """A green or solo pool blocks in the middle of a batch, so the whole batch is noted as it comes."""
        to_python, append = channel._message_to_python, qos.append
        to_payloads, on_ready = channel._messages_to_python, channel._on_messages_ready
        names: dict[str, str] = {}
        noted: dict[object, Task | None] = {}

        def note(message: Any) -> Task | None:
            info, tag = message.delivery_info, message.delivery_tag
            if task := self._listener.receive(message, names[info["sqs_queue"]], tag):
                self._queues.describe(task, info["sqs_queue"], info["sqs_message"], message.properties)
                self.held[tag] = task
            return task

        def note_batch(batch: list[Any], queue: str, url: str) -> None:
            names[url] = queue
            if (
                len(batch) > 1
                and queue in channel.connection._callbacks
                and queue not in channel._noack_queues
            ):
                for raw in batch:
                    with suppress(Exception):  # kombu meets a malformed one itself, in its turn.
                        noted[raw["ReceiptHandle"]] = note(
                            channel.Message(to_python(raw, queue, url), channel)
                        )

        def on_batch_now(batch: list[Any], queue: str) -> object:
            note_batch(batch, queue, channel._new_queue(queue))
            return to_payloads(batch, queue)

        def on_batch_later(url: str, queue: str, answer: Any) -> object:
            answer = dict(answer)  # After a server error it is a list, which would stop kombu 5.7's worker.
            note_batch(answer.get("Messages") or [], queue, url)
            return on_ready(url, queue, answer)

        def on_delivered(message: Any, tag: object) -> None:
            if tag not in self._handed_back:
                append(message, tag)
            message.headroom_task = noted.pop(tag) if tag in noted else note(message)

        channel._messages_to_python, channel._on_messages_ready = on_batch_now, on_batch_later
        qos.append = on_delivered

    def _follow_settling(self, channel: Any, qos: Any) -> None:
        ack, reject = qos.ack, qos.reject

        def on_ack(tag: object) -> None:
            ack(tag)
            self._listener.let_go(self.held.pop(tag, None), False)

        def on_reject(tag: object, requeue: bool = False) -> None:
            reject(tag, requeue=requeue)
            self._listener.let_go(self.held.pop(tag, None), requeue)

        def unless_handed_back(settle: Callable[..., None]) -> Callable[..., None]:
            """An old receipt handle can still delete a message, which another worker may be about to run."""
            return lambda tag, *more, **named: (
                None if tag in self._handed_back else settle(tag, *more, **named)
            )

        qos.ack, qos.reject, self._forget = on_ack, on_reject, ack
        channel.basic_ack, channel.basic_reject = map(
            unless_handed_back, (channel.basic_ack, channel.basic_reject)
        )

    @property
    def _may_fetch(self) -> bool:
        return not self._is_stopped and (self._room is None or self._room > 0)

    def _unpause(self, queue: str) -> bool:
        """Take a queue off the paused ones. Of two threads that try, only one succeeds."""
        try:
            self._paused.remove(queue)
        except ValueError:
            return False
        return True

    def _resume(self) -> None:
        for queue in list(self._paused) if self._may_fetch else ():
            if self._unpause(queue):
                self._channel.hub.call_soon(self._channel._schedule_queue, queue)

    @property
    def must_end_poll(self) -> bool:
        """Whether a poll is under way. SQS would hide messages for it, even after the worker's exit."""
        since = clock.now() - self.poll_seconds - _SLOW_POLL_SECONDS
        # A poll that blocks the worker's loop ends just before a turn, too late for that turn's hand-back.
        has_fetched = any(
            clock.now() - each.delivered_at < _HAND_BACK_SECONDS for each in list(self.held.values())
        )
        return has_fetched or any(at > since for at in list(self._polled_at.values()))

    @property
    def needs_a_turn(self) -> bool:
        """Whether there is room for a task, and no poll until the event loop wakes."""
        return self._may_fetch and len(self._polled_at) < len(self._channel._active_queues)

    def limit_intake(self, on_delivery: Callable[[], None]) -> None:
        """From now on, fetch only while `set_room` has given room."""
        self._room = 0

    def set_room(self, room: int, ahead: int, *, may_poll: bool) -> None:
        """Say how many more tasks the worker can start now, and how many beyond those it soon could."""
        self._room = room + ahead
        self._resume()

    def free_intake(self, worker_consumer: Any) -> None:
        """End the limit."""
        self._room = None
        self._resume()

    def stop_intake(self) -> None:
        """Begin no more polls."""
        self._is_stopped = True

    def hand_back(self, tasks: list[Task]) -> None:
        """Make held tasks visible again. One that SQS refuses to stays in the journal, for the aggregator."""
        for task, is_back in self._queues.release(
            [each for each in tasks if self.held.get(each.delivery_tag) is each]
        ):
            self.held.pop(task.delivery_tag, None)
            if is_back:
                self._handed_back.add(task.delivery_tag)
                self._forget(task.delivery_tag)
                self._listener.let_go(task, True)

    def lend(self, tasks: list[Task]) -> None:
        """Leave them where they are."""

    def take_back(self, task: Task) -> bool:
        """True, since no task is ever lent."""
        return True

    def lose(self) -> None:
        """Note that the connection has failed. kombu makes what it held visible again, as it closes it."""
        self.is_lost = True
        self._polled_at.clear()
        while self.held:
            self._listener.taken_back(self.held.popitem()[1])

    def tidy(self, *, is_last: bool = False) -> None:
        """Keep up with the queues' settings, and note those whose tasks are held for too long."""
        if (now := clock.now()) - self._looked_at < _LOOK_SECONDS or is_last:
            return
        self._looked_at = now
        timeouts = self._queues.visibility_timeouts(list(self._channel._active_queues))
        held = ((each.queue, max(now, each.due_at) - each.delivered_at) for each in list(self.held.values()))
        self.overheld = sorted(
            {name for name, seconds in held if name in timeouts and seconds > _NOTICE_SHARE * timeouts[name]}
        )

    def copy_of(self, message: Any) -> bytes:
        """A message as JSON, in the form in which it can be requeued."""
        task = message.headroom_task
        headers = {"id": task.id, "expires": str(headers_of(message).get("expires") or "")}
        return json.dumps({"headers": headers, "sqs": task.raw.sending, "body": task.raw.body}).encode()

    def size_of(self, message: Any) -> int:
        """The size of a message's body."""
        return len(message.body or b"")


def _with_ours(names: Any) -> list[str]:
    return list(names) if "ALL" in map(str.upper, names) else sorted({*names, *_ATTRIBUTES})


def _in_json_terms(
    request: Callable[..., object], action: str, params: Any, *more: object, **named: object
) -> object:
    """Make a request. Before 5.5, kombu names the attributes in a way that only the older protocol knows."""
    names = [value for key, value in params.items() if key.startswith("AttributeName.")]
    return request(action, {**params, "AttributeNames": names} if names else params, *more, **named)


def _add_ours(params: dict[str, Any], **_: object) -> None:
    key = "MessageSystemAttributeNames" if "MessageSystemAttributeNames" in params else "AttributeNames"
    params[key] = _with_ours(params.get(key) or ())
