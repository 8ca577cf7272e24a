"""Bursts that recur, as those of Celery beat do: finding their period, and when the next is due."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import linear_regression, median_low

from aggregator.planner.arrivals import BUCKET_SECONDS
from aggregator.planner.bursts import Burst, Rise
from aggregator.planner.correction import AIM

_SHORTEST_PERIOD_SECONDS, LONGEST_PERIOD_SECONDS = 50, 25 * 3600
"""A schedule's period is from a minute less jitter, to a day on which the clocks have gone back."""
_SHORTEST_DAY_SECONDS = 23 * 3600
"""A day on which the clocks have gone forward."""
_CLOCK_SECONDS = 300
"""Two like bursts that are a multiple of this apart are taken for a schedule. Otherwise it takes three."""
_JITTER_SHARE, _LEAST_JITTER_SECONDS, _MOST_JITTER_SECONDS = 0.1, 2 * BUCKET_SECONDS, 600
"""How far from its time a burst may come and still belong: a share of the period, within these bounds."""
_ALIKE = 1.6
"""Bursts are alike if neither has more than this many times the other's tasks."""
LEAST_RUN_SHARE = 0.25
"""A burst is a schedule's run only with this share of the expected tasks. Less may be other traffic."""
_SHARED_PERIODS = 1.5
"""A burst that comes with only some of a schedule's runs has at least twice its period, less jitter."""
_CHANCE = 0.01
"""The most that may be put down to coincidence, when a schedule is picked out from among other bursts.
It is small, since every burst is another try."""
_RUNS_KEPT, _LOOSE_KEPT, _MOST_SCHEDULES = 6, 60, 24
"""Bounds on the memory: the bursts of one schedule, those of none, and the schedules."""
_PROVING_RUNS = 5
"""The runs that prove a schedule. So many do not line up by chance, even in traffic that is all bursts."""
_PERIODS_BEFORE = 3
"""Like bursts within this many periods before a schedule's runs suggest that those lined up by chance."""
_SIZED_BY = 3
"""A schedule is provided for by the largest of its last few bursts."""
_EARLY_STEP_SECONDS = 30
"""How much sooner a schedule's pods are ordered after a run that they came too late for."""
_MARGIN_STEP, _LEAST_MARGIN, _MOST_MARGIN = 0.03, -0.2, 0.5
"""A schedule's margin falls by one step after a run with no late task, and rises by up to four."""


