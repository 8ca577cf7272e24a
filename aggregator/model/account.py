"""What has befallen tasks: losses, doubts and repeats, and the workers that may have died with some."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from aggregator.model.worker import Worker
from heartbeat.in_flight import InFlightHeader
from heartbeat.readings import MAX_COUNT, Count, Record, Seconds

INCIDENT_SECONDS = 86400
"""An incident is kept for a day, so that one in the night is still there in the morning."""
OPERATOR, KUBERNETES = "operator", "kubernetes"
"""Who may say that a silent pod is gone."""


@dataclass(frozen=True, slots=True)
class Incident:
    """One event that has lost, delayed or repeated tasks, or may have, or an OOM kill. Stored data."""

    version: Literal[1]
    at: Seconds
    pool: str
    pod: str
    """Or the node name of a worker with no sidecar."""
    cause: str
    lost: Count = 0
    unknown: Count = 0
    """The most tasks that may have been lost beside those."""
    delayed: Count = 0
    repeated: Count = 0
    estimated: bool = False
    task_id: str | None = None
    name: str | None = None
    queue: str | None = None
    presumed_of: str | None = None
    """The pod or worker whose silence is all the evidence. Should it be heard again, this is withdrawn."""
    oom_kills: Count = 0
    """The processes that were killed for memory. `name` is then the task that most likely took it."""

    @property
    def tasks(self) -> int:
        """All the tasks that it concerns."""
        return self.lost + self.unknown + self.delayed + self.repeated

    def __str__(self) -> str:
        about = "about " * self.estimated
        counts = [
            f"{text} {fate}"
            for fate, text, count in (
                ("lost", f"{about}{self.lost}", self.lost),
                ("unaccounted for", f"up to {self.unknown}", self.unknown),
                ("delayed", f"{about}{self.delayed}", self.delayed),
                ("run twice", f"{self.repeated}", self.repeated),
            )
            if count
        ]
        task = f" ({self.name} {self.task_id})" if self.task_id else ""
        return f"{', '.join(counts) or 'out of memory'}{task}: {self.cause}"


def as_one_incident(incidents: Collection[Incident]) -> Incident:
    """One incident with the counts of several, at the time of the latest."""
    counts: dict[str, Any] = {
        name: min(MAX_COUNT, sum(getattr(each, name) for each in incidents))
        for name in ("lost", "unknown", "delayed", "repeated", "oom_kills")
    }
    at = max(each.at for each in incidents)
    is_estimate = any(each.estimated for each in incidents)
    return Incident(1, at, "", "many pods", "too many to list", estimated=is_estimate, **counts)


@dataclass(frozen=True, slots=True)
class SilentWorker:
    """A worker that has fallen silent with tasks on record, and is not yet proven dead. Stored data."""

    version: Literal[1]
    header: InFlightHeader
    noticed_at: Seconds
    is_current: bool
    """Its record stopped only as it fell silent, and so shows its last moment."""
    tickets: tuple[str, ...]
    """The tickets of its early-ack tasks, which are parked meanwhile."""
    held: Count
    """Its other tasks, which stay with the broker."""
    is_parked: bool = False


class Account(NamedTuple):
    """The lost, delayed and repeated tasks and the silent workers, as the snapshot has them."""

    incidents: Mapping[str, Incident] = MappingProxyType({})
    silences: Mapping[str, SilentWorker] = MappingProxyType({})
    has_revocations: bool = False

    @property
    def lost(self) -> int:
        """The tasks lost in the last day."""
        return sum(each.lost for each in self.incidents.values())

    def latest(self) -> list[Incident]:
        """The incidents, newest first."""
        return sorted(self.incidents.values(), key=lambda each: -each.at)


class Success(Record, frozen=True):
    """One run of a task that has succeeded."""

    task_id: str
    retries: int
    name: str
    queue: str
    """Empty if that is not known."""
    seconds: float
    payload_bytes: int | None
    at: float
    worker: Worker
    run: int | float
    """Tells it from the worker's other runs: its number by the worker's count, or its event's time."""
