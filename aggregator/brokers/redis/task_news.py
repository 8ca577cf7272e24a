"""Celery's task events, cut down to what ordering learns durations from."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from aggregator.brokers.protocols import TaskNews
from aggregator.runtime.malformed import MalformedInput
from heartbeat.readings import Count, Name


@dataclass(frozen=True, slots=True)
class _Event:
    """The fields that we use of a task's event, which leave out its arguments and result."""

    uuid: Name
    hostname: Name
    name: Name = ""
    retries: Count | None = None
    runtime: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None


_EVENT = TypeAdapter(_Event)


def news_in(body: object, malformed: MalformedInput) -> Iterator[TaskNews]:
    """The tasks that are received or succeed in one event, or in a list of them."""
    for each in body if isinstance(body, list) else [body]:
        if isinstance(each, dict) and each.get("type") in ("task-received", "task-succeeded"):
            try:
                event = _EVENT.validate_python(each)
            except ValidationError:
                malformed.note("event", "on Celery's task channel")
            else:
                yield TaskNews(event.uuid, event.hostname, event.name, event.retries or 0, event.runtime)
