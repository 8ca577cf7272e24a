"""Notices when more pods stop raising throughput, and holds the fleet at the size that still helps.

Tasks that have simply grown longer look the same at first. So a limit is only a guess, and is lifted as
soon as throughput shows that it depends on the number of slots after all.
"""

import math
from dataclasses import dataclass, field

from aggregator.planner.inputs import HPA_HOLD_SECONDS, Capacity, Need, QueueObservation, counted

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
"""With little waiting for this long, and no more running than it allows, a limit's load has passed."""
_RATE_WEIGHT = 0.25
"""The weight of one interval in a limit's throughput, which thus follows a drift but not the noise."""
_NEARLY_ALL = 0.9
"""The share that counts as all of an interval, or of a limit's throughput. The rest is sampling error."""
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
_MORE_ARRIVALS = 1.1
"""Arrivals this far above the throughput are more than chance, and will build a backlog."""


@dataclass(slots=True)
class Interval:
    """A stretch of time that is long enough to measure throughput."""

    seconds: float = 0
    busy_seconds: float = 0
    backlog_seconds: float = 0
    capacity: int = 0
    """The ready slots at its end."""
    arrived: float = 0
    finished: float = 0

    @property
    def slots(self) -> float:
        """The mean of the busy slots."""
        return self.busy_seconds / self.seconds

    @property
    def rate(self) -> float:
        """Tasks finished a second."""
        return self.finished / self.seconds

    @property
    def task_seconds(self) -> float:
        """The mean duration of a task."""
        return self.busy_seconds / self.finished

    @property
    def is_backlogged(self) -> bool:
        """Whether tasks were queued nearly all the time."""
        return self.backlog_seconds > _NEARLY_ALL * self.seconds

    @property
    def is_behind(self) -> bool:
        """Whether there was more work than the slots got through."""
        return self.is_backlogged or self.arrived > _MORE_ARRIVALS * self.finished


@dataclass(slots=True)
class Limit:
    """The slots beyond which throughput stopped rising, and when to try more."""

    slots: float
    rate: float
    """The throughput at which it levelled off."""
    probe_in_seconds: float
    probe_interval: float = FIRST_PROBE_SECONDS
    probe: Interval = field(default_factory=Interval)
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
    """Compares throughput across intervals, and sets or lifts a limit."""

    current: Interval = field(default_factory=Interval)
    spells: list[Interval] = field(default_factory=list)
    calm_seconds: float = 0
    limit: Limit | None = None

    def observe(self, seen: QueueObservation, capacity: Capacity, seconds: float, *, finished: float) -> None:
        """Add these seconds to the current interval, and judge it once it is long enough."""
        # Until the HPA has removed the spare pods, the backlog is inside them, as tasks that run slowly.
        is_over_limit = self.limit and seen.running > self.limit.slots
        is_calm = seen.queued + seen.reserved <= seen.running and not is_over_limit
        self.calm_seconds = self.calm_seconds + seconds if is_calm else 0
        if self.limit and self.calm_seconds > _CALM_SECONDS:
            self._lift()
        if not (seen.running or seen.started):
            self.current, self.spells = Interval(), []
            return
        interval = self.current
        interval.seconds += seconds
        interval.busy_seconds += seen.running * seconds
        interval.backlog_seconds += seconds * (seen.queued > 0)
        interval.capacity = capacity.ready_slots
        interval.arrived += seen.arrived
        interval.finished += finished
        # After a change of size, throughput takes about as long as a task to follow.
        task_seconds = min((each.task_seconds for each in self.spells), default=0)
        if (
            interval.seconds >= max(_INTERVAL_SECONDS, 2 * task_seconds)
            and interval.finished >= _INTERVAL_TASKS
        ):
            self.current = Interval()
            self.spells = [*self.spells, interval][-_INTERVALS_KEPT:]
            if self.limit:
                self._review(self.limit, interval)
            elif not self._has_scaled():
                self._detect(capacity)

    def _has_scaled(self) -> bool:
        """Whether the latest interval had far more slots than an earlier one, and no slower tasks."""
        *earlier, latest = self.spells
        return any(
            latest.slots >= _GROWTH * each.slots and latest.task_seconds <= each.task_seconds
            for each in earlier
        )

    def _detect(self, capacity: Capacity) -> None:
        slots_per_pod = capacity.slots_per_pod or 1
        # Very short tasks on a quiet queue may never be seen running.
        earlier = [each for each in self.spells[:-2] if each.busy_seconds]
        latest = self.spells[-2:]
        if any(all(each.is_behind and _levelled_off(before, each) for each in latest) for before in earlier):
            rate = sum(each.finished for each in latest) / sum(each.seconds for each in latest)
            unhindered = sorted(each.task_seconds for each in earlier)[len(earlier) // 4]
            pods = math.ceil(min(latest[0].slots, _MARGIN * rate * unhindered) / slots_per_pod)
            self.limit = Limit(pods * slots_per_pod, rate, FIRST_PROBE_SECONDS + HPA_HOLD_SECONDS)
            self.limit.trial_slots = capacity.ready_slots + capacity.starting_pods * slots_per_pod
            self.limit.trial_intervals, self.calm_seconds = _TRIAL_INTERVALS, 0

    def _review(self, limit: Limit, interval: Interval) -> None:
        limit.trial_intervals = max(0, limit.trial_intervals - 1)
        noise = _DEVIATIONS / math.sqrt(interval.finished)
        # Draining pods do not count. They finish work that was mostly done before, which looks like a rise.
        above = min(interval.slots, interval.capacity) > _CLEARLY_MORE * limit.slots
        if interval.is_behind and interval.rate < limit.rate * (_NEARLY_ALL - noise):
            self._lift()  # Holding back costs throughput.
        elif above and (interval.rate > limit.rate * (_CLEARLY_MORE + noise) or self._has_scaled()):
            self._lift()
        elif not limit.probing:
            limit.probe_in_seconds -= interval.seconds
            if not above:
                limit.probe_in_seconds = min(limit.probe_in_seconds, limit.probe_interval)
                limit.rate += _RATE_WEIGHT * (interval.rate - limit.rate)
            elif limit.probing:
                # Something else, such as minReplicaCount, keeps the fleet larger. A probe must go beyond it.
                limit.slots, limit.rate = interval.slots, interval.rate
        elif above:
            self._judge_probe(limit, interval)

    def _judge_probe(self, limit: Limit, interval: Interval) -> None:
        probe = limit.probe
        probe.seconds += interval.seconds
        probe.finished += interval.finished
        if probe.seconds < _PROBE_INTERVALS * interval.seconds:
            return
        if probe.rate > limit.rate * (_PROBE_GAIN + _DEVIATIONS / math.sqrt(probe.finished)):
            self._lift()
        else:
            pause = min(2 * limit.probe_interval, LONGEST_PROBE_SECONDS)
            self.limit = Limit(limit.slots, limit.rate, pause, pause)

    def _lift(self) -> None:
        self.limit, self.spells = None, self.spells[-1:]


def _levelled_off(earlier: Interval, later: Interval) -> bool:
    if later.slots < _GROWTH * earlier.slots or later.capacity <= earlier.capacity or not earlier.slots:
        return False
    gain = later.rate / earlier.rate - 1 + math.sqrt(1 / earlier.finished + 1 / later.finished)
    return gain < _WORTHWHILE * (later.slots / earlier.slots - 1)
