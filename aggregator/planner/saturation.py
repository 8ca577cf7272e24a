"""Notices when more pods stop raising throughput, and holds the fleet at the size that still helps.

Tasks that have simply grown longer look the same at first. So a limit is only a guess, and is lifted as
soon as throughput shows that it depends on the number of slots after all. It judges the pool as a whole,
since one queue's throughput also falls when another takes its slots.
"""

import math
from dataclasses import dataclass, field
from statistics import fmean

from aggregator.planner.inputs import HPA_HOLD_SECONDS, Capacity, Need, Observation, counted
from aggregator.planner.throughput import NEARLY_ALL, Interval, durations_over

FIRST_PROBE_SECONDS = 300.0
"""The time at a limit before more pods are tried. It doubles after each try that fails."""
LONGEST_PROBE_SECONDS = 1800.0
"""The longest time between tries of more pods, so a bottleneck's end is noticed within half an hour."""
PROBE_GROWTH = 1.4
"""The factor by which a probe raises the slots: enough for more throughput to stand out from chance."""
_INTERVAL_SECONDS = 30.0
"""The least length of an interval: two syncs of the HPA."""
_INTERVAL_TASKS = 40
"""The least tasks in an interval, which measures its rate to about 15%."""
_INTERVALS_KEPT = 8
"""Intervals to remember: enough to reach back before a scale-out."""
_GROWTH = 1.5
"""Busy slots must have grown this much before a flat throughput means anything."""
_WORTHWHILE = 0.25
"""Added slots that yield less than this share of what the others do are not worth having."""
_MARGIN = 1.2
"""A limit leaves this much room above the slots that the throughput needs."""
_CALM_SECONDS = 300.0
"""A limit is lifted once the load has fitted within it for this long."""
_RATE_WEIGHT = 0.25
"""The weight of one interval in a limit's throughput, which thus follows a drift but not the noise."""
_CLEARLY_MORE = 1.15
"""A rise in slots or throughput that our sampling would not explain."""
_PROBE_GAIN = 1.05
"""The least rise in throughput for which a probe lifts the limit."""
_PROBE_INTERVALS = 3
"""A probe is judged over this many intervals, since it looks for a smaller rise than a review does."""
_TRIAL_INTERVALS = 2
"""A new limit only stops growth for this long, since pods that it removed in error would be missed."""
_DEVIATIONS = 2
"""Standard deviations of a count of tasks that are put down to chance."""
_LARGE_SHARE = 0.25
"""An interval lasts for two tasks of each queue that has this share of the busy slots."""


@dataclass(slots=True)
class Limit:
    """The slots beyond which throughput stopped rising, and when to try more."""

    slots: float
    rate: float
    """The throughput at which it levelled off."""
    probe_in_seconds: float
    probe_interval: float = FIRST_PROBE_SECONDS
    probe: Interval = field(default_factory=Interval)
    weights: dict[str, float] = field(default_factory=dict)
    """By queue: how many tasks one of its own counts for, in `rate`."""
    trial_slots: float = 0
    trial_intervals: int = 0
    """The pool keeps `trial_slots` for so many more intervals, in which throughput may yet rise."""

    @property
    def probing(self) -> bool:
        """Whether more slots are being tried."""
        return self.probe_in_seconds <= 0

    def cap(self, slots_per_pod: int) -> Need:
        """The most slots to plan for just now."""
        slots = max(self.slots * PROBE_GROWTH, self.slots + slots_per_pod) if self.probing else self.slots
        then = (
            "it is trying a few more" if self.probing else f"it tries more in {self.probe_in_seconds:.0f} s"
        )
        return Need(
            max(self.slots, self.trial_slots) if self.trial_intervals else max(slots, slots_per_pod),
            f"throughput stopped rising at {self.rate:.3g} tasks a second, so something downstream "
            f"is the limit and more than {counted(self.slots, 'slot')} would not help; {then}",
        )


