"""What a queue or a pool did over one period. Periods add up to longer ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import nlargest

from aggregator.model.history import WAIT_SHARE, Cause
from aggregator.model.usage import PoolSettings, PoolUsage
from heartbeat.histogram import Histogram, add_counts, percentiles

_SHORTEST_GAP_SECONDS, _GAPS_KEPT = 5, 4
"""A change of lease holder can skip one slice, which is no gap."""


@dataclass(slots=True)
class NameFigures:
    """What the tasks of one name did."""

    started: float = 0
    seconds: float = 0
    """The durations of those that ended, added up."""
    outcomes: dict[str, float] = field(default_factory=dict)
    waits: Histogram = field(default_factory=dict)
    durations: Histogram = field(default_factory=dict)
    measured: float = 0
    """The runs whose usage is known."""
    cpu_seconds: float = 0
    peak_bytes: int | None = None
    """The most memory that one run added to its process."""
    growth_bytes: int = 0
    """The memory that the runs left behind, in all."""
    cut_off_seconds: float = 0
    """The slot time of the runs whose end was never told. It says nothing of how long a run takes."""

    @property
    def slot_seconds(self) -> float:
        """The slot time of the runs that are over, however they ended."""
        return self.seconds + self.cut_off_seconds

    def add_usage(self, runs: float, cpu_seconds: float, peak_bytes: int | None, growth_bytes: int) -> None:
        """Add what some more runs used."""
        self.measured += runs
        self.cpu_seconds += cpu_seconds
        self.peak_bytes = larger(self.peak_bytes, peak_bytes)
        self.growth_bytes += growth_bytes

    def add(self, other: "NameFigures") -> None:
        """Add another period's figures to these."""
        self.started += other.started
        self.seconds += other.seconds
        self.cut_off_seconds += other.cut_off_seconds
        add_counts(self.outcomes, other.outcomes)
        add_counts(self.waits, other.waits)
        add_counts(self.durations, other.durations)
        self.add_usage(other.measured, other.cpu_seconds, other.peak_bytes, other.growth_bytes)


@dataclass(slots=True)
class Period:
    """The figures of one queue or pool, from `start` to `until` on Redis's clock. Stored data."""

    start: int
    until: int
    seconds: float = 0
    """How much of that time was observed."""
    step_seconds: int = 5
    """The resolution of `arrivals`."""
    arrivals: dict[int, float] = field(default_factory=dict)
    """The tasks that were sent or fell due, by the seconds after `start` at which each step begins."""
    waits: Histogram = field(default_factory=dict)
    """Of the tasks that started."""
    estimated: float = 0
    """How many of those waits are estimates."""
    unmeasured: float = 0
    """The seconds in which some worker's starts could not be counted, so that no wait was measured."""
    judged: float = 0
    """How many of the tasks started while there was a target."""
    late: float = 0
    target_seconds: float | None = None
    """The latest target."""
    oldest_seconds: float = 0
    """The longest that any task had waited, started or not."""
    causes: dict[Cause, float] = field(default_factory=dict)
    """The seconds that tasks spent waiting, by why."""
    durations: Histogram = field(default_factory=dict)
    names: dict[str, NameFigures] = field(default_factory=dict)
    pod_seconds: float = 0
    """Starting and draining pods count too."""
    peak_pods: int = 0
    slot_seconds: float = 0
    busy_seconds: float = 0
    usage: PoolUsage | None = None
    settings: PoolSettings | None = None
    """A pool's latest."""
    gaps: tuple[tuple[int, int], ...] = ()
    """The longest stretches of it in which nothing was observed, each from when until when."""

    def add(self, other: "Period") -> None:
        """Add a period that lies within this one, or follows it."""
        # A short gap at this period's start may be the end of an outage that began in the one before.
        is_gap = other.start - self.until > (_SHORTEST_GAP_SECONDS if self.until > self.start else 0)
        if gaps := [(self.until, other.start)] * is_gap + [*other.gaps]:
            self.gaps = tuple(
                sorted(nlargest(_GAPS_KEPT, (*self.gaps, *gaps), key=lambda each: each[1] - each[0]))
            )
        self.until = max(self.until, other.until)
        for offset, count in other.arrivals.items():
            step = (other.start + offset - self.start) // self.step_seconds * self.step_seconds
            self.arrivals[step] = self.arrivals.get(step, 0) + count
        self.add_waits(other)
        add_counts(self.durations, other.durations)
        for name, figures in other.names.items():
            (self.names.get(name) or self.names.setdefault(name, NameFigures())).add(figures)
        self.seconds += other.seconds
        self.pod_seconds += other.pod_seconds
        self.slot_seconds += other.slot_seconds
        self.busy_seconds += other.busy_seconds
        self.peak_pods = max(self.peak_pods, other.peak_pods)
        self.usage = self.usage + other.usage if self.usage and other.usage else self.usage or other.usage
        self.settings = other.settings or self.settings

    def add_waits(self, other: "Period") -> None:
        """Add just what another period says about waits."""
        add_counts(self.waits, other.waits)
        add_counts(self.causes, other.causes)
        self.estimated += other.estimated
        self.unmeasured += other.unmeasured
        self.judged += other.judged
        self.late += other.late
        self.target_seconds = other.target_seconds or self.target_seconds
        self.oldest_seconds = max(self.oldest_seconds, other.oldest_seconds)

    @property
    def p95(self) -> float | None:
        """The p95 of its waits, if any task started."""
        return percentiles(self.waits, [WAIT_SHARE])[0] if self.waits else None

    @property
    def cause(self) -> Cause | None:
        """Why tasks mostly waited."""
        return max(self.causes, key=self.causes.__getitem__, default=None)


def sum_of(periods: Sequence[Period]) -> Period:
    """Consecutive periods as one, whose arrivals are one step."""
    start, until = (periods[0].start, periods[-1].until) if periods else (0, 0)
    whole = Period(start, until, step_seconds=max(1, until - start))
    for each in periods:
        whole.add(each)
    return whole


def larger(one: int | None, other: int | None) -> int | None:
    """The larger of two sizes, either of which may be unknown."""
    return other if one is None else max(one, other or 0)
