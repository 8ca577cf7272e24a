"""Ours beside the alternatives, each of which is also given the benefit of hindsight."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from aggregator.model.grouping import grouped
from aggregator.planner.inputs import Goal
from aggregator.simulation.late_counts import LateTargetWait
from aggregator.simulation.policies import ListLength, LoadFormula, Policy, TargetWait
from aggregator.simulation.queues import Arrival
from aggregator.simulation.replay import Run, Setup, percentile, replay, side_by_side

OURS = "headroom"
POLICIES = (OURS, "keda-list-length", "load-formula", "load-formula-best", "fixed-fleet-best")
SEPARATE = "separate-pools"
"""Our policy, with a pool for each queue. It is no rival on one pool, and is run only if asked for."""
DOCUMENTED_LIST_LENGTH = 5
DOCUMENTED_LOAD = 70
_MORE_GENEROUS = 70, 65, 60, 50, 40, 30, 20
_LEANER = 75, 80, 85, 90, 95, 100, 120, 150, 250, 400, 700, 1500, 3000
"""The settings of the load formula that are tried. A lax target lets many tasks queue for each slot."""
_FAR_LATER, _FAR_DEARER = 4, 1.5
"""No further setting is tried beyond one that is so many times worse than the best."""
_AS_QUICK = 1.05
"""Where no setting meets the target, one within this factor of the quickest is as good."""


@dataclass(frozen=True, slots=True)
class Result:
    """One policy's figures, as means over the seeds."""

    policy: str
    setting: str
    pod_hours: float
    p95_wait_seconds: float
    tasks_per_second: float
    queues: Mapping[str, float]
    """Each queue's p95 wait."""

    def share_of(self, targets: Mapping[str, float]) -> float:
        """The largest of the queues' p95 waits, each as a share of its target. Above 1, one is missed."""
        return max(wait / targets[name] for name, wait in self.queues.items())


