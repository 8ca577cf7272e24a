"""What the tap asks of SQS itself: each queue's settings, and taking a held task back.

Every delivery counts towards a queue's maxReceiveCount, whoever caused it. So a task that is close to that is
sent anew, with a count of zero. On a FIFO queue that would change the order, so the worker runs it instead.
"""

from __future__ import annotations

import json
import math
import uuid
from contextlib import suppress
from itertools import groupby
from typing import Any, Iterator, NamedTuple

from . import clock, say
from .task import Task

_SETTINGS_SECONDS, _RETRY_SECONDS = 300.0, 10.0
"""Between two readings of a queue's settings, and between tries while none has succeeded."""
_COPYING_SECONDS = 60
"""For how long a task is kept hidden while it is sent anew."""
_BATCH = 10
"""The most messages that SQS takes in one call."""
_PASSING = ("Throttl", "Internal", "Unavailable", "OverLimit")
"""Parts of the codes of errors that are worth another try."""


class Received(NamedTuple):
    """A message as SQS has delivered it."""

    url: str
    body: str
    receives: float
    """Infinite if SQS has not said."""
    sending: dict[str, Any]
    """What else it takes to send it again: its group and its attributes."""


class _Settings(NamedTuple):
    read_at: float
    visibility_timeout: float | None = None
    most_receives: float | None = None
    """Infinite with no dead-letter queue, and None if the worker may not ask."""


class SqsQueues:
    """The queues of one of kombu's channels. Only `describe` runs on the worker's own thread."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._settings: dict[str, _Settings] = {}

    def describe(self, task: Task, url: str, raw: Any, properties: Any) -> None:
        """Note how a task has come: when it was sent, and how often it has been delivered."""
        attributes, body = raw.get("Attributes") or {}, raw["Body"]
        sending = {
            "MessageAttributes": {
                name: each
                for name, each in (raw.get("MessageAttributes") or {}).items()
                if "StringValue" in each
            },
            "MessageGroupId": properties.get("MessageGroupId"),
        }
        if is_fifo := url.endswith(".fifo"):
            sending["MessageGroupId"] = sending["MessageGroupId"] or "default"
        text = body.decode(errors="replace") if isinstance(body, bytes) else body
        receives = float(attributes.get("ApproximateReceiveCount") or math.inf)
        task.raw = Received(url, text, receives, {name: each for name, each in sending.items() if each})
        if sent := attributes.get("SentTimestamp"):
            task.sent_at = min(task.delivered_at, clock.from_wall(int(sent) / 1000))
        task.must_run_here = task.stays = is_fifo and task.due_at <= task.delivered_at and self._is_worn(task)

    def visibility_timeouts(self, queues: list[str]) -> dict[str, float]:
        """The timeout of each of these queues that tells it. Their settings are read if that is due."""
        for queue in queues:
            known = self._settings.get(queue, _Settings(-math.inf))
            if clock.now() - known.read_at > (_SETTINGS_SECONDS if known.most_receives else _RETRY_SECONDS):
                self._settings[queue] = known._replace(read_at=clock.now())
                with suppress(Exception):  # botocore's errors, and kombu's for a queue that it does not know.
                    self._settings[queue] = self._read_settings(queue)
        return {
            name: each.visibility_timeout for name, each in self._settings.items() if each.visibility_timeout
        }

    def release(self, tasks: list[Task]) -> Iterator[tuple[Task, bool]]:
        """Give tasks back. Yields each that needs no further try, and whether it is back."""
        for queue, own in groupby(sorted(tasks, key=lambda each: each.queue), lambda each: each.queue):
            client, left = self._client(queue), []
            for task in own:
                is_back = self._has_lapsed(task) or (
                    self._needs_replacing(task) and self._replace(client, task)
                )
                if is_back:
                    yield task, True
                elif is_back is not None:
                    left.append(task)
            for start in range(0, len(left), _BATCH):
                yield from _make_visible(client, left[start : start + _BATCH])

    def _client(self, queue: str) -> Any:
        return self._channel.sqs(queue=self._channel.canonical_queue_name(queue))

    def _read_settings(self, queue: str) -> _Settings:
        url = self._channel._queue_cache[self._channel.canonical_queue_name(queue)]
        found = self._client(queue).get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
        most = json.loads(found.get("RedrivePolicy") or "{}").get("maxReceiveCount", math.inf)
        return _Settings(clock.now(), float(found["VisibilityTimeout"]), float(most))

    def _most_receives(self, task: Task) -> float | None:
        return self._settings.get(task.queue, _Settings(0)).most_receives

    def _has_lapsed(self, task: Task) -> bool:
        """Whether SQS has taken a task back by itself. It may be another worker's by now."""
        timeout = self._settings.get(task.queue, _Settings(0)).visibility_timeout
        return timeout is not None and clock.now() - task.delivered_at >= timeout

    def _is_worn(self, task: Task) -> bool:
        """Whether a return may leave a task no delivery to spare, for a failure of its own."""
        most = self._most_receives(task) or 0
        return most < math.inf and task.raw.receives + 1 >= most

    def _needs_replacing(self, task: Task) -> bool:
        if task.raw.url.endswith(".fifo"):  # Only where it would otherwise be dead-lettered.
            return bool(math.inf > task.raw.receives >= (self._most_receives(task) or math.inf))
        return self._is_worn(task)

    def _replace(self, client: Any, task: Task) -> bool | None:
        """Send a copy, and delete the task. Returns whether the copy is queued, or None to try again."""
        url, body, _, sending = task.raw
        unique = {"MessageDeduplicationId": str(uuid.uuid4())} if url.endswith(".fifo") else {}
        try:
            # This fails for a task that is no longer held, of which a copy would be one too many.
            client.change_message_visibility(
                QueueUrl=url, ReceiptHandle=task.delivery_tag, VisibilityTimeout=_COPYING_SECONDS
            )
            client.send_message(QueueUrl=url, MessageBody=body, **sending, **unique)
        except Exception as error:
            if _may_pass(error):
                return None
            say(f"the task {task.id} nears maxReceiveCount, and cannot be renewed ({_code_of(error)})")
            return False
        try:
            client.delete_message(QueueUrl=url, ReceiptHandle=task.delivery_tag)
        except Exception as error:
            say(f"the task {task.id} is renewed but not deleted, and may run twice ({_code_of(error)})")
        return True


def _make_visible(client: Any, tasks: list[Task]) -> Iterator[tuple[Task, bool]]:
    entries = [
        {"Id": str(place), "ReceiptHandle": each.delivery_tag, "VisibilityTimeout": 0}
        for place, each in enumerate(tasks)
    ]
    try:
        answer = client.change_message_visibility_batch(QueueUrl=tasks[0].raw.url, Entries=entries)
    except Exception as error:
        if not _may_pass(error):
            say(f"SQS has refused sqs:ChangeMessageVisibility ({_code_of(error)})")
            yield from ((each, False) for each in tasks)
        return
    yield from ((tasks[int(each["Id"])], True) for each in answer.get("Successful", ()))
    # Its handle has lapsed with the visibility timeout, so it is no longer this worker's.
    yield from (
        (tasks[int(each["Id"])], True) for each in answer.get("Failed", ()) if each.get("SenderFault")
    )


def _may_pass(error: Exception) -> bool:
    """Whether an error is of the network, or one that SQS may not give again."""
    return not getattr(error, "response", None) or any(each in _code_of(error) for each in _PASSING)


def _code_of(error: Exception) -> str:
    return str(getattr(error, "response", {}).get("Error", {}).get("Code") or type(error).__name__)
