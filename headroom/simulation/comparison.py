"""Ours beside the alternatives, each of which is also given the benefit of hindsight."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from aggregator.planner.inputs import Goal
from headroom.simulation.fleet import Arrival
from headroom.simulation.policies import ListLength, LoadFormula, Policy, TargetWait
from headroom.simulation.replay import Run, Setup, percentile, replay

OURS = "headroom"
POLICIES = (OURS, "keda-list-length", "load-formula", "load-formula-best", "fixed-fleet-best")
DOCUMENTED_LIST_LENGTH = 5
DOCUMENTED_LOAD = 70
_LOADS = (150, 120, 100, 95, 90, 85, 80, 75, 70, 65, 60, 50, 40, 30, 20)


@dataclass(frozen=True, slots=True)
class Result:
    """One policy's figures, as means over the seeds."""

    policy: str
    setting: str
    pod_hours: float
    p95_wait_seconds: float
    tasks_per_second: float


class Comparison:
    """Replays the same arrivals under each policy."""

    def __init__(
        self,
        seeds: Sequence[Sequence[Arrival]],
        *,
        ours: Setup,
        rivals: Setup,
        target_wait: float,
        clock_offset: float,
        on_replay: Callable[[], None],
    ) -> None:
        self._seeds = seeds
        self._ours, self._rivals = ours, rivals
        self._clock_offset = clock_offset
        self.first_run: Run | None = None
        """The first seed's replay of our own policy, once that has been made."""
        self.shortfall: str | None = None
        """What the planner last said in that run about a target that it could not meet."""
        self._target_wait = target_wait
        self._on_replay = on_replay
        self._sizes = range(1, rivals.behaviour.max_replicas + 1)

    def most_replays(self, policies: Sequence[str]) -> int:
        """How many replays these policies may take, for a progress bar."""
        searches = {"load-formula-best": len(_LOADS), "fixed-fleet-best": len(self._sizes)}
        return len(self._seeds) * sum(searches.get(each, 1).bit_length() for each in policies)

    def result(self, policy: str) -> Result:
        """The result of one of POLICIES."""
        match policy:
            case "keda-list-length":
                runs = self._replays(lambda: ListLength(DOCUMENTED_LIST_LENGTH), self._rivals)
                return _summary(policy, f"listLength {DOCUMENTED_LIST_LENGTH}", runs)
            case "load-formula":
                return self._load(DOCUMENTED_LOAD)
            case "load-formula-best":
                return self._best(self._load, _LOADS)
            case "fixed-fleet-best":
                return self._best(self._fixed, self._sizes)
        goal = Goal(self._target_wait)
        policies = [TargetWait(goal, clock_offset=self._clock_offset) for _ in self._seeds]
        runs = self._replays(iter(policies).__next__, self._ours)
        self.first_run, self.shortfall = runs[0], policies[0].shortfall
        return _summary(OURS, f"targetWaitSeconds {goal.wait_seconds:g}", runs)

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

    def _best(self, measure: Callable[[int], Result], settings: Sequence[int]) -> Result:
        """The cheapest to meet the target, or else about the quickest. Settings go from lean to generous."""
        tried: list[Result] = []

        def meets(setting: int) -> bool:
            tried.append(measure(setting))
            return tried[-1].p95_wait_seconds <= self._target_wait

        bisect_left(settings, True, key=meets)
        good_enough = max(self._target_wait, 1.05 * min(each.p95_wait_seconds for each in tried))
        meeting = [each for each in tried if each.p95_wait_seconds <= self._target_wait]
        near = meeting or [each for each in tried if each.p95_wait_seconds <= good_enough]
        best = min(near, key=lambda each: each.pod_hours)
        return replace(best, policy=f"{best.policy}-best")


def _summary(policy: str, setting: str, runs: Sequence[Run]) -> Result:
    figures = (
        (run.pod_seconds / 3600, percentile(run.waits, 0.95), run.finished / max(run.seconds, 1))
        for run in runs
    )
    return Result(policy, setting, *(round(fmean(column), 3) for column in zip(*figures, strict=True)))
