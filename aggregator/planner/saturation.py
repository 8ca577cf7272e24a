"""Notices when more pods stop raising throughput, and sets a limit at the size that still helps.

The guard judges a pool's queues together, since one's throughput also falls when another takes its slots.
A limit is for those queues whose tasks have slowed.
"""

import math
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field

from aggregator.planner.inputs import HPA_HOLD_SECONDS, Capacity, Observation, QueueObservation
from aggregator.planner.saturation_limit import (
    CLEARLY_MORE,
    FIRST_PROBE_SECONDS,
    MARGIN,
    TRIAL_INTERVALS,
    Limit,
)
from aggregator.planner.throughput import (
    GROWTH,
    Interval,
    durations_over,
    gain_and_growth,
    has_followed_slots,
    joined,
)

_INTERVAL_SECONDS = 30.0
"""The least length of an interval: two syncs of the HPA."""
_INTERVAL_TASKS = 40
"""The least tasks in an interval, which measures its rate to about 15%. Uneven tasks take more."""
_LONGEST_INTERVAL_SECONDS = 600.0
"""An interval that has its tasks ends by this time, however roughly it has measured a slow queue."""
_LARGE_SHARE = 0.25
"""An interval lasts for two tasks of each queue that has this share of the busy slots."""
_INTERVALS_KEPT = TRIAL_INTERVALS
"""Intervals to remember: enough for a whole trial, and to reach back before a scale-out."""
_SLOWED = 1.25
"""A queue has met the bottleneck if its tasks take this many times as long as they did."""
_WORTHWHILE = 0.25
"""Added slots that yield less than this share of what the others do are not worth having."""
_CALM_SECONDS = 300.0
"""A limit is lifted once its queues' load has fitted within it for this long."""
_NO_STEP_DOWN_SECONDS = 7 * 86400.0
"""The pause after a step down that showed no bottleneck. Without it, every batch would bring another."""


