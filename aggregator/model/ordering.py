"""How a queue is being ordered, and what that gains."""

from dataclasses import dataclass
from enum import StrEnum


class OrderMode(StrEnum):
    """What is done to a queue's order: nothing, an estimate of the gain, or shortest job first."""

    FIFO = "fifo"
    SHADOW = "shadow"
    ACTIVE = "active"


@dataclass(frozen=True, slots=True)
class Gain:
    """What ordering gains over FIFO. Its times run from when a task was first seen until it ended."""

    tasks: int
    fifo_mean_seconds: float
    ordered_mean_seconds: float
    fifo_p99_seconds: float
    ordered_p99_seconds: float
    mean_gain: float
    p99_cost: float
    prediction_error: float
    """The errors of all predictions, as a share of all durations."""


@dataclass(frozen=True, slots=True)
class OrderingReport:
    """How one queue is being ordered. The lease holder stores it for every replica to show."""

    mode: OrderMode
    set_by: str
    sources: tuple[str, ...] = ()
    """Where durations come from: tap, events or seeds."""
    scorer: str | None = None
    ranker: str | None = None
    gain: Gain | None = None
    warnings: tuple[str, ...] = ()


UNORDERED = OrderingReport(OrderMode.FIFO, "default")
