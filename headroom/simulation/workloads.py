"""What gets replayed: the built-in scenarios, and a trace's arrivals with their durations."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random

from aggregator.planner.sharing import QueueOrder
from aggregator.simulation.drawn_trace import SIGMA, Row
from aggregator.simulation.queues import Arrival
from heartbeat.readings import DEFAULT_QUEUE

_HOUR = 3600
_DAY = 24 * _HOUR


@dataclass(frozen=True, slots=True)
class Stream:
    """Tasks that come at random, at a rate that may change with the time."""

    peak_rate: float
    share: Callable[[float], float] = lambda _: 1
    """The share of the peak rate at a given time."""
    task_seconds: float | None = None
    sigma: float | None = None
    """With `task_seconds`, its lognormal durations. None leaves each to the flags."""
    queue: str = DEFAULT_QUEUE

    def times(self, random: Random, seconds: float) -> Iterator[float]:
        """Draw its arrivals, as a Poisson process."""
        at = 0.0
        while (at := at + random.expovariate(self.peak_rate)) < seconds:
            if random.random() < self.share(at):
                yield at


@dataclass(frozen=True, slots=True)
class Beat:
    """A job that fans out into about so many tasks, once in each period."""

    period_seconds: float
    tasks: int
    spread_seconds: float
    """The time that it takes to send them."""
    task_seconds: float
    sigma: float | None = None
    queue: str = DEFAULT_QUEUE
    is_punctual: bool = True
    """Otherwise each run comes at any time in its period."""

    def times(self, random: Random, seconds: float) -> Iterator[float]:
        """Draw its arrivals. A run has up to 15% more or fewer tasks."""
        for run in range(1, math.ceil(seconds / self.period_seconds)):
            count = round(self.tasks * random.uniform(0.85, 1.15))
            at = (run - (0 if self.is_punctual else random.random())) * self.period_seconds
            yield from (at + random.uniform(0, self.spread_seconds) for _ in range(count))


@dataclass(frozen=True, slots=True)
class Scenario:
    """A built-in workload. Its other fields are its defaults for the flags of those names."""

    seconds: float
    sources: Sequence[Stream | Beat]
    target_wait: float = 5
    start_seconds: float = 30
    slots_per_pod: int = 4
    warm_up_seconds: float = 0
    from_zero: bool = False
    shared_slots: float | None = None
    queue_targets: tuple[tuple[str, float], ...] = ()
    order: QueueOrder = ()

    def arrivals(self, random: Random, mean_seconds: float = 10, sigma: float = SIGMA) -> list[Arrival]:
        """Draw its tasks. Those of each source have a name of their own."""
        return sorted(
            Arrival(
                at,
                _duration(random, each.task_seconds or mean_seconds, each.sigma or sigma),
                each.queue,
                name,
            )
            for name, each in ((f"task-{number}", source) for number, source in enumerate(self.sources))
            for at in each.times(random, self.seconds)
        )


SCENARIOS = {
    "steady": Scenario(_HOUR, [Stream(5)]),
    "daily-wave": Scenario(_DAY, [Stream(4, lambda at: 0.55 - 0.45 * math.cos(2 * math.pi * at / _DAY))]),
    "bursts": Scenario(2 * _HOUR, [Stream(5, lambda at: 120 <= at % 360 < 150)], start_seconds=90),
    "cold-start": Scenario(_HOUR, [Stream(5, lambda at: at >= 600)], from_zero=True),
    "saturated-database": Scenario(_HOUR, [Stream(5, lambda at: 0.6 if at < 300 else 1)], shared_slots=40),
    "hourly": Scenario(16 * _HOUR, [Stream(0.2, task_seconds=5), Beat(_HOUR, 600, 10, 5)], 30, 90, 4, 12600),
    "quarter-hourly": Scenario(
        7 * _HOUR, [Stream(0.1, task_seconds=5), Beat(900, 300, 5, 8)], 30, 60, 4, 3150
    ),
    "long-tasks": Scenario(16 * _HOUR, [Stream(1 / 40, task_seconds=600)], 60, 30, 2, 7200),
    "mixed": Scenario(
        4 * _HOUR, [Stream(2.88, task_seconds=0.5), Stream(0.12, task_seconds=120)], 5, 30, 4, 1800
    ),
    "heavy-tail": Scenario(4 * _HOUR, [Stream(2, task_seconds=10, sigma=1.5)], 10, 30, 4, 1800),
    "tiny": Scenario(_HOUR, [Stream(60, task_seconds=0.2)], 2, 30, 4, 600),
    "quick-and-slow": Scenario(
        4 * _HOUR,
        [Stream(5, task_seconds=0.5, queue="mail"), Stream(0.3, task_seconds=60, queue="reports")],
        warm_up_seconds=1800,
        queue_targets=(("mail", 5), ("reports", 300)),
    ),
    "priority": Scenario(
        3 * _HOUR,
        [
            Stream(2, task_seconds=1, queue="high"),
            Stream(2, task_seconds=5, queue="default"),
            Stream(0.5, task_seconds=30, queue="low"),
        ],
        warm_up_seconds=1800,
        queue_targets=(("high", 2), ("default", 30), ("low", 600)),
        order=(("high", 0), ("default", 0), ("low", 0)),
    ),
    "weighted": Scenario(
        3 * _HOUR,
        [
            Stream(3, task_seconds=1, queue="default"),
            Stream(1, task_seconds=2, queue="push"),
            Beat(600, 600, 10, 2, queue="push", is_punctual=False),
            Stream(4, task_seconds=1.5, queue="ingress"),
            Stream(0.1, task_seconds=2, queue="mailers"),
            Stream(0.5, task_seconds=10, queue="pull"),
            Stream(0.02, task_seconds=20, queue="scheduler"),
        ],
        target_wait=60,
        warm_up_seconds=1800,
        queue_targets=(("default", 5), ("ingress", 15), ("mailers", 30), ("pull", 300)),
        order=(("default", 8), ("push", 6), ("ingress", 4), ("mailers", 2), ("pull", 1), ("scheduler", 1)),
    ),
}


def trace_arrivals(
    rows: Sequence[Row], random: Random, mean_seconds: float, sigma: float = SIGMA
) -> list[Arrival]:
    """A trace's rows as arrivals.

    A row with no duration borrows one from a task of its name, or draws one.
    """
    known = defaultdict(list)
    for row in rows:
        if row.seconds is not None:
            known[row.queue, row.task].append(row.seconds)

    def seconds(row: Row) -> float:
        if row.seconds is not None:
            return row.seconds
        alike = known.get((row.queue, row.task))
        return random.choice(alike) if alike else _duration(random, mean_seconds, sigma)

    return [Arrival(row.at - rows[0].at, seconds(row), row.queue, row.task) for row in rows]


def _duration(random: Random, mean_seconds: float, sigma: float) -> float:
    return random.lognormvariate(math.log(mean_seconds) - sigma**2 / 2, sigma)
