"""The simulator against real workers, on the same arrivals and durations."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random
from statistics import fmean
from typing import NamedTuple

from aggregator.planner.inputs import Goal
from benchmarks.bench import fresh_stage, show
from headroom.autoscaler import Behaviour
from headroom.local.controller import Controller
from headroom.local.deployment import LocalDeployment
from headroom.local.processes import wait_until
from headroom.simulation.fleet import PodShape
from headroom.simulation.policies import TargetWait
from headroom.simulation.replay import Setup, percentile, replay
from headroom.simulation.workloads import Beat, Scenario, Stream

SECONDS = 300
BEHAVIOUR = Behaviour(stabilization_seconds=15, min_replicas=1, max_replicas=6, scale_up_pods=6)


class Case(NamedTuple):
    sources: list
    pods: int
    is_tapped: bool
    goal: Goal | None = None


CASES = {
    "steady, prefetch, 3 fixed pods": Case([Stream(2.7)], 3, False),
    "steady, tap, 3 fixed pods": Case([Stream(2.7)], 3, True),
    "steady, tap, TargetWait": Case([Stream(2.7)], 3, True, Goal(5)),
    "a burst each 48 s, tap, TargetWait": Case([Beat(48, 40, 2, 3)], 1, True, Goal(8, memory_seconds=160)),
}


def real_run(case, arrivals):
    """The pod-seconds, the waits, and a pod's start time."""
    with fresh_stage() as stage:
        aggregator, ledger = stage.aggregator().ready(), stage.ledger
        deployment = LocalDeployment(stage.processes, ledger, stage.url, is_tapped=case.is_tapped)
        deployment.scale_to(case.pods)
        wait_until(lambda: aggregator.queue("slots") == [4 * case.pods], "the first pods")
        goal = case.goal or Goal(1)
        trigger = {"targetWaitSeconds": str(goal.wait_seconds), "memorySeconds": str(goal.memory_seconds)}
        controller, ticked_at = Controller(aggregator.keda, deployment, trigger, BEHAVIOUR), 0
        deployment.scale_to(case.pods)
        deployment.pod_seconds, began_at = 0, time.monotonic()
        pending, starts, ordered_at = list(reversed(arrivals)), [], {}
        while pending or stage.count("started") < len(arrivals):
            while pending and pending[-1].at <= time.monotonic() - began_at:
                ledger.send(pending.pop().seconds)
            if (now := time.monotonic()) > ticked_at + 0.25:
                ticked_at = now
                controller.tick() if case.goal else deployment.scale_to(case.pods)
                for pod in deployment.pods[case.pods :]:
                    if ordered_at.setdefault(pod, now) and pod.is_ready():
                        starts.append(now - ordered_at[pod])
                        ordered_at[pod] = None
            time.sleep(0.01)
        return deployment.pod_seconds, ledger.waits(), fmean(starts or [2])


def compare(name):
    case = CASES[name]
    arrivals = Scenario(SECONDS, case.sources).arrivals(Random(0), 4)
    pod_seconds, waits, start_seconds = real_run(case, arrivals)
    shape = PodShape(4, start_seconds, 0 if case.is_tapped else 4, case.is_tapped)
    model = replay(arrivals, case.goal and TargetWait(case.goal), Setup(shape, BEHAVIOUR, case.pods))
    for figure, real, modelled in [
        ("pod-seconds", pod_seconds, model.pod_seconds),
        ("mean wait", fmean(waits), fmean(model.waits)),
        ("p95 wait", percentile(waits, 0.95), percentile(model.waits, 0.95)),
    ]:
        show(f"{name}: {figure}", f"real {real:.2f}, model {modelled:.2f} ({modelled / real - 1:+.0%})")


if __name__ == "__main__":
    with ThreadPoolExecutor(len(CASES)) as threads:
        list(threads.map(compare, [name for name in CASES if " ".join(sys.argv[1:]) in name]))
