"""How long each kind of task has taken lately."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from statistics import fmean, median
from typing import NamedTuple

WINDOW = 100
"""Runs of each name to keep: enough for a steady mean, and few enough to follow a change."""
MAX_NAMES = 2_000
"""The most task names whose durations are kept: more than a large app has."""
MAX_SECONDS = 30 * 86400
"""The longest duration that is believed. A longer one is a mistake, and would swamp a mean."""


class Typical(NamedTuple):
    """The mean and the standard deviation of a task's duration."""

    mean: float
    spread: float = 0.0


class TypicalDurations:
    """The recent durations of each task name, or its seed until it has any."""

    def __init__(self, seeds: Mapping[str, float]) -> None:
        self.recent: dict[str, Sequence[float]] = {}
        """Each name's latest durations, starting with the name that was heard of longest ago."""
        self._seeds = {name: Typical(seconds) for name, seconds in seeds.items()}
        self._typical: dict[str, Typical] = {}

    def __bool__(self) -> bool:
        return bool(self._typical or self._seeds)

    def __contains__(self, name: str) -> bool:
        return name in self._typical or name in self._seeds

    def add(self, name: str, *seconds: float) -> None:
        """Remember some runs of one name."""
        recent = self.recent[name] = (*self.recent.pop(name, ()), *seconds)[-WINDOW:]
        mean = fmean(recent)
        self._typical[name] = Typical(mean, math.dist(recent, [mean] * len(recent)) / math.sqrt(len(recent)))
        if len(self.recent) > MAX_NAMES:
            stalest = next(iter(self.recent))
            del self.recent[stalest], self._typical[stalest]
        vars(self).pop("_neutral", None)

    def of(self, name: str) -> Typical:
        """The mean and spread of a task name's duration: measured, or else seeded, or else neutral."""
        return self._typical.get(name) or self._seeds.get(name) or self._neutral

    @cached_property
    def _neutral(self) -> Typical:
        """The duration of an unknown name: the median of the known, so it goes neither first nor last."""
        return Typical(median([each.mean for each in (self._seeds | self._typical).values()] or [0.0]))
