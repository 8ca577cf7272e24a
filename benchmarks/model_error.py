"""The simulator against the demo's real workers, on the same arrivals and durations."""

import time
from concurrent.futures import ThreadPoolExecutor
from random import Random
from statistics import fmean

from aggregator.planner.inputs import Goal
from benchmarks.bench import fresh_stage, show
from headroom.autoscaler import Behaviour
from headroom.local.controller import Controller
from headroom.local.deployment import LocalDeployment
from headroom.local.processes import wait_until
from headroom.simulation.fleet import PodShape
from headroom.simulation.policies import TargetWait
from headroom.simulation.replay import Setup, percentile, replay
from headroom.simulation.workloads import Scenario

# The load triples for the middle two minutes.
ARRIVALS = Scenario(360, 4.5, lambda at: 1 if 120 <= at < 240 else 1 / 3).arrivals(Random(0), 4)
BEHAVIOUR = Behaviour(stabilization_seconds=60, min_replicas=1, max_replicas=10)
TARGET_WAIT = 3


def compare(name: str, pods: int, *, scaled: bool) -> None:
    with fresh_stage() as stage:
        aggregator, ledger = stage.aggregator().ready(), stage.ledger
        deployment = LocalDeployment(stage.processes, ledger, stage.url)
        deployment.scale_to(pods)
        wait_until(lambda: aggregator.queue("slots") == [4 * pods], "the first pods")
        controller = Controller(
            aggregator.keda, deployment, {"targetWaitSeconds": str(TARGET_WAIT)}, BEHAVIOUR
        )
        deployment.scale_to(pods)
        deployment.pod_seconds, began_at = 0, time.monotonic()
        pending = list(reversed(ARRIVALS))
        while pending or stage.count("started") < len(ARRIVALS):
            while pending and pending[-1].at <= time.monotonic() - began_at:
                ledger.send(pending.pop().seconds)
            controller.tick() if scaled else deployment.scale_to(pods)
            time.sleep(0.05)
        waits = ledger.waits()

    # A local worker consumes about two seconds after it is started.
    setup = Setup(PodShape(start_seconds=2), BEHAVIOUR, pods)
    model = replay(ARRIVALS, TargetWait(Goal(TARGET_WAIT)) if scaled else None, setup)
    for figure, real, modelled in [
        ("pod-seconds", deployment.pod_seconds, model.pod_seconds),
        ("mean wait", fmean(waits), fmean(model.waits)),
        ("p95 wait", percentile(waits, 0.95), percentile(model.waits, 0.95)),
    ]:
        show(f"{name}: {figure}", f"real {real:.2f}, model {modelled:.2f} ({modelled / real - 1:+.0%})")


if __name__ == "__main__":
    with ThreadPoolExecutor() as threads:
        runs = [
            threads.submit(compare, "5 fixed pods", 5, scaled=False),
            threads.submit(compare, "TargetWait", 2, scaled=True),
        ]
    for run in runs:
        run.result()