class Comparison:
    """Replays the same arrivals under each policy."""

    def __init__(
        self,
        seeds: Sequence[Sequence[Arrival]],
        *,
        ours: Setup,
        rivals: Setup,
        targets: Mapping[str, float],
        clock_offset: float,
        on_replay: Callable[[], None],
        late_seconds: int | None = None,
    ) -> None:
        self._seeds, self._late_seconds = seeds, late_seconds
        self._ours, self._rivals = ours, rivals
        self._clock_offset = clock_offset
        self.first_run: Run | None = None
        """The first seed's replay of our own policy, once that has been made."""
        self.shortfall: str | None = None
        """What the planner last said in that run about a target that it could not meet."""
        self._targets = targets
        self._on_replay = on_replay
        self._sizes = range(1, rivals.behaviour.max_replicas + 1)

    def most_replays(self, policies: Sequence[str]) -> int:
        """About how many replays these policies take, for a progress bar."""
        counts = {
            "load-formula-best": len(_LEANER),
            "fixed-fleet-best": len(self._sizes).bit_length(),
            SEPARATE: len(self._targets),
        }
        return len(self._seeds) * sum(counts.get(each, 1) for each in policies)

    def result(self, policy: str) -> Result:
        """The result of one of POLICIES."""
        match policy:
            case "keda-list-length":
                runs = self._replays(lambda: ListLength(DOCUMENTED_LIST_LENGTH), self._rivals)
                return _summary(policy, f"listLength {DOCUMENTED_LIST_LENGTH}", runs)
            case "load-formula":
                return self._load(DOCUMENTED_LOAD)
            case "load-formula-best":
                return self._best(self._load_formulas())
            case "fixed-fleet-best":
                return self._best(self._fixed_fleets())
            case "separate-pools":
                return self._separate()
        goal = Goal(min(self._targets.values()))
        policies = [self._planner(goal) for _ in self._seeds]
        runs = self._replays(iter(policies).__next__, self._ours)
        self.first_run, self.shortfall = runs[0], policies[0].shortfall
        is_one = len(set(self._targets.values())) == 1
        return _summary(OURS, f"targetWaitSeconds {goal.wait_seconds:g}" if is_one else "queueTargets", runs)

    def _planner(self, goal: Goal) -> TargetWait:
        if self._late_seconds is None:
            return TargetWait(goal, self._targets, clock_offset=self._clock_offset)
        return LateTargetWait(
            goal, self._targets, clock_offset=self._clock_offset, late_seconds=self._late_seconds
        )

    def _separate(self) -> Result:
        """Each queue on a pool of its own, which starts with the queue's share of the pods."""
        runs, work = [], sum(task.seconds for task in self._seeds[0]) or 1
        for arrivals in self._seeds:
            pools = []
            for queue, own in grouped((task.queue, task) for task in arrivals).items():
                pods = math.ceil(self._ours.initial_pods * sum(task.seconds for task in own) / work)
                policy = self._planner(Goal(self._targets[queue]))
                warm_up = self._ours.warm_up_seconds
                warm_up = warm_up and arrivals[0].at + warm_up - own[0].at
                setup = replace(
                    self._ours, initial_pods=pods, warm_up_seconds=warm_up, seconds=arrivals[-1].at
                )
                pools.append(replay(own, policy, setup))
                self._on_replay()
            runs.append(side_by_side(pools))
        return _summary(SEPARATE, f"{len(self._targets)} pools", runs)

    def _load(self, target: int) -> Result:
        return _summary(
            "load-formula", f"at {target}", self._replays(lambda: LoadFormula(target), self._rivals)
        )

    def _fixed(self, pods: int) -> Result:
        runs = self._replays(lambda: None, replace(self._rivals, initial_pods=pods))
        return _summary("fixed-fleet", f"{pods} pods", runs)

    def _replays(self, policy: Callable[[], Policy | None], setup: Setup) -> list[Run]:
        runs = []
        for arrivals in self._seeds:
            runs.append(replay(arrivals, policy(), setup))
            self._on_replay()
        return runs

    def _load_formulas(self) -> list[Result]:
        """The settings that are tried, one by one, since neither cost nor waits are quite in their order."""
        tried: list[Result] = []
        for settings in (_MORE_GENEROUS, _LEANER):
            for last in map(self._load, settings):
                tried.append(last)
                share = (best := self._best(tried)).share_of(self._targets)
                is_dear = share <= 1 and last.pod_hours > _FAR_DEARER * best.pod_hours
                is_late = last.share_of(self._targets) > _FAR_LATER * max(1, share)
                if is_late if settings is _LEANER else is_dear:
                    break
        return tried

    def _fixed_fleets(self) -> list[Result]:
        """The fleets that are tried in search of the smallest to meet the target, or else to come near."""
        tried: dict[int, Result] = {}

        def share_with(pods: int) -> float:
            tried[pods] = tried.get(pods) or self._fixed(pods)
            return tried[pods].share_of(self._targets)

        bisect_left(self._sizes, True, key=lambda pods: share_with(pods) <= 1)
        if (quickest := min(map(share_with, tried))) > 1:
            bisect_left(self._sizes, True, key=lambda pods: share_with(pods) <= _AS_QUICK * quickest)
        return [tried[pods] for pods in sorted(tried)]

    def _best(self, tried: Sequence[Result]) -> Result:
        """The cheapest to meet the target, or else about the quickest."""
        least = min(each.share_of(self._targets) for each in tried)
        allowed = 1 if least <= 1 else _AS_QUICK * least
        near = (each for each in tried if each.share_of(self._targets) <= allowed)
        best = min(near, key=lambda each: each.pod_hours)
        return replace(best, policy=f"{best.policy}-best")


def _summary(policy: str, setting: str, runs: Sequence[Run]) -> Result:
    figures = (
        (run.pod_seconds / 3600, percentile(run.waits, 0.95), run.finished / max(run.seconds, 1))
        for run in runs
    )
    hours, wait, rate = (round(fmean(column), 3) for column in zip(*figures, strict=True))
    waits = grouped(
        (name, percentile(each, 0.95)) for run in runs for name, each in run.waits_by_queue.items()
    )
    return Result(
        policy, setting, hours, wait, rate, {name: round(fmean(waits[name]), 3) for name in sorted(waits)}
    )