@dataclass(slots=True)
class Schedule:
    """A burst that recurs. Stored data."""

    period_seconds: float
    runs: list[Burst]
    fitted_at: float = 0
    """When the last run came, by a straight line fitted through the times of all the runs."""
    spread_seconds: float = 0
    """The furthest that any run's time was from the fitted line."""
    usual_tasks: float = 0
    """The median size of its runs."""
    sized_by: int = -1
    """Which of the runs is provided for."""
    margin: float = 0
    """Extra slots to plan for, as a share, from the waits of its runs."""
    early_seconds: float = 0
    """Extra time to allow its pods, as for a node's start, which a sidecar cannot see."""

    def add(self, burst: Burst) -> None:
        """Take in a run, and fit the line again."""
        self.runs = [*self.runs, burst][-_RUNS_KEPT:]
        times = [each.at - burst.at for each in self.runs]
        numbers = [round(each / self.period_seconds) for each in times]
        self.period_seconds, offset = linear_regression(numbers, times)
        self.fitted_at = burst.at + offset
        self.spread_seconds = max(
            abs(at - offset - number * self.period_seconds) for number, at in zip(numbers, times, strict=True)
        )
        self.usual_tasks = median_low(each.tasks for each in self.runs)
        own = [at for at, each in enumerate(self.runs) if not self.is_shared(each)]
        self.sized_by = max(own[-_SIZED_BY:], key=lambda at: self.runs[at].tasks)

    def is_shared(self, burst: Burst) -> bool:
        """Whether a burst is so much larger than its others that another schedule may have added to it."""
        return burst.tasks > _ALIKE * self.usual_tasks

    @property
    def expected(self) -> Burst:
        """The run to provide for."""
        return self.runs[self.sized_by]

    @property
    def is_proven(self) -> bool:
        """Whether it has been so punctual, or come so often, that nothing else need provide for its runs."""
        return len(self.runs) >= _PROVING_RUNS or (
            len(self.runs) > 2 and self.spread_seconds <= BUCKET_SECONDS / 2
        )

    def correct(self, rise: Rise) -> None:
        """Learn from a run's waits: order its pods sooner if they were not ready, or else more or fewer."""
        if not rise.judged:
            return
        error = rise.late / rise.judged / AIM - 1
        if error > 0 and rise.found_pods_starting:
            self.early_seconds = min(self.early_seconds + _EARLY_STEP_SECONDS, self.period_seconds / 2)
        else:
            self.margin = min(max(self.margin + _MARGIN_STEP * min(error, 4), _LEAST_MARGIN), _MOST_MARGIN)

    @property
    def times(self) -> list[float]:
        """When it is expected. It may skip a run, or a daily one a weekend, unless it is a guess from two."""
        ahead = (1, 2, 3) if self.period_seconds > _SHORTEST_DAY_SECONDS else (1, 2)
        return [self.fitted_at + periods * self.period_seconds for periods in ahead[: len(self.runs) - 1]]

    def time_near(self, at: float) -> float | None:
        """The expected time that a burst at this one would belong to."""
        return next((each for each in self.times if abs(at - each) <= _jitter(self.period_seconds)), None)

    def moved_to(self, burst: Burst) -> "Schedule | None":
        """A copy of a daily schedule, if this burst is its run after a change of clocks."""
        is_alike = self.usual_tasks / _ALIKE <= burst.tasks and not self.is_shared(burst)
        for shift in (-3600, 3600) if is_alike and self.period_seconds > _SHORTEST_DAY_SECONDS else ():
            if self.time_near(burst.at - shift):
                moved = replace(self, runs=[replace(each, at=each.at + shift) for each in self.runs])
                moved.add(burst)
                return moved
        return None

    def has_lapsed(self, at: float) -> bool:
        """Whether it is past every time at which it was expected."""
        return at > self.times[-1] + _jitter(self.period_seconds)


@dataclass(slots=True)
class Schedules:
    """A queue's schedules, and the bursts that none of them accounts for. Stored data."""

    known: list[Schedule] = field(default_factory=list)
    loose: list[Burst] = field(default_factory=list)

    def add(self, burst: Burst, *, short_period: float) -> Schedule | None:
        """Take in a burst that has ended. Returns the schedule that accounts for it, if one does."""
        moved = next(filter(None, (each.moved_to(burst) for each in self.known)), None)
        self.loose = self.unexplained([each for each in self.known if each.has_lapsed(burst.at)])
        self.known = [each for each in self.known if not each.has_lapsed(burst.at)]
        due = [
            each
            for each in self.known
            if each.time_near(burst.at) and burst.tasks > LEAST_RUN_SHARE * each.expected.tasks
        ]
        owners = [each for each in due if not each.is_shared(burst)]
        for each in due:
            each.add(burst)
        if owners:
            return self._claim(max(owners, key=lambda each: each.expected.tasks))
        recent = [each for each in self.loose if 0 < burst.at - each.at <= 3 * LONGEST_PERIOD_SECONDS]
        self.loose = [*recent, burst]
        while len(self.loose) > _LOOSE_KEPT:
            self.loose.remove(min(self.loose[:-1], key=lambda each: each.tasks))
        shared = (_SHARED_PERIODS * each.period_seconds for each in due)
        shortest = max([min(short_period, _SHORTEST_PERIOD_SECONDS), *shared])
        has_room = len(self.known) < _MOST_SCHEDULES
        if has_room and (found := moved or _find(self.loose, shortest, short_period)):
            self.known.append(found)
            return self._claim(found)
        return None

    def unexplained(self, schedules: Sequence[Schedule]) -> list[Burst]:
        """The loose bursts, with the runs of any of these schedules that may be chance. Oldest first."""
        doubted = (run for each in schedules if self._is_doubted(each) for run in each.runs)
        return [each for _, each in sorted({each.at: each for each in (*self.loose, *doubted)}.items())]

    def set_last_duration(self, task_seconds: float) -> None:
        """Give the latest burst its tasks' duration, which was not known when it ended."""
        bursts = [*self.loose, *(each.runs[-1] for each in self.known)]
        last_at = max((each.at for each in bursts), default=0)
        for each in bursts:
            each.task_seconds = (
                task_seconds if each.at == last_at and not each.task_seconds else each.task_seconds
            )

    def _is_doubted(self, schedule: Schedule) -> bool:
        """Whether a schedule is unproven, or is unpunctual and began among like bursts that it leaves out."""
        if not schedule.is_proven:
            return True
        since = schedule.runs[0].at - _PERIODS_BEFORE * schedule.period_seconds
        alike = (each.at > since and each.tasks * _ALIKE >= schedule.usual_tasks for each in self.loose)
        return schedule.spread_seconds > _LEAST_JITTER_SECONDS and sum(alike) > 1

    def _claim(self, schedule: Schedule) -> Schedule:
        """Take a schedule's own runs from the loose ones. Those of a guess stay, in case it is wrong."""
        own = [each for each in schedule.runs if not schedule.is_shared(each) and len(schedule.runs) > 2]
        self.loose = [each for each in self.loose if each not in own]
        return schedule