@dataclass(slots=True)
class SaturationGuard:
    """Compares throughput across intervals, and sets or lifts a limit. Stored data."""

    current: Interval = field(default_factory=Interval)
    spells: list[Interval] = field(default_factory=list)
    calm_seconds: float = 0
    limit: Limit | None = None
    running: dict[str, float] = field(default_factory=dict)
    """Each queue's running tasks at the last observation."""

    def observe(self, seen: Observation, seconds: float) -> None:
        """Add these seconds to the current interval, and judge it once it is long enough."""
        before, self.running = self.running, {name: each.running for name, each in seen.queues.items()}
        if not seconds:
            return
        queues, running = seen.queues.values(), sum(self.running.values())
        planned = [each for each in queues if each.wait_seconds != math.inf and not each.is_throttled]
        is_calm = sum(each.queued + each.reserved for each in planned) <= running
        self.calm_seconds = self.calm_seconds + seconds if is_calm and not self._is_over_limit() else 0
        if self.limit and self.calm_seconds > _CALM_SECONDS:
            self._lift()
        if not (running or any(each.started for each in queues)):
            self.current, self.spells = Interval(), []
            return
        interval = self.current
        interval.seconds += seconds
        interval.backlog_seconds += seconds * any(each.queued for each in planned)
        interval.capacity = seen.capacity.ready_slots
        for name, each in seen.queues.items():
            interval.add(name, each, seconds, was_running=before.get(name, each.running))
        if self._is_long_enough(interval):
            self.current = Interval()
            self.spells = [*self.spells, interval][-_INTERVALS_KEPT:]
            if self.limit:
                self._review(self.limit, interval)
            elif not self._has_scaled():
                self._detect(seen.capacity)

    def _is_over_limit(self) -> bool:
        """Whether far more tasks have lately run than the limit allows.

        Until the HPA has removed the spare pods, the backlog is inside them, as tasks that run slowly.
        """
        if not self.limit:
            return False
        lately = [*self.spells[-1:], self.current]
        allowed = _CLEARLY_MORE * self.limit.slots * sum(each.seconds for each in lately)
        return sum(each.busy_seconds for each in lately) > allowed

    def _is_long_enough(self, interval: Interval) -> bool:
        """Whether an interval can end. After a change of size, throughput takes about a task to follow."""
        if interval.seconds < _INTERVAL_SECONDS or interval.finished < _INTERVAL_TASKS:
            return False
        shortest = durations_over(self.spells, 0)
        return all(
            interval.seconds >= 2 * shortest.get(name, 0)
            for name, each in interval.queues.items()
            if each.busy_seconds > _LARGE_SHARE * interval.busy_seconds
        )

    def _has_scaled(self) -> bool:
        """Whether the latest interval had far more slots than an earlier one, and no slower tasks."""
        *earlier, latest = self.spells
        return any(
            latest.slots_at(each.durations) >= latest.slots >= _GROWTH * each.slots
            for each in earlier
            if each.durations
        )

    def _detect(self, capacity: Capacity) -> None:
        earlier, latest = self.spells[:-2], self.spells[-2:]
        if any(all(each.is_behind and _levelled_off(before, each) for each in latest) for before in earlier):
            slots_per_pod, unhindered = capacity.slots_per_pod or 1, durations_over(earlier, 0.25)
            lengths, weights = [each.seconds for each in latest], latest[-1].weights(unhindered)
            needed = fmean([each.slots_at(unhindered) for each in latest], lengths)
            self.calm_seconds = 0
            self.limit = Limit(
                slots=math.ceil(min(latest[0].slots, _MARGIN * needed) / slots_per_pod) * slots_per_pod,
                rate=fmean([each.rate(weights) for each in latest], lengths),
                probe_in_seconds=FIRST_PROBE_SECONDS + HPA_HOLD_SECONDS,
                weights=weights,
                trial_slots=capacity.ready_slots + capacity.starting_pods * slots_per_pod,
                trial_intervals=_TRIAL_INTERVALS,
            )

    def _review(self, limit: Limit, interval: Interval) -> None:
        limit.trial_intervals = max(0, limit.trial_intervals - 1)
        rate, noise = interval.rate(limit.weights), _DEVIATIONS * interval.error(limit.weights)
        # Draining pods finish work that was mostly done before, which would look like a rise.
        is_above = interval.slots > _CLEARLY_MORE * limit.slots and not interval.is_draining
        if interval.is_behind and rate < limit.rate * (NEARLY_ALL - noise):
            self._lift()  # Holding back costs throughput.
        elif is_above and (rate > limit.rate * (_CLEARLY_MORE + noise) or self._has_scaled()):
            self._lift()
        elif not limit.probing:
            limit.probe_in_seconds -= interval.seconds
            if not is_above:
                limit.probe_in_seconds = min(limit.probe_in_seconds, limit.probe_interval)
                limit.rate += 0 if interval.is_draining else _RATE_WEIGHT * (rate - limit.rate)
            elif limit.probing:
                # Something else, such as minReplicaCount, keeps the fleet larger. A probe must go beyond it.
                limit.slots, limit.rate = interval.slots, rate
        elif is_above:
            self._judge_probe(limit, interval)

    def _judge_probe(self, limit: Limit, interval: Interval) -> None:
        probe = limit.probe
        probe.seconds += interval.seconds
        probe.finished += interval.rate(limit.weights) * interval.seconds
        if probe.seconds < _PROBE_INTERVALS * interval.seconds:
            return
        noise = _DEVIATIONS * interval.error(limit.weights) * math.sqrt(interval.seconds / probe.seconds)
        if probe.finished / probe.seconds > limit.rate * (_PROBE_GAIN + noise):
            self._lift()
        else:
            pause = min(2 * limit.probe_interval, LONGEST_PROBE_SECONDS)
            self.limit = Limit(limit.slots, limit.rate, pause, pause, weights=limit.weights)

    def _lift(self) -> None:
        self.limit, self.spells = None, self.spells[-1:]


def _levelled_off(earlier: Interval, later: Interval) -> bool:
    """Whether a later interval had far more slots than an earlier one, and got little more done."""
    # Very short tasks on a quiet queue may never be seen running, and then there are no durations.
    durations = earlier.durations
    if not durations or later.slots < _GROWTH * earlier.slots or later.capacity <= earlier.capacity:
        return False
    chance = math.hypot(earlier.error(durations), later.error(durations))
    gain = later.slots_at(durations) / earlier.slots - 1 + chance
    return gain < _WORTHWHILE * (later.slots / earlier.slots - 1)
