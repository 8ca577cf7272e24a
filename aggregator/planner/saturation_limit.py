"""The limit on a pool whose throughput has stopped rising, and the experiments that may end it.

Tasks that have simply grown longer look like a bottleneck at first. So a new limit is on trial: it holds the
pool's size, then lets it grow by one step, or shrink by one if it cannot grow. Only if that changes little
does the pool back off. After that it probes with more pods from time to time.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from aggregator.planner.inputs import HPA_HOLD_SECONDS, Capacity, Need, counted
from aggregator.planner.learner import Load
from aggregator.planner.sharing import with_others
from aggregator.planner.throughput import NEARLY_ALL, Interval, gain_and_growth, has_followed_slots, joined

FIRST_PROBE_SECONDS = 300.0
"""The time at a limit before more pods are tried. It doubles after each try that fails."""
LONGEST_PROBE_SECONDS = 1800.0
"""The longest time between tries of more pods, so a bottleneck's end is noticed within half an hour."""
PROBE_GROWTH = 1.4
"""The factor by which a probe or a trial raises the slots: enough for more throughput to stand out."""
MARGIN = 1.2
"""A limit leaves this much room above the slots that the throughput needs."""
CLEARLY_MORE = 1.15
"""A rise in slots or throughput that our sampling would not explain."""
TRIAL_INTERVALS = 8
"""The most intervals in a trial, or in its step down. If it shows no bottleneck in them, the limit ends."""
_STEP_INTERVALS = 2
"""The intervals for which a trial measures the pool at each of its two sizes."""
_PODS_PER_STEP_DOWN = 3
"""A step down takes away one pod in this many."""
_TRIAL_YIELD = 0.5
"""Added slots that yield this share of what the others do count against a bottleneck."""
_PROBE_GAIN = 1.05
"""The least rise in throughput for which a probe ends the limit."""
_PROBE_INTERVALS = 3
"""A probe is judged over this many intervals, since one is too rough for so small a rise."""
_RATE_WEIGHT = 0.25
"""The weight of one interval in a limit's throughput, which thus follows a drift but not the noise."""
_DEVIATIONS = 2
"""Standard deviations of a count of tasks that are put down to chance."""


