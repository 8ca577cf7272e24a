"""What the ranker learns from, its stored model, and the trial that decides whether that is used."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Literal, NamedTuple

from aggregator.ordering.durations import TypicalDurations
from heartbeat.readings import Count, Name, Seconds, Total

LEAST_ADVANTAGE = 0.02
"""The ranker must beat the rolling mean by this share. Less is as likely to be luck."""


class Features(NamedTuple):
    """What is known about a task before it runs."""

    name: Name
    mean: Seconds
    """The mean duration of its name, when this task came."""
    spread: Seconds
    payload_bytes: Total | None
    retries: Count
    at: Seconds


class Example(NamedTuple):
    """A task's features, and how long it took. Stored data."""

    features: Features
    seconds: Seconds


@dataclass(frozen=True, slots=True)
class RankerModel:
    """A trained ranker. Stored data."""

    version: Literal[1]
    trees: str
    """The trees, in LightGBM's own text format."""
    names: tuple[str, ...]
    """A name's place here is its category in the trees."""
    scores: tuple[Seconds, ...]
    seconds: tuple[Seconds, ...]
    """The duration that each of `scores` stands for. Scores mean nothing across models."""
    advantage: float = 0.0
    """Its gain over the rolling mean, on completions that it was not trained on."""

    @property
    def has_won(self) -> bool:
        """Whether it does well enough to be used."""
        return self.advantage >= LEAST_ADVANTAGE


def advantage(examples: Sequence[Example], expected: Sequence[float], means: TypicalDurations) -> float:
    """How much sooner, as a share, these tasks would end in this order than in the rolling mean's."""
    seconds = [each.seconds for each in examples]
    # Means that had not been learned yet would be too easy to beat, so the latest ones compete as well.
    latest = [means.of(each.features.name).mean for each in examples]
    then = [each.features.mean for each in examples]
    by_mean = min(_total_completion(latest, seconds), _total_completion(then, seconds))
    return 1 - _total_completion(expected, seconds) / by_mean if by_mean else 0.0


def _total_completion(expected: Sequence[float], seconds: Sequence[float]) -> float:
    """The sum of the tasks' completion times, when run in order of `expected`.

    Equals count as if shuffled, since they ended in an order that may already have been sorted.
    """
    total = elapsed = 0.0
    for _, equals in groupby(sorted(zip(expected, seconds, strict=True)), key=itemgetter(0)):
        durations = [duration for _, duration in equals]
        total += len(durations) * elapsed + (len(durations) + 1) * sum(durations) / 2
        elapsed += sum(durations)
    return total
