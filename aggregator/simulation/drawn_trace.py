"""Draws single tasks from a queue's history, which has only counts and histograms."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, repeat
from random import Random
from typing import NamedTuple, TypeVar

from aggregator.queues.periods import Period, sum_of
from heartbeat.histogram import seconds_of
from heartbeat.readings import DEFAULT_QUEUE

T = TypeVar("T")
MAX_ROWS, MAX_DAYS, MAX_TASK_SECONDS = 2_000_000, 8, 86400
"""The limits of a trace."""
SIGMA = 0.6
"""The spread of durations that have to be drawn, as a lognormal's."""


class Row(NamedTuple):
    """One task of a trace."""

    at: float
    seconds: float | None
    task: str
    queue: str = DEFAULT_QUEUE


def replayable(periods: Sequence[Period]) -> Sequence[Period]:
    """The newest periods that together are within the limits of `simulate`."""
    tasks = 0.0
    for kept, period in enumerate(reversed(periods)):
        tasks += sum(period.arrivals.values())
        if tasks > MAX_ROWS or periods[-1].until - period.start > MAX_DAYS * 86400:
            return periods[len(periods) - kept :]
    return periods


def mean_task_seconds(whole: Period) -> float | None:
    """The busy slots' time for each task that started, by Little's law."""
    started = sum(whole.waits.values())
    return whole.busy_seconds / started if started and whole.busy_seconds else None


def draw_tasks(periods: Sequence[Period], random: Random, queue: str = DEFAULT_QUEUE) -> Iterator[Row]:
    """One task for each arrival, in order.

    The nth task to arrive takes its duration from those that ended with the nth to end, so a burst keeps its
    own work however late that was done. Among a period's tasks, the slower names get the longer durations.
    """
    whole = sum_of(periods)
    total, mean = round(sum(whole.arrivals.values())), mean_task_seconds(whole)
    typical = {name: each.seconds / max(1, each.started) for name, each in whole.names.items()}
    started = [{name: each.started for name, each in period.names.items()} for period in periods]
    names = chain(_shuffled(started, total, random), repeat(""))
    durations: Iterator[float] = map(
        seconds_of, _shuffled([each.durations for each in periods], total, random)
    )
    if mean and not whole.durations:
        durations = (mean * random.lognormvariate(-(SIGMA**2) / 2, SIGMA) for _ in range(total))
    for period, steps in zip(
        periods, _whole_numbers([each.arrivals for each in periods], total), strict=True
    ):
        times = sorted(_time_within(period, step, random) for step in steps.elements())
        by_name = sorted(islice(names, len(times)), key=lambda name: typical.get(name, 0))
        by_length = sorted(min(each, MAX_TASK_SECONDS) for each in islice(durations, len(times)))
        tasks = list(zip(chain(by_length, repeat(None)), by_name, strict=False))
        random.shuffle(tasks)
        yield from (Row(at, *task, queue) for at, task in zip(times, tasks, strict=True))


def _time_within(period: Period, step: int, random: Random) -> float:
    start = period.start + step
    return random.uniform(start, min(start + period.step_seconds, period.until))


def _shuffled(counts: Sequence[Mapping[T, float]], total: int, random: Random) -> Iterator[T]:
    """`total` keys in proportion to their counts: period after period, and shuffled within each."""
    for each in _whole_numbers(counts, total):
        keys = list(each.elements())
        random.shuffle(keys)
        yield from keys


def _whole_numbers(counts: Sequence[Mapping[T, float]], total: int) -> Iterable[Counter[T]]:
    """The counts, scaled to whole numbers that add up to `total`. Fractions are carried over."""
    scale = total / (math.fsum(sum(each.values()) for each in counts) or math.inf)
    exact = 0.0
    given = 0
    for each in counts:
        numbers = Counter[T]()
        for key, count in each.items():
            exact += scale * count
            numbers[key], given = round(exact) - given, round(exact)
        yield numbers
