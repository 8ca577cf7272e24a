"""What the planner learns of one queue: its arrivals, its durations and its bursts."""

import math
from dataclasses import dataclass, field
from itertools import starmap
from operator import mul
from statistics import median_low
from typing import NamedTuple

from aggregator.planner.arrivals import BUCKET_SECONDS, Arrivals, Rate
from aggregator.planner.correction import Correction
from aggregator.planner.durations import DurationMoments
from aggregator.planner.forecast import Forecast
from aggregator.planner.holding import is_short
from aggregator.planner.inputs import (
    ASSUMED_VARIABILITY,
    HPA_SYNC_SECONDS,
    MEMORY_SECONDS,
    Capacity,
    Estimates,
    Goal,
    Observation,
    QueueObservation,
)
from aggregator.planner.standing import LONGER_MEMORY, BurstHistory, still_coming

ASSUMED_START_SECONDS = 30.0
"""A pod's start time until one has been seen: an ordinary app on a node that has its image."""
ASSUMED_TASK_SECONDS = 1.0
"""A task's duration until one has been seen. It is low, so that the first plan is small."""
_SILENCE_SECONDS = 60.0
"""With no arrival for this long, or for two tasks' or targets' time if that is more, the rate is zero."""
_DEVIATIONS = 1.0
"""Standard deviations of a count of arrivals that are put down to chance."""
_SMOOTHING_SECONDS = 20.0
"""The time over which running and reserved tasks are smoothed, since they jump with each heartbeat."""
_STRAY_MEMORIES = 3 * LONGER_MEMORY
"""A pattern of bursts is looked for over this many times the memory: three of its longest gaps."""
_PILE_UP_SECONDS = 15.0
"""A backlog is no burst while the queue's usual arrivals over this long could have made it."""
_FADED = 0.01
"""A smoothed count of fewer tasks than this is none. It would otherwise never reach zero."""


class Load(NamedTuple):
    """One queue as the plan is made from it: what is seen, what is believed, and what is asked for."""

    name: str
    seen: QueueObservation
    known: Estimates
    wait_seconds: float
    busy_slots: float
    """The slots that its arrivals keep busy."""
    is_measured: bool
    """Whether its durations are known, and not assumed."""
    learner: "Learner"

    @property
    def has_target(self) -> bool:
        """Whether the plan is to keep its waits short."""
        return self.wait_seconds < math.inf

    @property
    def is_in_use(self) -> bool:
        """Whether it has had any arrival that is still remembered."""
        return bool(self.known.arrival_rate) or any(self.learner.arrivals.counts)

    @property
    def is_rising(self) -> bool:
        """Whether its arrival rate is one that a ramp has yet to reach."""
        return self.known.arrival_rate == self.learner.arrivals.ahead(self.known.start_seconds) > 0

    @property
    def running(self) -> float:
        """Its tasks that run on pods which are staying."""
        return self.seen.running - self.seen.running_draining

    def occupied(self, busy_slots: float, seconds: float) -> float:
        """The slots that it will have after some time, as its running tasks give way to so busy a stream."""
        kept = math.exp(-seconds / self.known.remaining_seconds)
        return kept * self.running + (1 - kept) * busy_slots

    def task_seconds(self, within: float = math.inf) -> float:
        """The mean time for which one of its queued tasks will take a slot, within so long of its start."""
        mix = self.seen.queued_mix or ((1, self.known.task_seconds),)
        return sum(share * min(seconds, within) for share, seconds in mix)


