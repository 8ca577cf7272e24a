"""One delivery of a task to this worker, and who may have it: the execution pool or the broker."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from itertools import count
from typing import Any

from . import clock
from .meter import RunUsage

POOL, BROKER, LENT = "pool", "broker", "lent"
"""A task's owners. A LENT task is back in its queue, and keeps its place in this worker's line as well."""
LABEL_END = b"\xff"
"""A label is the tag and the id, each followed by this byte, which UTF-8 never uses."""
MAX_TAG_BYTES, MAX_TEXT_LENGTH = 2000, 512

_serials = count(1)


def text_of(value: object) -> str:
    """Whatever a producer sent as a name or an id, as text that any reader takes."""
    text = str(value)[:MAX_TEXT_LENGTH]
    return text if text.isascii() else text.encode(errors="replace").decode()


class Task:
    """One delivery. Its times are on the tap's `clock`, but for `received_at`."""

    entry: int | None = None
    delivery_tag: object = None
    marks = copy_place = copy_size = payload_bytes = 0
    due_at = started_at = ended_at = 0.0
    sent_at = 0.0
    """When it was sent, on a broker that tells."""
    owner: str | None = None
    usage: RunUsage | None = None
    job: Any = None
    """The prefork pool's job for it."""
    stays = False
    """Whether its queue is one that the tap leaves to Celery."""
    must_run_here = False
    """Whether it is to run even in a drain, since its queue could not take it back in order."""
    may_be_lent = True
    is_submitted = is_redelivered = False
    is_finished = False
    """Whether it has ended in a way that Celery acknowledges."""
    raw: Any = None
    """On Redis, its message as kombu has decoded it. On SQS, what was received."""
    recorded = 0.0, 0.0
    """On Redis, the bounds of its score in `unacked_index`. Any other score is another delivery's."""
    is_in_doubt = False
    """A call to put it back has failed, and may have taken effect."""
    worn: Any = None
    """Its AMQP message, if a quorum queue has delivered it too often for it to be handed back as it is."""

    def __init__(self, queue: str, name: object, tag: object, task_id: object) -> None:
        self.queue = queue
        self.name = text_of(name)
        self.tag = tag
        self.id = text_of(task_id)
        self.label = LABEL_END.join(
            (str(tag).encode(errors="replace")[:MAX_TAG_BYTES], self.id.encode(), b"")
        )
        self.serial = next(_serials) % 2**32
        self.delivered_at = clock.now()
        self.received_at = time.time()
        """The time of day, as the broker has it too. 0 once the broker has let go."""

    @property
    def due_since(self) -> float:
        """Since when this worker could have started it."""
        return max(self.due_at, self.delivered_at)

    def claim(self, owner: str) -> object:
        """Give the task an owner, and return who has it. The first claim wins, in one step."""
        return vars(self).setdefault("owner", owner)

    def release(self) -> None:
        """Let the task be claimed again."""
        vars(self).pop("owner", None)


def task_of(request: Any) -> Task | None:
    """The delivery behind one of Celery's requests."""
    return getattr(getattr(request, "message", None), "headroom_task", None)


def headers_of(message: Any) -> dict[str, Any]:
    """A message's task name, id and times. Celery's protocol 1 has them in the body, read only if JSON."""
    headers = message.headers if isinstance(message.headers, dict) else {}
    if "task" not in headers and message.content_type == "application/json":
        with suppress(Exception):  # Celery is about to refuse it.
            return dict(json.loads(message.body))
    return headers
