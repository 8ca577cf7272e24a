"""The tasks that a worker has, as its sidecar keeps them on record for the aggregator.

Stored data, under the same rule as heartbeats. `in_flight_store` has their place in Redis.
"""

from dataclasses import dataclass
from typing import Literal

from pydantic import TypeAdapter

from heartbeat.models import PodIdentity
from heartbeat.readings import Name, Seconds

KEEP_SECONDS = 7 * 86400
"""A record waits this long for an aggregator, which covers an outage over a holiday."""
RECORD_AFTER_SECONDS = 1.5
"""A worker in service has its tasks on record from the first heartbeat at which they are this old."""
MAX_DEATHS = 10
"""A task is parked once it has killed this many. It would otherwise go round the fleet."""
KILLER = f"{MAX_DEATHS} workers have died running it"
"""The cause for such a task. A tap gives it too, by its own count, which may be ahead of the aggregator's."""
OUT_OF_MEMORY = "the kernel killed its pool process for memory"
"""How a tap's cause begins, if it has seen an OOM kill."""


@dataclass(frozen=True, slots=True)
class InFlightHeader:
    """Whose tasks a record holds, and what is known of that worker's end."""

    version: Literal[1]
    pod: PodIdentity
    node: Name
    pid: int
    is_dead: bool
    """Its sidecar saw it die."""
    deadline: Seconds | None
    """The deadline of its drain, by Redis's clock."""
    at: Seconds
    pool: Name = ""
    cause: str = ""
    """Why the tasks were cut off, if not by the end of the whole worker."""
    keeps_messages: bool = True
    """Whether its tasks' messages may be put in the state Redis."""
    broker: Name = ""
    broker_id: Name = ""
    """As in the worker's reading, if known."""
    poll_seconds: Seconds = 0
    """For how long the worker's last poll may go on taking tasks after its death."""

    @property
    def is_in_service(self) -> bool:
        """Whether the worker was neither dead nor draining."""
        return not self.is_dead and self.deadline is None


@dataclass(frozen=True, slots=True)
class InFlightTask:
    """One task that the worker had."""

    tag: str
    queue: Name
    name: Name
    received_at: Seconds
    """By the worker's clock, as the broker has it too. 0 once acknowledged."""
    is_running: bool
    has_message: bool
    task_id: str = ""
    is_early: bool = False
    """It was acknowledged as it started, so with no message it cannot be brought back."""
    is_finished: bool = False
    """It has run to its end, and only its acknowledgement is missing."""


HEADER = TypeAdapter(InFlightHeader)
TASK = TypeAdapter(InFlightTask)
