"""The recent arrivals, and the rate that they show."""

import math
from dataclasses import dataclass, field
from statistics import correlation, linear_regression
from typing import NamedTuple

BUCKET_SECONDS = 5.0
"""The span in which arrivals are counted: over two heartbeats, so that reports do not look like bursts."""
_CHANGE = 6.0
"""The surprise at which a rate is taken to have changed: three and a half standard deviations."""
_ENOUGH_TASKS, _ENOUGH_SECONDS = 500, 60
"""The tasks and seconds at which a rate's window stops growing: it is then right to about 4%."""
_LONG_MEMORIES = 8
"""A queue with few tasks has its rate taken over this many times the memory."""
_RAMP_POINTS, _RAMP_BUCKETS = 12, (2, 4, 8)
"""A ramp is looked for in this many points, of so many buckets each: over two, four and eight minutes."""
_RAMP_CORRELATION = 0.85
"""How closely a ramp's points follow a line. Chance reaches this about once in 4,000 looks."""


def surprise(count: float, expected: float) -> float:
    """How unlikely a Poisson count is: the log of the likelihood ratio, which is about half of z squared."""
    expected = max(expected, 1e-9)
    return count * math.log(max(count, 1e-9) / expected) - count + expected


def _is_a_ramp(counts: list[float]) -> bool:
    """Whether these counts follow a rising line, and more closely than they follow any step."""
    places = range(len(counts))
    if counts[-1] <= counts[0] or (fit := correlation(places, counts)) < _RAMP_CORRELATION:
        return False
    return all(correlation([at >= step for at in places], counts) < fit for step in places[1:])


class Rate(NamedTuple):
    """A count of tasks over some seconds."""

    tasks: float
    seconds: float

    @property
    def value(self) -> float:
        """Tasks a second."""
        return self.tasks / self.seconds

    def agrees_with(self, longer: "Rate") -> bool:
        """Whether chance explains the difference, with half a bucket's tasks counted on the wrong side."""
        expected = longer.value * self.seconds
        is_near = abs(self.tasks - expected) <= longer.value * BUCKET_SECONDS / 2
        return is_near or surprise(self.tasks, expected) < _CHANGE


@dataclass(slots=True)
class Arrivals:
    """Arrivals in each bucket of time, oldest first. The last bucket is still filling."""

    counts: list[float] = field(default_factory=lambda: [0.0])
    open_seconds: float = 0
    earlier_tasks: float = 0
    earlier_seconds: float = 0
    """With `earlier_tasks`, a fading sum of the buckets that have been dropped."""
    latest: Rate | None = None
    """The rate, as of the last bucket that closed."""
    ramp: tuple[float, float, float] = 0, 0, 0
    """While arrivals rise steadily: the present rate, its growth in a second, and for how long that shows."""

    def add(self, arrived: float, seconds: float, *, memory_seconds: float) -> list[float]:
        """Count the tasks that arrived over these seconds. Returns the buckets that this has closed."""
        self.counts[-1] = round(self.counts[-1] + arrived, 2)
        ended, self.open_seconds = divmod(self.open_seconds + seconds, BUCKET_SECONDS)
        self.counts += [0.0] * int(ended)
        closed = self.counts[-int(ended) - 1 : -1]
        fading = 1 - BUCKET_SECONDS / memory_seconds / _LONG_MEMORIES
        while len(self.counts) > math.ceil(memory_seconds / BUCKET_SECONDS) + 1:
            self.earlier_tasks = fading * self.earlier_tasks + self.counts.pop(0)
            self.earlier_seconds = fading * self.earlier_seconds + BUCKET_SECONDS
        if closed:
            rate, self.ramp = self._rate(), self._ramp()
            # A long silence comes to agree with the faded past, which must not revive a stream that stopped.
            is_revived = self.latest and not self.latest.tasks and rate.tasks and not any(closed)
            self.latest = self.latest if is_revived else rate
        return closed

    @property
    def rate(self) -> Rate:
        """The arrivals over the longest window that every shorter one agrees with.

        So a steady rate is measured finely, and a change is followed as soon as it is more than chance.
        """
        return self.latest or self._rate()

    def over(self, seconds: float) -> Rate:
        """The arrivals of about the last `seconds`, or of as many as are remembered."""
        recent = self.counts[-round(seconds / BUCKET_SECONDS) - 1 :]
        return Rate(sum(recent), max((len(recent) - 1) * BUCKET_SECONDS + self.open_seconds, BUCKET_SECONDS))

    def ahead(self, seconds: float, *, shortest: float = 0) -> float:
        """The rate that a ramp will reach in this time. 0 unless one has lasted for twice `shortest`."""
        rate, growth, lasted = self.ramp
        return (rate + growth * seconds) * (lasted >= 2 * shortest)

    def _ramp(self) -> tuple[float, float, float]:
        """The value of `ramp`, from the shortest span of arrivals that is one. Zeros if none is."""
        for size in _RAMP_BUCKETS:
            closed = self.counts[-_RAMP_POINTS * size - 1 : -1]
            span = size * BUCKET_SECONDS
            counts = [sum(closed[at : at + size]) for at in range(0, len(closed), size)]
            if len(closed) == _RAMP_POINTS * size and _is_a_ramp(counts):
                growth, count = linear_regression([at + 0.5 for at in range(-_RAMP_POINTS, 0)], counts)
                expected = 2 * (count - growth)
                # It is over once the last two points are a standard deviation below its line.
                if sum(counts[-2:]) > expected - math.sqrt(max(0, expected)):
                    return count / span, growth / span**2, _RAMP_POINTS * span
        return 0, 0, 0

    def _rate(self) -> Rate:
        windows = [self.over(2 * BUCKET_SECONDS)]
        remembered = len(self.counts) * BUCKET_SECONDS
        while (last := windows[-1]).tasks < _ENOUGH_TASKS or last.seconds < _ENOUGH_SECONDS:
            is_whole = last.seconds >= remembered - BUCKET_SECONDS
            longer = (
                Rate(last.tasks + self.earlier_tasks, last.seconds + self.earlier_seconds)
                if is_whole
                else self.over(2 * last.seconds)
            )
            if not all(each.agrees_with(longer) for each in windows):
                break
            windows.append(longer)
            if is_whole:
                break
        return windows[-1]

    def flatten(self, from_seconds_ago: float, seconds: float, rate: float) -> None:
        """Put a rate in the place of a burst that a schedule accounts for."""
        first = len(self.counts) - 1 - round((from_seconds_ago - self.open_seconds) / BUCKET_SECONDS)
        for at in range(
            max(0, first - 1), min(first + math.ceil(seconds / BUCKET_SECONDS) + 1, len(self.counts))
        ):
            self.counts[at] = round(rate * BUCKET_SECONDS, 2)
