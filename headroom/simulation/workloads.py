"""What gets replayed: the built-in scenarios, and a trace's arrivals with their durations."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from headroom.simulation.fleet import Arrival
from headroom.simulation.trace import Row

SIGMA = 0.6
_HOUR = 3600
_DAY = 24 * _HOUR


@dataclass(frozen=True, slots=True)
class Scenario:
    """A built-in workload: an arrival rate over time, and what its pods are like."""

    seconds: float
    peak_rate: float
    rate: Callable[[float], float]
    """The share of the peak rate at a given time."""
    start_seconds: float = 30
    from_zero: bool = False
    shared_slots: float | None = None

    def arrivals(self, random: Random, mean_seconds: float, sigma: float = SIGMA) -> list[Arrival]:
        """Draw its tasks, as a Poisson process."""
        arrivals, at = [], 0.0
        while (at := at + random.expovariate(self.peak_rate)) < self.seconds:
            if random.random() < self.rate(at):
                arrivals.append(Arrival(at, _duration(random, mean_seconds, sigma)))
        return arrivals


SCENARIOS = {
    "steady": Scenario(_HOUR, 5, lambda _: 1),
    "daily-wave": Scenario(_DAY, 4, lambda at: 0.55 - 0.45 * math.cos(2 * math.pi * at / _DAY)),
    "bursts": Scenario(2 * _HOUR, 5, lambda at: 120 <= at % 360 < 150, start_seconds=90),
    "cold-start": Scenario(_HOUR, 5, lambda at: at >= 600, from_zero=True),
    "saturated-database": Scenario(_HOUR, 5, lambda at: 0.6 if at < 300 else 1, shared_slots=40),
}


def trace_arrivals(
    rows: Sequence[Row], random: Random, mean_seconds: float, sigma: float = SIGMA
) -> list[Arrival]:
    """A row with no duration borrows one from a task of its name, or else draws one."""
    known = defaultdict(list)
    for row in rows:
        if row.seconds is not None:
            known[row.task].append(row.seconds)

    def seconds(row: Row) -> float:
        if row.seconds is not None:
            return row.seconds
        return random.choice(known[row.task]) if row.task in known else _duration(random, mean_seconds, sigma)

    return [Arrival(row.at - rows[0].at, seconds(row)) for row in rows]


def _duration(random: Random, mean_seconds: float, sigma: float) -> float:
    return random.lognormvariate(math.log(mean_seconds) - sigma**2 / 2, sigma)
