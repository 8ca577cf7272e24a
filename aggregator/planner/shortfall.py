"""Notices a target that no plan can meet, and works out the setting that would meet it."""

import math
from dataclasses import dataclass

from aggregator.planner.arrivals import BUCKET_SECONDS
from aggregator.planner.holding import is_short
from aggregator.planner.inputs import HPA_SYNC_SECONDS, Estimates, Observation, counted
from aggregator.planner.learner import Load
from aggregator.planner.staffing import slots_for_batch

_SAID_FOR_SECONDS = 3600.0
"""How long a shortfall is still told of after it was last seen."""
GROWING_SECONDS = 3 * HPA_SYNC_SECONDS
"""A pool that is short of pods, and gets none for this long, is taken to be at its maximum.

Unless its ScaledObject may be read, a pool whose new pods cannot be scheduled looks the same.
"""


@dataclass(slots=True)
class Shortfall:
    """The last time that tasks were late at the pool's maximum, and the last that they found no pod."""

    pods: int = 0
    short_seconds: float = 0
    """For how long the pool has had `pods` and wanted more."""
    most_needed: int = 0
    maximum: tuple[float, int, int] | None = None
    """When it last bound, the pods that there were, and the pods that were needed."""
    batch: float = 0
    """The most tasks that have come within one target's time, while there is no pod."""
    minimum: tuple[float, float] | None = None
    """When tasks were last late for want of any pod, and that batch."""
    missed_seconds: float = 0
    """The target that those tasks missed."""
    least_pods: int = 0
    """The most pods that such a batch has lately been found to take."""
    is_catching_up: bool = False
    """Whether tasks have been late ever since that batch."""

    @property
    def is_binding(self) -> bool:
        """Whether the pool has no pod for its tasks just now, or gets no more."""
        return self.batch > 0 or self.short_seconds > GROWING_SECONDS

    def observe(self, seen: Observation, worst: Load, seconds: float, *, asked: int, needed: int) -> None:
        """Take in one plan, with its latest queue. `needed` pods would have kept up, any backlog aside."""
        capacity, now, wait = seen.capacity, seen.now, worst.wait_seconds
        pods, is_late = capacity.pods, worst.seen.oldest_seconds > wait
        stays_short = is_short(wanted=asked, present=pods) and pods == self.pods > 0
        self.pods, self.short_seconds = pods, (self.short_seconds + seconds) * stays_short
        self.most_needed = max(self.most_needed, needed) * stays_short
        if self.short_seconds > GROWING_SECONDS and is_late and capacity.most_pods in (None, pods):
            self.maximum = now, pods, self.most_needed if self.most_needed > pods else asked
        self.batch *= not capacity.ready_slots
        if not capacity.ready_slots:
            self.batch = max(self.batch, worst.learner.arrivals.over(wait + BUCKET_SECONDS).tasks)
        if is_late and not capacity.ready_slots:
            self.least_pods *= bool(self.minimum and now - self.minimum[0] < _SAID_FOR_SECONDS)
            self.minimum = (now, self.batch)
            self.missed_seconds = wait
            self.is_catching_up = True
        # The durations of that batch are measured while it is worked off.
        if self.minimum and worst.is_measured and (self.is_catching_up or not self.least_pods):
            slots = slots_for_batch(self.minimum[1], wait / worst.known.task_seconds)
            self.least_pods = max(1, self.least_pods, math.ceil(slots / worst.known.slots_per_pod))
            self.is_catching_up &= is_late

    def advice(self, known: Estimates, now: float) -> str | None:
        """Why the target cannot be met and what would meet it, or None if nothing has shown that lately."""
        if self.maximum and now - self.maximum[0] < _SAID_FOR_SECONDS:
            _, pods, needed = self.maximum
            return (
                f"tasks were late while it got no more than {counted(pods, 'pod')}: "
                f"it needs a maxReplicaCount of {needed}, and nodes for them"
            )
        wait = self.missed_seconds
        if self.minimum and now - self.minimum[0] < _SAID_FOR_SECONDS and known.start_seconds > wait > 0:
            return (
                f"tasks came while it had no pod, and one takes {known.start_seconds:.0f} s to start: "
                f"a target of {wait:g} s needs a minReplicaCount of {self.least_pods or 'at least 1'}"
            )
        return None