@dataclass(slots=True)
class Limit:
    """The slots beyond which throughput stopped rising, and when to try more. Stored data."""

    slots: float
    rate: float
    """The throughput at which it levelled off."""
    probe_in_seconds: float
    probe_interval: float = FIRST_PROBE_SECONDS
    probe: Interval = field(default_factory=Interval)
    """The time for which more slots have been tried, and the work that they did."""
    task_sizes: dict[str, float] = field(default_factory=dict)
    """For each queue that it limits: how many tasks one of its own counts for, in `rate`. Empty for all."""
    trial_slots: float = 0
    """The pool's size when the trial began, or the slots that its step down leaves the limited queues."""
    trial_intervals: int = 0
    """The most intervals that are left of the trial."""
    before_step_down: Interval | None = None
    """What the pool did at the size that it could not pass, if the trial has turned to fewer slots."""

    @property
    def probing(self) -> bool:
        """Whether more slots are being tried."""
        return self.probe_in_seconds <= 0

    def part_of(self, interval: Interval) -> Interval:
        """What the queues that it limits did in an interval."""
        return interval.only(self.task_sizes) if self.task_sizes else interval

    def cap(self, loads: Sequence[Load], slots_per_pod: int) -> Need:
        """The most slots to plan for just now. Queues that it does not limit get theirs beside its own."""
        unlimited = [each for each in loads if self.task_sizes and each.name not in self.task_sizes]
        whose = f" on {counted(len(self.task_sizes), 'queue')}" * bool(unlimited)
        reason = f"throughput{whose} stopped rising at {self.rate:.3g} tasks a second, so "
        others = sum(each.busy_slots for each in unlimited)
        if self.before_step_down:
            reason += "it tries fewer slots, to see whether something downstream is the limit"
            return Need(round((self.trial_slots + others) / slots_per_pod) * slots_per_pod, reason)
        if self.trial_intervals:
            is_held = self.trial_intervals > TRIAL_INTERVALS - _STEP_INTERVALS
            slots = self.trial_slots if is_held else _grown(self.trial_slots, slots_per_pod)
            reason += "it grows slowly, to see whether something downstream is the limit"
            return Need(max(slots, self.slots + others), reason)
        slots = _grown(self.slots, slots_per_pod) if self.probing else max(self.slots, slots_per_pod)
        most = counted(self.slots, "slot")
        reason += f"something downstream is the limit and more than {most} would not help"
        need = with_others(Need(slots, reason), others)
        then = "is trying a few more" if self.probing else f"tries more in {self.probe_in_seconds:.0f} s"
        return need._replace(reason=f"{need.reason}; it {then}")

    def review(self, intervals: Sequence[Interval], capacity: Capacity, *, may_step_down: bool) -> bool:
        """Take in the last of the pool's intervals. Returns whether the limit stands."""
        intervals = [self.part_of(each) for each in intervals]
        if self._is_contradicted_by(intervals):
            return False
        if self.before_step_down:
            return self._stands_step_down(self.before_step_down, intervals)
        if self.trial_intervals:
            return self._stands_trial(intervals, capacity, may_step_down=may_step_down)
        if self.probing and self._is_exceeded_in(intervals[-1]):
            return self._stands_probe(intervals[-1])
        if self.probing:
            # Another queue's backlog would take every slot that the probe adds, and keep it from ending.
            return not self._is_crowded_out_in(intervals[-1])
        self._wait_for_probe(intervals[-1])
        return True

    def _is_contradicted_by(self, intervals: Sequence[Interval]) -> bool:
        """Whether throughput has fallen at the limit, or risen beyond it."""
        latest = intervals[-1]
        rate, noise = latest.rate(self.task_sizes), _DEVIATIONS * latest.deviation
        if rate < self.rate * (NEARLY_ALL - noise):
            return latest.is_behind and not any(map(self._is_crowded_out_in, intervals[-2:]))
        has_risen = rate > self.rate * (CLEARLY_MORE + noise) or has_followed_slots(intervals)
        return has_risen and self._is_exceeded_in(latest)

    def _stands_trial(
        self, intervals: Sequence[Interval], capacity: Capacity, *, may_step_down: bool
    ) -> bool:
        """Whether the limit stands after one more interval of its trial.

        The trial confirms it if the grown pool did little more than the held one. A gain that may only be
        chance leaves the trial open, and so does a pool that keeps up. One that cannot grow steps down.
        """
        self.trial_intervals -= 1
        trial = intervals[self.trial_intervals - TRIAL_INTERVALS :]
        whole, held, later = joined(trial), joined(trial[:_STEP_INTERVALS]), trial[_STEP_INTERVALS:]
        grown = [each for each in later if each.slots > CLEARLY_MORE * held.slots > 0]
        if len(grown) >= _STEP_INTERVALS:
            after = joined(grown)
            gain, growth = gain_and_growth(held, after)
            if gain >= _TRIAL_YIELD * growth:
                return self.trial_intervals > 0 and gain < _DEVIATIONS * trial[-1].deviation
            if whole.is_behind and gain + after.deviation < _TRIAL_YIELD * growth:
                self._confirm(whole)
                return True
        elif may_step_down and later and not grown and whole.is_behind:
            self._step_down(whole, capacity, interval_seconds=trial[-1].seconds)
        return self.trial_intervals > 0

    def _step_down(self, full: Interval, capacity: Capacity, *, interval_seconds: float) -> None:
        """Turn the trial to fewer pods, unless so few could be taken away that it would show nothing."""
        slots_per_pod = capacity.slots_per_pod or 1
        pods = round(min(full.slots, capacity.ready_slots - capacity.fixed_slots) / slots_per_pod)
        slots = max(self.slots, full.slots - pods // _PODS_PER_STEP_DOWN * slots_per_pod)
        if full.slots > MARGIN * slots:
            self.before_step_down, self.trial_slots = full, slots
            self.trial_intervals = TRIAL_INTERVALS + math.ceil(HPA_HOLD_SECONDS / interval_seconds)

    def _stands_step_down(self, full: Interval, intervals: Sequence[Interval]) -> bool:
        """Whether the limit stands after one more interval in which the trial asked for fewer slots.

        A healthy pool is short of pods meanwhile, so any sign of that ends the limit, even one due to chance.
        """
        self.trial_intervals -= 1
        shrunk = list(takewhile(lambda each: full.slots > CLEARLY_MORE * each.slots > 0, reversed(intervals)))
        if len(shrunk) >= _STEP_INTERVALS:
            small = joined(shrunk)
            gain, growth = gain_and_growth(small, full)
            if gain >= _TRIAL_YIELD * growth:
                return False
            if gain + small.deviation < _TRIAL_YIELD * growth:
                self._confirm(full)
                return True
        return self.trial_intervals > 0

    def _confirm(self, measured: Interval) -> None:
        """End the trial, and keep the limit at the throughput that the trial measured."""
        self.trial_intervals, self.before_step_down, self.rate = 0, None, measured.rate(self.task_sizes)

    def _wait_for_probe(self, interval: Interval) -> None:
        """Bring the next probe nearer by an interval, and follow any drift in the throughput."""
        rate = interval.rate(self.task_sizes)
        self.probe_in_seconds -= interval.seconds
        if not self._is_exceeded_in(interval):
            self.probe_in_seconds = min(self.probe_in_seconds, self.probe_interval)
            # Draining pods finish work that was mostly done before, which would look like a rise.
            if not (interval.is_draining or self._is_crowded_out_in(interval)):
                self.rate += _RATE_WEIGHT * (rate - self.rate)
        elif self.probing:
            # Something else, such as minReplicaCount, keeps the fleet larger. A probe must go beyond it.
            self.slots, self.rate = interval.slots, rate

    def _stands_probe(self, interval: Interval) -> bool:
        """Whether the limit stands after one more interval of a probe. A failed probe doubles the pause."""
        probe = self.probe
        probe.seconds += interval.seconds
        probe.finished += interval.rate(self.task_sizes) * interval.seconds
        if probe.seconds < _PROBE_INTERVALS * interval.seconds:
            return True
        self.probe = Interval()
        self.probe_in_seconds = self.probe_interval = min(2 * self.probe_interval, LONGEST_PROBE_SECONDS)
        noise = _DEVIATIONS * interval.deviation * math.sqrt(interval.seconds / probe.seconds)
        return probe.finished / probe.seconds <= self.rate * (_PROBE_GAIN + noise)

    def _is_exceeded_in(self, interval: Interval) -> bool:
        """Whether its queues had clearly more slots than it allows, and not because pods were draining."""
        return interval.slots > CLEARLY_MORE * self.slots and not interval.is_draining

    def _is_crowded_out_in(self, interval: Interval) -> bool:
        """Whether the pool was behind, and the limited queues had fewer slots than their throughput needs."""
        return interval.is_behind and interval.slots < self.slots / MARGIN


def _grown(slots: float, slots_per_pod: int) -> float:
    return max(slots * PROBE_GROWTH, slots + slots_per_pod)
