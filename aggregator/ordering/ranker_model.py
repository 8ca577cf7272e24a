"""A trained ranker, as it is stored. Everything in it is text or numbers."""

from dataclasses import dataclass
from typing import Literal

from heartbeat.readings import Seconds

LEAST_ADVANTAGE = 0.02
"""The ranker must beat the rolling mean by this share. Less is as likely to be luck."""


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