@dataclass(slots=True)
class Learner:
    """Turns the observations of one queue into estimates. Stored data."""

    arrivals: Arrivals = field(default_factory=Arrivals)
    durations: DurationMoments = field(default_factory=DurationMoments)
    correction: Correction = field(default_factory=Correction)
    forecast: Forecast = field(default_factory=Forecast)
    variability: float = ASSUMED_VARIABILITY
    weight: float = 1
    wait_seconds: float | None = None
    """Its last target, for when it is no longer observed: None for the goal's, and 0 for no target."""
    reserved: float = 0
    lasting: float = 0
    """The running tasks, followed at once as they fall and slowly as they rise."""
    standing_rate: float = 0
    crowding_rate: float = 0
    """The standing rate that keeps its bursts from making a stricter queue late."""
    burst_task_seconds: float = 0
    burst_times: list[float] = field(default_factory=list)
    """When the bursts came that the standing rates are for."""
    standing_correction: Correction = field(default_factory=Correction)
    """Raises the standing rate after bursts that were late though its slots were there."""

    def learn(self, goal: Goal, seen: QueueObservation, pool: Observation, seconds: float) -> bool:
        """Take in one observation, so long after the last. Returns whether a bucket of arrivals closed."""
        if pool.follows_gap:
            seen, self.durations.running = seen._replace(arrived=0, started=0), seen.running
        finished = seen.started - (seen.running - self.durations.running) if seconds else 0
        self.variability = self.variability if seen.variability is None else seen.variability
        self.weight = seen.weight or self.weight
        self.wait_seconds = 0 if seen.wait_seconds == math.inf else seen.wait_seconds
        self.durations.add(seen, seconds, finished=finished, variability=self.variability)
        if seen.has_doubtful_durations and not self._can_size_backlog(seen, pool.capacity):
            self.durations = DurationMoments(running=seen.running)
        memory = goal.memory_seconds * (LONGER_MEMORY if self.standing_rate or self.crowding_rate else 1)
        closed = self.arrivals.add(seen.arrived, seconds, memory_seconds=memory)
        for count in closed:
            self.forecast.add_bucket(count, self.arrivals, self.durations, goal, pool.now)
        if seen.is_throttled:  # Standing slots would not have started a burst that is held back.
            self.forecast.rise = None
        if self.forecast.rise:
            self.forecast.rise.add_work(seen, pool.capacity, seconds, finished=finished)
        running = seen.running - seen.running_draining
        share = min(1, seconds / _SMOOTHING_SECONDS)
        self.lasting = min(running, self.lasting + (running - self.lasting) * share) if seconds else running
        self.reserved += (seen.reserved - self.reserved) * share
        self.reserved = self.reserved if seen.reserved or (seen.running and self.reserved > _FADED) else 0
        return bool(closed)

    def _can_size_backlog(self, seen: QueueObservation, capacity: Capacity) -> bool:
        """Whether durations that may be partly other queues' are from enough tasks to size a new backlog.

        Only the tasks that waited are surely this queue's, so a burst has short durations measured again.
        A queue's usual arrivals do not count as a burst, since they also pile up behind another queue's.
        """
        waiting, known = seen.queued + seen.reserved, self.durations
        if known.lately.seconds < HPA_SYNC_SECONDS and known.waited >= max(1, capacity.ready_slots):
            return True  # The durations have just been measured on this backlog.
        burst = waiting - self.arrivals.rate.value * _PILE_UP_SECONDS
        is_slow_to_measure = (known.mean_seconds or 0) > HPA_SYNC_SECONDS
        is_small = burst <= max(known.waited, capacity.ready_slots)
        return waiting <= known.finished and (is_slow_to_measure or is_small)

    def check_old_rate(self, seen: QueueObservation) -> None:
        """After a long gap, forget the old rate if the queue has under half the tasks that it implies."""
        busy_slots = self.arrivals.rate.value * (self.durations.mean_seconds or 0)
        if seen.running + seen.reserved + seen.queued < busy_slots / 2:
            self.arrivals = Arrivals()

    def correct(self, load: Load, capacity: Capacity, seconds: float, *, is_excused: bool) -> None:
        """Move each margin by the measured waits, unless more room in its part of the plan would not help."""
        seen, known, rise = load.seen, load.known, self.forecast.rise
        is_deep = (
            seen.queued * known.task_seconds
            > max(known.lead_seconds, load.wait_seconds) * capacity.ready_slots
        )
        is_excused = is_excused or is_deep
        if is_excused or (rise and rise.is_steep):
            self.correction.pause()
        self.correction.observe(seen, seconds, arrival_rate=known.arrival_rate, wait=load.wait_seconds)
        if known.burst_slots:
            if is_excused or is_short(wanted=known.burst_slots, present=capacity.ready_slots):
                self.standing_correction.pause()
            rate = self.arrivals.over(MEMORY_SECONDS).value
            self.standing_correction.observe(seen, seconds, arrival_rate=rate, wait=load.wait_seconds)

    def load(
        self, name: str, goal: Goal, pool: Observation, seen: QueueObservation, *, hpa_holds: bool
    ) -> Load:
        """The queue as the plan is made from it."""
        measured = goal.task_seconds or self.durations.mean_seconds
        task_seconds = measured or sum(starmap(mul, seen.queued_mix)) or ASSUMED_TASK_SECONDS
        wait = seen.wait_seconds or goal.wait_seconds
        capacity = pool.capacity
        now = pool.now
        given = goal.arrival_rate
        if given is None and self.forecast.accounts_for(now):
            given = self.forecast.usual_rate
        shortest = max(task_seconds, wait if wait < math.inf else 0)
        rate, sure_rate = self.rates(shortest) if given is None else (given, given)
        start_seconds = capacity.start_seconds or ASSUMED_START_SECONDS
        if given is None and rate:  # On a ramp, a pod that is ordered now will meet a higher rate.
            ahead = self.arrivals.ahead(start_seconds, shortest=shortest)
            rate, sure_rate = max(rate, ahead), max(sure_rate, ahead)
        # Short waits between bursts do not show that fewer slots would meet the next one.
        standing_margin = max(0, self.standing_correction.margin)
        known = Estimates(
            arrival_rate=rate,
            sure_rate=sure_rate,
            task_seconds=task_seconds,
            start_seconds=start_seconds,
            slots_per_pod=capacity.slots_per_pod or 1,
            prefetching=capacity.prefetching is not False,
            reserved=self.reserved,
            burst_slots=self.standing_rate * self.burst_task_seconds * (1 + standing_margin),
            margin=self.correction.margin,
            variability=self.variability,
            hpa_holds=hpa_holds,
            lag_seconds=seen.lag_seconds,
        )
        return Load(name, seen, known, wait, rate * task_seconds, bool(measured or seen.queued_mix), self)

    def review_bursts(self, load: Load, strictest: float, goal: Goal, now: float) -> None:
        """Work out the standing rates afresh. `strictest` is the shortest target of a queue in use."""
        forecast, known, memory = self.forecast, load.known, goal.memory_seconds
        if forecast.rise and forecast.accounts_for(now) and goal.burst_slots is None:
            return
        self.standing_rate = self.crowding_rate = 0
        bursts = still_coming(forecast.strays(now - _STRAY_MEMORIES * memory), now, memory)
        is_sized = load.is_measured or any(each.task_seconds for each in bursts)
        if not (bursts and is_sized) or goal.burst_slots is not None:
            self.standing_correction = Correction()
            return
        self.burst_times = [each.at for each in bursts]
        self.burst_task_seconds = task_seconds = goal.task_seconds or median_low(
            each.task_seconds or known.task_seconds for each in bursts
        )
        usual_seconds = goal.task_seconds or self.durations.usual_or(task_seconds)
        seconds = max(memory, now - bursts[0].at + 2 * known.lead_seconds)
        counts = self.arrivals.counts[-math.ceil(seconds / BUCKET_SECONDS) - 1 :]
        history = BurstHistory(bursts, counts, now, task_seconds, usual_seconds)
        if load.has_target:
            self.standing_rate = history.standing_rate(known.lead_seconds, load.wait_seconds)
        if strictest < load.wait_seconds:
            self.crowding_rate = history.standing_rate(known.lead_seconds, strictest, by_time=True)

    def rates(self, shortest: float) -> tuple[float, float]:
        """The arrival rate, and the part of it that is sure. A burst shorter than `shortest` is no rate."""
        tasks, seconds = self.arrivals.rate
        if not (tasks and (calmer := self.arrivals.over(max(_SILENCE_SECONDS, 2 * shortest))).tasks):
            return 0, 0
        # Pods ordered for a burst that is already provided for would come after it.
        if self.standing_rate > calmer.value / 2:
            tasks, seconds = min(calmer, Rate(tasks, seconds), key=lambda each: each.value)
        if seconds < shortest:
            longer = self.arrivals.over(shortest)
            has_lasted = longer.seconds >= shortest or self.arrivals.earlier_seconds > 0
            if not (has_lasted and Rate(tasks, seconds).agrees_with(longer)):
                return tasks / shortest, tasks / shortest / 2
            tasks, seconds = longer
        return tasks / seconds, max(tasks / 2, tasks - _DEVIATIONS * math.sqrt(tasks)) / seconds
