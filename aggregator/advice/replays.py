"""Replays a pool's history in the simulator, as the pool is set and as it could be."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Literal, NamedTuple

from aggregator.advice.drawing import tasks_of
from aggregator.advice.evidence import MOST_TASKS, Evidence
from aggregator.advice.item import LEAST_GAIN, Outcome
from aggregator.model.history import WAIT_SHARE
from aggregator.simulation.fleet import PodShape
from aggregator.simulation.policies import TargetWait
from aggregator.simulation.queues import Arrival
from aggregator.simulation.replay import Setup, percentile, replay

_WARM_UP_SECONDS, _LEAST_SECONDS = 600, 3000
"""A short history is drawn again and again for this long, so that the planner has time to learn."""
_QUICK_FROM_SECONDS, _QUICK_PERIOD_SECONDS = 7200, 5
"""In a longer replay, the planner looks less often."""


class Variant(NamedTuple):
    """A pool as it could be."""

    tasks: Sequence[Arrival]
    slots: int
    targets: Mapping[str, float]
    least_pods: int
    most_pods: int

    def busy_pods(self, seconds: float) -> float:
        """The pods that its tasks would keep busy, spread over so long."""
        return sum(each.seconds for each in self.tasks) / seconds / self.slots


class Gain(NamedTuple):
    """How much better a variant does than the pool, and in what."""

    share: float
    measure: Literal["pod-hours", "wait"]

    @property
    def is_worth_it(self) -> bool:
        """Whether it is large enough to be told."""
        return self.share >= LEAST_GAIN


class Replays:
    """One pool's tasks, and how it does with them."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, scaling = evidence, evidence.scaling
        span = evidence.whole.until - evidence.whole.start
        rounds = max(1, min(math.ceil(_LEAST_SECONDS / span), MOST_TASKS // max(1, evidence.tasks)))
        self.seconds = rounds * span
        bounds = scaling.behaviour.min_replicas, scaling.behaviour.max_replicas
        # The history does not say which names came in a burst, so the draw that waits most like it stands.
        draws = [
            Variant(
                tasks_of(evidence, rounds, slow_in_bursts=each),
                evidence.settings.slots,
                scaling.targets,
                *bounds,
            )
            for each in ((False, True) if len(evidence.names) > 1 else (False,))
        ]
        self.present, self.before = min(
            ((each, self.outcome(each)) for each in draws),
            key=lambda pair: abs(math.log((1 + pair[1].share_of_target) / (1 + evidence.share_of_target))),
        )
        self.misses_target = evidence.has_missed and self.before.share_of_target > 1 + LEAST_GAIN
        """Whether the pool has missed its target, both really and in the replay."""

    def outcome(self, variant: Variant) -> Outcome:
        """How a variant does."""
        evidence, tasks = self._evidence, variant.tasks
        settings = evidence.settings
        scaling = evidence.scaling
        is_long = self.seconds > _QUICK_FROM_SECONDS
        policy = None
        if scaling.goal:
            # What the trigger says of tasks and slots may not hold for the variant.
            goal = replace(
                scaling.goal,
                wait_seconds=min(variant.targets.values()),
                slots_per_pod=None,
                task_seconds=None,
            )
            policy = TargetWait(goal, variant.targets, period_seconds=_QUICK_PERIOD_SECONDS if is_long else 1)
        pods = min(max(math.ceil(variant.busy_pods(self.seconds)), variant.least_pods), variant.most_pods)
        setup = Setup(
            PodShape(
                variant.slots,
                evidence.start_seconds,
                settings.prefetch_multiplier,
                settings.is_tapped,
                evidence.order,
            ),
            replace(scaling.behaviour, min_replicas=variant.least_pods, max_replicas=variant.most_pods),
            initial_pods=pods,
            # From time 0, so that the idle time before a late batch is a part of the day too.
            warm_up_seconds=max(0, min(_WARM_UP_SECONDS, (tasks[-1].at - tasks[0].at) / 5) - tasks[0].at),
            seconds=self.seconds,
        )
        run = replay(tasks, policy, setup)
        waits = (
            (percentile(each, WAIT_SHARE), variant.targets[name]) for name, each in run.waits_by_queue.items()
        )
        wait, target = max(waits, key=lambda pair: pair[0] / pair[1])
        return Outcome(
            round(24 * run.pod_seconds / run.seconds, 1),
            round(wait, 2),
            target,
            round(fmean(run.waits) + fmean(each.seconds for each in tasks), 2),
            max((replicas for *_, replicas in run.timeline), default=pods),
        )

    def gain(self, after: Outcome) -> Gain:
        """A pool that misses its target gains by waiting less. Any other gains by keeping it for less."""
        before = self.before
        if self.misses_target:
            return Gain(round(1 - after.share_of_target / before.share_of_target, 2), "wait")
        is_kept = after.share_of_target <= max(1, before.share_of_target)
        saved = before.pod_hours_a_day - after.pod_hours_a_day
        return Gain(round(saved / (before.pod_hours_a_day or 1), 2) * is_kept, "pod-hours")
