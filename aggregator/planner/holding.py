"""When a pool changes size: the planner's own delay, and the HPA's delay and tolerance."""

import math
from dataclasses import dataclass, field
from statistics import median_high

from aggregator.planner.inputs import HPA_HOLD_SECONDS, HPA_SYNC_SECONDS, HPA_TOLERANCE

_FALLS_KEPT = 3
"""The HPA's delay is the median of so many, since a pod may also go for another reason."""


def is_short(*, wanted: float, present: float) -> bool:
    """Whether the HPA would add pods, unless a maximum stopped it. It ignores a small difference."""
    return wanted > (1 + HPA_TOLERANCE) * present


def least_growth(pods: int) -> int:
    """The fewest pods, above so many, that the HPA does not ignore."""
    return math.floor((1 + HPA_TOLERANCE) * pods) + 1


@dataclass(slots=True)
class Holding:
    """Keeps a number of pods until the spare ones have cost as much as getting them back would.

    That is soon when most of them are spare, and late when one in many is, which is likely to be chance.
    """

    wanted: list[tuple[int, float]] = field(default_factory=list)
    """Numbers of pods, each with when it was last wanted. The numbers fall, and the times rise."""

    def pods(self, wanted: int, now: float, *, change_seconds: float, longest_seconds: float) -> int:
        """The pods to ask for. `change_seconds` is what a change costs, in the time of the whole pool."""

        self.wanted = [
            (pods, at)
            for pods, at in self.wanted
            if pods > wanted and 0 <= now - at < min(longest_seconds, change_seconds * pods / (pods - wanted))
        ]
        self.wanted.append((wanted, now))
        return self.wanted[0][0]


@dataclass(slots=True)
class HpaDelay:
    """How long the HPA takes to remove pods that are no longer asked for. KEDA does not tell its window."""

    pods: int = 0
    spare_seconds: float = 0
    wanted_seconds: float = 0
    """For how long some pods have been spare, and for how long none has."""
    delays: list[float] = field(default_factory=list)

    def observe(self, seconds: float, *, pods: int, asked: int) -> None:
        """Take in the pods that there are, and that were asked for."""
        if pods < self.pods and self.spare_seconds:
            self.delays = [*self.delays, self.spare_seconds][-_FALLS_KEPT:]
        is_spare = asked < pods * (1 - HPA_TOLERANCE)
        self.pods = pods
        self.wanted_seconds = 0 if is_spare else self.wanted_seconds + seconds
        # The HPA may not have seen a plan that lasted less than one sync.
        self.spare_seconds = (
            self.spare_seconds + seconds * is_spare if self.wanted_seconds < HPA_SYNC_SECONDS else 0
        )

    @property
    def is_long(self) -> bool:
        """Whether pods stay for minutes, as they do by default."""
        return not self.delays or median_high(self.delays) > HPA_HOLD_SECONDS / 2