def _jitter(period_seconds: float) -> float:
    return min(max(_JITTER_SHARE * period_seconds, _LEAST_JITTER_SECONDS), _MOST_JITTER_SECONDS)


def _find(bursts: Sequence[Burst], shortest_period: float, short_period: float) -> Schedule | None:
    """The schedule that ends in the last of these bursts, and is the least likely to be a coincidence."""
    last = bursts[-1]
    rivals = [each for each in bursts if each.tasks * _ALIKE**2 >= last.tasks]
    found = [
        (chance, schedule)
        for before in reversed(rivals[:-1])
        if shortest_period <= last.at - before.at <= LONGEST_PERIOD_SECONDS
        and (chance := _chance(schedule := _going_back(rivals, before), rivals)) <= _CHANCE
        and (schedule.period_seconds >= short_period or len(schedule.runs) >= _PROVING_RUNS)
    ]
    return min(found, key=lambda each: each[0])[1] if found else None


def _going_back(bursts: Sequence[Burst], before: Burst) -> Schedule:
    """The bursts that continue the gap between `before` and the last one, with at most one run skipped."""
    last, runs, periods, skipped = bursts[-1], [before], 1, 0
    period = last.at - before.at
    while len(runs) < _RUNS_KEPT - 1 and skipped < 2:
        periods += 1
        place = bisect_left(bursts, at := last.at - periods * period, key=lambda each: each.at)
        nearest = min(bursts[max(0, place - 1) : place + 1], key=lambda each: abs(each.at - at))
        if abs(nearest.at - at) <= _jitter(period):
            runs.insert(0, nearest)
            period = (last.at - nearest.at) / periods
        else:
            skipped += 1
    (schedule := Schedule(period, runs)).add(last)
    return schedule


def _chance(schedule: Schedule, bursts: Sequence[Burst]) -> float:
    """About how often bursts at random times would line up as well as this schedule's."""
    runs, span = schedule.runs, schedule.runs[-1].at - schedule.runs[0].at
    among = sum(each.at >= runs[0].at for each in bursts)
    near = sum(each.at >= runs[0].at - 2 * schedule.period_seconds for each in bursts)
    is_alone = near == len(runs) == round(span / schedule.period_seconds) + 1
    small, *_, large = sorted(each.tasks for each in runs)
    if len(runs) == 2:
        is_round = abs(span - _CLOCK_SECONDS * round(span / _CLOCK_SECONDS)) <= 1.5 * BUCKET_SECONDS
        return _CHANCE if is_alone and is_round and large <= _ALIKE * small else 1
    # A run that is off by some time leaves the line through three of them a third as far off.
    hit = 2 * max(3 * schedule.spread_seconds, BUCKET_SECONDS) * (among - 1) / span
    chance = (len(bursts) - 2) * hit ** (len(runs) - 2)
    return min(chance, _CHANCE / 2) if is_alone and large <= _ALIKE * small else chance
