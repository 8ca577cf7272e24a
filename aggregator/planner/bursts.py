"""Finds bursts: stretches of time with clearly more arrivals than there were just before.

The rising part of a wave is a burst too, and so are the first minutes after a step.
"""

import math
from dataclasses import dataclass, field
from itertools import accumulate

from aggregator.planner.arrivals import BUCKET_SECONDS, surprise
from aggregator.planner.inputs import Capacity, QueueObservation

LONGEST_SECONDS = 600.0
"""The longest burst. Arrivals that stay high for longer are the new rate, and need no forecast."""
SURE = 10.0
"""The surprise that makes a burst, which chance gives about once in 100,000 tries."""
_LEAST_RISE = 0.25
"""Arrivals count towards a burst only above the usual by this share, and half a standard deviation."""
_STEPS = 12
"""A burst's shape is kept in at most this many steps."""
_STRAY_SHARE, _STRAY_TASKS = 0.125, 10
"""At a burst's ends, buckets with less than this share of its fullest are left out, up to so many tasks."""
_BATCH_BUCKETS = 3
"""The buckets that one batch of tasks may fall across."""
_WORKED_OFF = 0.85
"""The share of a burst that must have finished for it to be over."""
_MOST_CALMS = 4
"""How many times the usual calm to wait for a burst's tasks to finish, before it is closed anyway."""


@dataclass(slots=True)
class Burst:
    """The tasks that came on top of the usual rate. Stored data."""

    at: float
    step_seconds: float
    counts: list[float]
    """The tasks in each step."""
    task_seconds: float | None = None
    usual_rate: float | None = None
    """The arrival rate just before the burst."""

    @property
    def tasks(self) -> float:
        """The number of tasks in the burst."""
        return sum(self.counts)

    @property
    def seconds(self) -> float:
        """For how long its tasks arrived."""
        return self.step_seconds * len(self.counts)

    @property
    def until(self) -> float:
        """When its last tasks arrived."""
        return self.at + self.seconds


@dataclass(slots=True)
class Rise:
    """What may be a burst, while it lasts. Stored data."""

    at: float
    usual_rate: float
    least_rate: float
    """The usual rate, or more if that rests on few tasks. A burst must stand out from this."""
    usual_running: float
    counts: list[float] = field(default_factory=list)
    """All the arrivals in each bucket."""
    buckets: int = 0
    """How many of the buckets in `counts` belong to the rise. The later ones have been calm."""
    is_sure: bool = False
    busy_seconds: float = 0
    finished: float = 0
    """With `busy_seconds`, the work done beyond the usual."""
    running: float = 0
    """The tasks that run beyond the usual."""
    judged: float = 0
    late: float = 0
    found_pods_starting: bool | None = None
    is_idle: bool = False
    """Nothing waits or runs, so it is worked off even if the usual tasks that were allowed for never came."""

    @property
    def seconds(self) -> float:
        """How long the rise has lasted."""
        return self.buckets * BUCKET_SECONDS

    @property
    def tasks(self) -> float:
        """The tasks beyond the usual, so far."""
        return sum(self.counts[: self.buckets]) - self.usual_rate * self.seconds

    @property
    def is_steep(self) -> bool:
        """Whether it is a burst that has more than doubled the rate."""
        return self.is_sure and self.tasks > self.usual_rate * self.seconds

    @property
    def has_ended(self) -> bool:
        """Whether the arrivals have gone back to the usual."""
        return self.buckets < len(self.counts) - 1

    @property
    def extra_in_calm(self) -> float:
        """The arrivals beyond the usual since the rise ended, which are not part of it. May be negative."""
        calm = self.counts[self.buckets :]
        return sum(calm) - self.usual_rate * BUCKET_SECONDS * len(calm)

    @property
    def worked_off(self) -> float:
        """How many of the rise's own tasks have finished."""
        return self.finished - self.extra_in_calm

    @property
    def own_seconds(self) -> float:
        """The slot time that the rise's own tasks have taken."""
        return self.busy_seconds - self.extra_in_calm * self.usual_running / (self.usual_rate or 1)

    def stream(self) -> tuple[float, float]:
        """While its tasks keep coming: how many pile up each second, and for how long they have.

        Its fullest stretch may be one batch, so the rest must show much the same rate.
        """
        counts, seconds = self.counts[: self.buckets], self.seconds - _BATCH_BUCKETS * BUCKET_SECONDS
        if seconds <= 0 or self.has_ended or not self.is_sure:
            return 0, 0
        batch = max(sum(counts[at : at + _BATCH_BUCKETS]) for at in range(len(counts)))
        is_even = surprise(batch, _BATCH_BUCKETS * BUCKET_SECONDS * (sum(counts) - batch) / seconds) < SURE
        return (self.tasks - self.finished) / self.seconds, seconds * is_even

    def add_bucket(self, count: float) -> None:
        """Take in a bucket's arrivals."""
        self.counts.append(count)
        usual = self.least_rate * BUCKET_SECONDS
        allowance = (1 + _LEAST_RISE) * usual + math.sqrt(usual) / 2
        sums = [0.0, *accumulate(each - allowance for each in self.counts)]
        self.buckets = sums.index(max(sums)) if self.is_sure or sums[-1] > 0 else 0
        self.is_sure |= surprise(sum(self.counts[: self.buckets]), usual * self.buckets) > SURE

    def add_work(
        self, seen: QueueObservation, capacity: Capacity, seconds: float, *, finished: float
    ) -> None:
        """Take in what the slots did over these seconds."""
        self.busy_seconds += (seen.running - self.usual_running) * seconds
        self.running = max(0, seen.running - self.usual_running)
        self.finished += finished - self.usual_rate * seconds
        self.is_idle = seen.queued + seen.reserved + seen.running < 1
        self.judged += seen.judged
        self.late += seen.late
        if self.is_sure and self.found_pods_starting is None:
            self.found_pods_starting = capacity.starting_pods > 0

    def is_over(self, calm_seconds: float) -> bool:
        """Whether it was only chance, or is worked off after so long a calm, or has lasted too long."""
        calms = (len(self.counts) - self.buckets) * BUCKET_SECONDS / calm_seconds
        is_long = len(self.counts) * BUCKET_SECONDS >= LONGEST_SECONDS
        is_at_work = self.is_sure and not self.is_idle and self.worked_off < _WORKED_OFF * self.tasks
        return not self.buckets or is_long or calms >= (_MOST_CALMS if is_at_work else 1)

    def burst(self) -> Burst:
        """What has come so far, without the stray tasks at either end."""
        extra = [each - self.usual_rate * BUCKET_SECONDS for each in self.counts[: self.buckets]]
        least = _STRAY_SHARE * max(extra, default=0)
        first, after = (
            next(
                (
                    at
                    for at, so_far in enumerate(accumulate(each))
                    if so_far > _STRAY_TASKS or each[at] >= least
                ),
                0,
            )
            for each in (extra, extra[::-1])
        )
        extra = extra[first : len(extra) - after]
        width = math.ceil(len(extra) / _STEPS) or 1
        counts = [round(max(0, sum(extra[at : at + width])), 1) for at in range(0, len(extra), width)]
        is_known = self.own_seconds > 0 and self.worked_off > max(0, self.tasks / 2)
        done = self.worked_off + self.running / 2  # A task that still runs is half done on average.
        task_seconds = round(self.own_seconds / done, 3) if is_known else None
        at = self.at + first * BUCKET_SECONDS
        return Burst(at, width * BUCKET_SECONDS, counts, task_seconds, round(self.usual_rate, 3))
