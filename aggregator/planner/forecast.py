"""Watches for bursts, and asks for pods just before those that a schedule expects."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

from aggregator.planner.arrivals import BUCKET_SECONDS, Arrivals, surprise
from aggregator.planner.bursts import LONGEST_SECONDS, SURE, Burst, Rise
from aggregator.planner.durations import DurationMoments
from aggregator.planner.inputs import HPA_SYNC_SECONDS, Estimates, Goal, Need, counted
from aggregator.planner.schedules import LEAST_RUN_SHARE, Schedule, Schedules
from aggregator.planner.staffing import slots_for_batch, slots_for_load

_SHORT_PERIOD_SECONDS = 270.0
"""Five minutes, less jitter. Closer bursts often line up by chance, so their schedule takes more runs."""
_CALM_SECONDS = 30.0
"""The calm that ends a burst, and how long past its time a run is waited for."""
_NEW_RATE_SECONDS = LONGEST_SECONDS - 2 * _CALM_SECONDS
"""A run that lasts this long was not seen to end: it is a step to a new rate."""
_EARLY_SECONDS = BUCKET_SECONDS
"""Pods are to be ready this long before a run may begin, which covers the lag of our own answers."""
_DOUBLINGS = 3
"""The further syncs in which an HPA with no scale-up policy gets from 4 pods to 32."""
_UNEVEN = 0.2
"""Workers that prefetch share a batch out by count and not by length, which takes this share more slots."""
_UNFORESEEN = 1.5
"""A run with this many times the tasks or the length that was expected is planned for as any other load."""
_FEW_TASKS = 10
"""The fewest tasks in a large burst. A thin stream now and then brings almost this many by chance."""
_PRIOR_TASKS = 2
"""Added to the count behind the usual rate, so that a short silence does not make the next task a burst."""
_STREAM_LENGTHS = 4
"""A run that lasts this many tasks or targets is also a steady stream, in which queues form by chance."""
RUNS_SHOWN = 4
"""The schedules whose next runs are worked out for people to see."""


class Run(NamedTuple):
    """The next run of a schedule, and what is planned for it."""

    start_at: float
    """When its pods are ordered."""
    at: float
    until: float
    period_seconds: float
    tasks: float
    pods: int

    def __str__(self) -> str:
        pods = counted(self.pods, "pod")
        return f"{_describe(self.tasks, self.at)}; starting {pods} at {_clock(self.start_at)}"


@dataclass(slots=True)
class Forecast:
    """The schedules, and any burst that is under way. Stored data."""

    schedules: Schedules = field(default_factory=Schedules)
    rise: Rise | None = None
    usual_rate: float | None = None
    """The arrival rate before the present bucket, or before the present rise."""
    calm_running: float | None = None
    """After a burst: the running tasks at which it will have been worked off."""
    least_seconds: float = 0
    """A lower bound on the duration of the last burst's tasks: their mean slot time when it was closed."""
    least_rate: float = 0
    """The usual rate with _PRIOR_TASKS, which bursts are measured against."""

    def add_bucket(
        self, count: float, arrivals: Arrivals, durations: DurationMoments, goal: Goal, now: float
    ) -> None:
        """Take in a bucket that has just closed. A burst that is over is taken out of the estimates."""
        short = min(_SHORT_PERIOD_SECONDS, goal.memory_seconds / 4)
        if self.usual_rate is not None:
            began_at = now - arrivals.open_seconds - BUCKET_SECONDS
            self.rise = rise = self.rise or self._new_rise(began_at, self.usual_rate, durations)
            rise.add_bucket(count)
            if not rise.is_over(min(_CALM_SECONDS, short / 4)) and 0 < now - rise.at < 2 * LONGEST_SECONDS:
                return
            self.rise = None
            if rise.is_sure and (burst := rise.burst()).tasks >= 1:
                expected = [each for each in self.schedules.known if each.time_near(burst.at)]
                if (schedule := self.schedules.add(burst, short_period=short)) and schedule in expected:
                    schedule.correct(rise)
                if rise.has_ended and rise.is_steep:
                    self.calm_running = rise.usual_running + 2 * math.sqrt(rise.usual_running) + 1
                    self.least_seconds = rise.own_seconds / rise.tasks
                for run in schedule.runs if schedule and schedule.is_proven and rise.has_ended else ():
                    arrivals.flatten(now - run.at, run.seconds, self.usual_rate)
        if self.calm_running is not None and durations.running <= self.calm_running:
            self.schedules.set_last_duration(max(durations.mean_seconds or 0, self.least_seconds))
            durations.forget_burst()
            self.calm_running = None
        if self.calm_running is None:
            durations.remember()
        rate = arrivals.rate
        self.usual_rate = rate.value
        self.least_rate = (rate.tasks + _PRIOR_TASKS) / rate.seconds

    def _new_rise(self, at: float, usual_rate: float, durations: DurationMoments) -> Rise:
        """A rise whose first bucket has just closed. The present mean duration has that bucket in it."""
        mean = durations.mean_seconds or 0
        usual_running = usual_rate * durations.usual_or(mean)
        so_far = max(0, durations.running - usual_running) * min(mean, BUCKET_SECONDS) / 2
        return Rise(at, usual_rate, self.least_rate, usual_running, busy_seconds=so_far)

    @property
    def is_in_burst(self) -> bool:
        """Whether a burst is under way, or being worked off."""
        return bool(self.rise and self.rise.is_sure)

    def strays(self, since: float) -> list[Burst]:
        """The bursts since a time that no proven schedule accounts for, with any that is under way.

        Beside real bursts, one of only a few tasks is left out as chance.
        """
        recent = [each for each in self.schedules.unexplained(self.schedules.known) if each.until > since]
        least = min(_FEW_TASKS, max((each.tasks for each in recent), default=0) / 2)
        found = [each for each in recent if each.tasks >= least]
        rise = self.rise if self.is_in_burst else None
        return [*found, rise.burst()] if rise and rise.tasks >= _FEW_TASKS else found

    def accounts_for(self, now: float) -> bool:
        """Whether what is arriving now is a run that is expected, and so says nothing of the usual rate."""
        rise = self.rise if self.is_in_burst else None
        at = rise.burst().at if rise and self.schedules.known else now
        return any(
            not rise
            or (
                rise.tasks <= _UNFORESEEN * (run := each.expected).tasks
                and rise.seconds <= _UNFORESEEN * run.seconds + _CALM_SECONDS
                and run.seconds < _NEW_RATE_SECONDS
            )
            for each in self.schedules.known
            if each.time_near(at)
        )

    def need(self, known: Estimates, wait_seconds: float, now: float, *, is_own_wait: bool = True) -> Need:
        """The slots for the runs that are due before a pod that is ordered later could be ready.

        A schedule's margin is learned from its own queue's target, and says nothing of another's.
        """
        needs, known = [Need(0, "")], self._without_rise(known)
        for schedule in self.schedules.known:
            for at in schedule.times:
                earliest, latest = self._onset(schedule, at)
                since = now - latest
                until = now + _lead_seconds(schedule, known) - earliest
                run, has_begun = schedule.expected, earliest == latest
                is_skipped = not has_begun and self._would_show(run, since - known.lag_seconds)
                if until >= 0 and since < min(LONGEST_SECONDS, run.seconds) and not is_skipped:
                    slots = _slots(
                        schedule if is_own_wait else replace(schedule, margin=0),
                        known,
                        wait_seconds,
                        since,
                        until,
                    )
                    needs.append(Need(slots, f"it expects {_describe(run.tasks, at)}"))
        return max(needs)

    def next_runs(self, known: Estimates, wait_seconds: float, now: float) -> tuple[Run, ...]:
        """The runs that are expected next, soonest first."""
        known = self._without_rise(known)
        coming = [
            (min(times), each)
            for each in self.schedules.known
            if (times := [at for at in each.times if at > now])
        ]
        return tuple(
            Run(
                start_at=at - 2 * each.spread_seconds - _lead_seconds(each, known),
                at=at,
                until=at
                + each.expected.seconds
                + wait_seconds
                + (each.expected.task_seconds or known.task_seconds),
                period_seconds=each.period_seconds,
                tasks=each.expected.tasks,
                pods=math.ceil(_slots(each, known, wait_seconds, 0, math.inf) / known.slots_per_pod),
            )
            for at, each in sorted(coming, key=lambda each: each[0])[:RUNS_SHOWN]
        )

    def _without_rise(self, known: Estimates) -> Estimates:
        """The estimates with the usual rate, while a long run's own tasks are in the present one."""
        rise = self.rise if self.is_in_burst else None
        if not rise:
            return known
        began_at = rise.burst().at
        is_a_run = any(each.time_near(began_at) for each in self.schedules.known)
        return replace(known, arrival_rate=min(known.arrival_rate, rise.usual_rate)) if is_a_run else known

    def _would_show(self, run: Burst, seconds: float) -> bool:
        """Whether a run that began so long ago would be known for a burst by now, even at half its size."""
        steps = int(max(0, seconds) / run.step_seconds)
        usual = self.least_rate * steps * run.step_seconds
        return surprise(usual + sum(run.counts[:steps]) / 2, usual) > SURE

    def _onset(self, schedule: Schedule, at: float) -> tuple[float, float]:
        """The earliest and the latest at which a run may begin, or when it did."""
        rise = self.rise if self.is_in_burst else None
        has_begun = rise and rise.tasks >= LEAST_RUN_SHARE * schedule.expected.counts[0]
        if rise and has_begun and schedule.time_near(began_at := rise.burst().at) == at:
            return began_at, began_at
        return at - 2 * schedule.spread_seconds, at + 2 * schedule.spread_seconds + _CALM_SECONDS


