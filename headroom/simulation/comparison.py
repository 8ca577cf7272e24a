"""Ours beside the alternatives, each of which is also given the benefit of hindsight."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean

from aggregator.planner.inputs import Goal
from headroom.simulation.fleet import Arrival
from headroom.simulation.policies import ListLength, LoadFormula, Policy, TargetWait
from headroom.simulation.replay import Setup, percentile, replay

OURS = "headroom"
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
        setup: Setup,
        *,
        target_wait: float,
        on_replay: Callable[[], None],
    ) -> None:
        self._seeds = seeds
        self._setup = setup
        self._target_wait = target_wait
        self._on_replay = on_replay
        self._sizes = range(1, setup.behaviour.max_replicas + 1)

    @property
    def most_replays(self) -> int:
        """How many replays it may take, for a progress bar."""
        return len(self._seeds) * (3 + len(_LOADS).bit_length() + len(self._sizes).bit_length())

    def results(self) -> list[Result]:
        """One result for each policy, ours first."""

        @cache
        def load(target: int) -> Result:
            return self._measure("load-formula", f"at {target}", lambda: LoadFormula(target))

        def fixed(pods: int) -> Result:
            return self._measure("fixed-fleet", f"{pods} pods", lambda: None, initial_pods=pods)

        goal, length = Goal(self._target_wait), DOCUMENTED_LIST_LENGTH
        return [
            self._measure(OURS, f"targetWaitSeconds {goal.wait_seconds:g}", lambda: TargetWait(goal)),
            self._measure("keda-list-length", f"listLength {length}", lambda: ListLength(length)),
            load(DOCUMENTED_LOAD),
            self._best(load, _LOADS),
            self._best(fixed, self._sizes),
        ]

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

    def _measure(
        self, name: str, setting: str, policy: Callable[[], Policy | None], **changes: int
    ) -> Result:
        figures = []
        for arrivals in self._seeds:
            run = replay(arrivals, policy(), replace(self._setup, **changes))  # type: ignore[arg-type]
            figures.append(
                (run.pod_seconds / 3600, percentile(run.waits, 0.95), run.finished / max(run.seconds, 1))
            )
            self._on_replay()
        return Result(name, setting, *(round(fmean(column), 3) for column in zip(*figures, strict=True)))