@dataclass(slots=True)
class SaturationGuard:
    """Compares throughput across intervals, and sets or lifts a limit. Stored data."""

    current: Interval = field(default_factory=Interval)
    spells: list[Interval] = field(default_factory=list)
    """The latest intervals that have ended, oldest first."""
    before_growth: Interval = field(default_factory=Interval)
    """The part of an interval that had passed when the pool last gained pods."""
    calm_seconds: float = 0
    limit: Limit | None = None
    running: dict[str, float] = field(default_factory=dict)
    """Each queue's running tasks at the last observation."""
    most_pods: int | None = None
    """The pool's maximum at the last observation."""
    step_down_in_seconds: float = 0
    """The time until a trial may step down again."""

    def observe(self, seen: Observation, seconds: float, *, gets_no_more_pods: bool) -> None:
        """Add these seconds to the current interval, and judge it once it is long enough."""
        before, self.running = self.running, {name: each.running for name, each in seen.queues.items()}
        if not seconds:
            return
        self.step_down_in_seconds = max(0, self.step_down_in_seconds - seconds)
        if self.limit and self._is_outdated(self.limit, seen, seconds):
            self._lift()
        capacity, self.most_pods = seen.capacity, seen.capacity.most_pods
        if not any(each.running or each.started for each in seen.queues.values()):
            self.current, self.spells = Interval(), []
            return
        interval, slots = self.current, capacity.ready_slots
        if self.spells and 0 < interval.capacity < min(slots, GROWTH * self.spells[-1].capacity):
            self.before_growth = deepcopy(interval)
        interval.seconds += seconds
        interval.backlog_seconds += seconds * any(each.queued for each in _planned(seen.queues.values()))
        interval.capacity = slots
        for name, each in seen.queues.items():
            interval.count(name, each, seconds, was_running=before.get(name, each.running))
        if self._is_long_enough(interval):
            self.current = Interval()
            self.spells = [*self.spells, interval][-_INTERVALS_KEPT:]
            is_at_maximum = gets_no_more_pods and capacity.most_pods in (None, capacity.pods)
            may_step_down = is_at_maximum and not self.step_down_in_seconds
            if not self.limit:
                self._detect(capacity)
            elif not self.limit.review(self.spells, capacity, may_step_down=may_step_down):
                self._lift()

    def _is_outdated(self, limit: Limit, seen: Observation, seconds: float) -> bool:
        """Whether a limit's queues have long been calm or have left, or the maximum changed in its trial."""
        queues = [each for name, each in seen.queues.items() if name in (limit.task_sizes or seen.queues)]
        waiting = sum(each.queued + each.reserved for each in _planned(queues))
        is_calm = waiting <= sum(each.running for each in queues) and not self._is_over(limit)
        self.calm_seconds = self.calm_seconds + seconds if is_calm else 0
        if limit.trial_intervals and self.most_pods != seen.capacity.most_pods:
            return True
        return self.calm_seconds > _CALM_SECONDS or bool(limit.task_sizes.keys() - seen.queues)

    def _is_over(self, limit: Limit) -> bool:
        """Whether far more tasks have lately run than the limit allows.

        Until the HPA has removed the spare pods, the backlog is inside them, as tasks that run slowly.
        """
        lately = [limit.part_of(each) for each in (*self.spells[-1:], self.current)]
        allowed = CLEARLY_MORE * limit.slots * sum(each.seconds for each in lately)
        return sum(each.busy_seconds for each in lately) > allowed

    def _is_long_enough(self, interval: Interval) -> bool:
        """Whether an interval can end. After a change of size, throughput takes about a task to follow."""
        if interval.seconds < _INTERVAL_SECONDS or interval.finished < _INTERVAL_TASKS:
            return False
        if interval.deviation**2 > 1 / _INTERVAL_TASKS and interval.seconds < _LONGEST_INTERVAL_SECONDS:
            return False
        shortest = durations_over(self.spells, quantile=0)
        return all(
            interval.seconds >= 2 * shortest.get(name, 0)
            for name, each in interval.queues.items()
            if each.busy_seconds > _LARGE_SHARE * interval.busy_seconds
        )

    def _detect(self, capacity: Capacity) -> None:
        """Set a limit, on trial, if the last two intervals were behind although they had far more slots."""
        earlier, latest = self.spells[:-2], self.spells[-2:]
        whole = joined(latest)
        is_flat = any(all(_levelled_off(old, each) for each in latest) for old in earlier)
        if not (is_flat and whole.is_behind) or has_followed_slots(self.spells):
            return
        # The usual duration is a low quantile: the least may be chance, and the median already slowed.
        usual, lately = durations_over(earlier, quantile=0.25), durations_over(latest, quantile=0.5)
        slowed = {name: each for name, each in usual.items() if lately.get(name, math.inf) > _SLOWED * each}
        if any(_was_slow_already(each, whole, usual) for each in (*earlier, self.before_growth)):
            return
        part = whole.only(slowed)
        needed = min(latest[0].only(slowed).slots, MARGIN * part.slots_at(slowed))
        # A trial lasts for several intervals, so with very long ones it would hold the pool for hours.
        if needed > 0 and latest[-1].seconds <= _LONGEST_INTERVAL_SECONDS:
            slots_per_pod, sizes = capacity.slots_per_pod or 1, part.task_sizes(slowed)
            self.calm_seconds = 0
            self.limit = Limit(
                slots=math.ceil(needed / slots_per_pod) * slots_per_pod,
                rate=part.rate(sizes),
                probe_in_seconds=FIRST_PROBE_SECONDS + HPA_HOLD_SECONDS,
                task_sizes=sizes,
                trial_slots=capacity.ready_slots + capacity.starting_pods * slots_per_pod,
                trial_intervals=TRIAL_INTERVALS,
            )

    def _lift(self) -> None:
        if self.limit and self.limit.before_step_down:
            self.step_down_in_seconds = _NO_STEP_DOWN_SECONDS
        self.limit, self.spells = None, self.spells[-1:]


def _planned(queues: Iterable[QueueObservation]) -> list[QueueObservation]:
    """The queues whose backlogs call for pods."""
    return [each for each in queues if each.wait_seconds != math.inf and not each.is_throttled]


def _levelled_off(earlier: Interval, later: Interval) -> bool:
    """Whether a later interval had far more slots than an earlier one, and got little more done."""
    has_grown = later.slots >= GROWTH * earlier.slots and later.capacity >= GROWTH * earlier.capacity
    # Very short tasks on a quiet queue may never be seen running, and then there are no durations.
    if not (has_grown and earlier.durations):
        return False
    chance = math.hypot(earlier.deviation, later.deviation)
    gain, growth = gain_and_growth(earlier, later)
    return gain + chance < _WORTHWHILE * growth


def _was_slow_already(earlier: Interval, later: Interval, usual: Mapping[str, float]) -> bool:
    """Whether a far smaller pool did much less than a bottleneck at the later throughput would have let it.

    Then its tasks had slowed before it grew, and the pods that it gained did help.
    """
    if not 0 < GROWTH * earlier.capacity <= later.capacity:
        return False
    possible = earlier.slots * min(1, later.slots_at(usual) / earlier.capacity)
    chance = later.deviation * math.sqrt(later.seconds / earlier.seconds)
    return earlier.slots_at(usual) < possible * (1 / GROWTH - chance)