def _lead_seconds(schedule: Schedule, known: Estimates) -> float:
    """How long before a run to ask for its pods. A pool with other defaults may have default steps too."""
    steps = _DOUBLINGS * HPA_SYNC_SECONDS * (known.hpa_holds or known.prefetching)
    return known.lead_seconds + known.lag_seconds + _EARLY_SECONDS + steps + schedule.early_seconds


def _slots(schedule: Schedule, known: Estimates, wait_seconds: float, since: float, until: float) -> float:
    """The slots for the part of a run between these times after its start, with the usual load beside it."""
    run = schedule.expected
    rate, task_seconds = known.arrival_rate, run.task_seconds or known.task_seconds
    # A step to a new rate may be the present load itself, as it comes back after a brief pause.
    if run.usual_rate is not None and run.seconds >= _NEW_RATE_SECONDS:
        rate = min(rate, run.usual_rate)
    slots, usual = 0.0, rate * known.task_seconds
    for tasks, seconds in _stretches(run, since, until, near=until + _CALM_SECONDS + known.lag_seconds):
        # Tasks may all have come at the same end of a bucket, and a late count spreads them out.
        spread = max(0, seconds - BUCKET_SECONDS - known.lag_seconds)
        batch = slots_for_batch(tasks, (spread + wait_seconds) / task_seconds)
        slots = max(slots, usual + batch * (1 + schedule.margin + _UNEVEN * known.prefetching))
        if seconds > _STREAM_LENGTHS * max(task_seconds, wait_seconds, BUCKET_SECONDS):
            busy = (usual + tasks / seconds * task_seconds) * (1 + schedule.margin)
            slots = max(slots, slots_for_load(busy, known, wait_seconds / task_seconds))
    return slots


def _stretches(run: Burst, since: float, until: float, *, near: float) -> Iterator[tuple[float, float]]:
    """The tasks and the seconds of each stretch of a run that begins by `until`, and ends after `since`.

    Slots cannot work ahead. So a stretch that goes on past `near` counts at most at its rate until then.
    """
    step, counts = run.step_seconds, run.counts
    begun, nearby = (counts[: int(min(each, run.seconds) / step) + 1] for each in (until, near))
    for first in range(len(begun)):
        for last in range(max(first, int(since / step)), len(counts)):
            steps = last - first + 1
            most = steps * fmean(nearby[first:]) if last >= len(nearby) else math.inf
            yield min(sum(counts[first : last + 1]), most), steps * step


def _describe(tasks: float, at: float) -> str:
    return f"about {float(f'{tasks:.2g}'):,.0f} tasks at {_clock(round(at / 60) * 60)}"


def _clock(at: float) -> str:
    return f"{at // 3600 % 24:02.0f}:{at // 60 % 60:02.0f} UTC"
