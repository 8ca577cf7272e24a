"""Draws the single tasks that a pool's history could have been made of."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from random import Random
from statistics import fmean

from aggregator.advice.evidence import Evidence
from aggregator.model.grouping import grouped
from aggregator.queues.periods import Period
from aggregator.simulation.drawn_trace import draw_tasks
from aggregator.simulation.queues import Arrival

_SPREAD = 5
"""A task that is drawn further than this factor from its name's mean has got another name's duration."""


def tasks_of(evidence: Evidence, rounds: int, *, slow_in_bursts: bool) -> list[Arrival]:
    """The history's tasks from time 0, drawn afresh so many times in a row."""
    start = evidence.whole.start
    span = evidence.whole.until - evidence.whole.start
    tasks = []
    for queue, periods in evidence.queues.items():
        own = ((name, each) for (its, name), each in evidence.names.items() if its == queue)
        means = {name: each.seconds / each.started for name, each in own if each.seconds and each.started}
        for number in range(rounds):
            drawn = _fitted(periods, queue, means, random := Random(f"{queue} {number}"))
            moved = _slow_in_bursts(drawn, periods, means, random) if slow_in_bursts else drawn
            tasks += [each._replace(at=each.at - start + number * span) for each in moved]
    return sorted(tasks, key=attrgetter("at"))


def _fitted(
    periods: Sequence[Period], queue: str, means: Mapping[str, float], random: Random
) -> list[Arrival]:
    """A queue's tasks, with each name's durations fitted to its known mean."""
    tasks = []
    for at, seconds, name, _ in draw_tasks(periods, random):
        mean = means.get(name)
        is_its_own = not mean or mean / _SPREAD < (seconds or 0) < mean * _SPREAD
        tasks.append(Arrival(at, (seconds if is_its_own else mean) or 0, queue, name))
    by_name = grouped((each.name, each.seconds) for each in tasks if each.name in means)
    scales = {name: means[name] / fmean(drawn) for name, drawn in by_name.items()}
    return [each._replace(seconds=each.seconds * scales.get(each.name, 1)) for each in tasks]


def _slow_in_bursts(
    tasks: Sequence[Arrival], periods: Sequence[Period], means: Mapping[str, float], random: Random
) -> Iterator[Arrival]:
    """The same tasks at the same times, but with each period's slowest names in its most crowded steps."""
    for period in periods:
        first, last = (bisect_left(tasks, at, key=attrgetter("at")) for at in (period.start, period.until))
        own = tasks[first:last]
        steps = [each.at // period.step_seconds for each in own]
        crowds = Counter(steps)
        times = sorted(
            (-crowds[step], step, random.random(), each.at) for step, each in zip(steps, own, strict=True)
        )
        slowest = sorted(own, key=lambda each: -means.get(each.name, 0))
        yield from (each._replace(at=time[-1]) for each, time in zip(slowest, times, strict=True))
