"""A Sidekiq job's JSON, of which the arguments are never kept."""

from contextlib import suppress
from typing import Annotated

from msgspec import MsgspecError, Raw, json
from pydantic import AfterValidator, BaseModel, Field, ValidationError

from aggregator.brokers.protocols import MalformedError
from heartbeat.activity import OTHER
from heartbeat.readings import MAX_NAME_LENGTH, OrNone

_MILLISECONDS_FROM = 1e11
"""Sidekiq 8 writes milliseconds, and earlier ones seconds. This is 1973 as the one, and 5138 as the other."""
_Clipped = Annotated[str, AfterValidator(lambda text: text[:MAX_NAME_LENGTH])]
Timestamp = Annotated[
    float, Field(ge=0, le=1e14), AfterValidator(lambda at: at / 1000 if at > _MILLISECONDS_FROM else at)
]
"""Seconds since 1970, on the clock of whoever wrote it."""


class Job(BaseModel, frozen=True):
    """The fields of a job that are used."""

    class_: _Clipped = Field("", alias="class")
    wrapped: Annotated[_Clipped | None, OrNone] = None
    queue: _Clipped = "default"
    jid: _Clipped = ""
    enqueued_at: Annotated[Timestamp | None, OrNone] = None
    """By its producer's clock."""

    @property
    def name(self) -> str:
        """Its class, or the one that ActiveJob has wrapped."""
        return self.wrapped or self.class_ or OTHER


def job_of(text: bytes | str) -> Job:
    """Parse a job, or its summary. Raises MalformedError."""
    try:
        return Job.model_validate_json(text)
    except ValidationError:
        raise MalformedError from None


def queued_at(text: bytes, now: float) -> bytes:
    """A job whose wait begins now, in the unit that it had. All of its other fields stay byte for byte."""
    with suppress(MsgspecError, KeyError):
        fields = json.decode(text, type=dict[str, Raw])
        is_in_milliseconds = json.decode(fields["enqueued_at"], type=float) > _MILLISECONDS_FROM
        return json.encode(fields | {"enqueued_at": round(now * 1000) if is_in_milliseconds else now})
    return text
