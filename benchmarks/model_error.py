"""The simulator against real workers, on the same arrivals and durations."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random
from statistics import fmean
from typing import NamedTuple

from aggregator.model.grouping import grouped
from aggregator.planner.inputs import Goal
from aggregator.simulation.autoscaler import Behaviour
from aggregator.simulation.fleet import PodShape
from aggregator.simulation.policies import TargetWait
from aggregator.simulation.replay import Setup, percentile, replay
from benchmarks.bench import fresh_stage, show
from headroom.local.controller import Controller
from headroom.local.deployment import LocalDeployment
from headroom.local.processes import wait_until
from headroom.simulation.workloads import Beat, Scenario, Stream

SECONDS = 300
BEHAVIOUR = Behaviour(stabilization_seconds=15, min_replicas=1, max_replicas=6, scale_up_pods=6)
TWO_QUEUES = [Stream(2, task_seconds=1, queue="mail"), Stream(1, task_seconds=9, queue="reports")]
TWO_TARGETS = {"mail": 5, "reports": 60}


class Case(NamedTuple):
    sources: list
    pods: int
    is_tapped: bool
    goal: Goal | None = None
    targets: dict | None = None


CASES = {
    "steady, prefetch, 3 fixed pods": Case([Stream(2.7)], 3, False),
    "steady, tap, 3 fixed pods": Case([Stream(2.7)], 3, True),
    "steady, tap, TargetWait": Case([Stream(2.7)], 3, True, Goal(5)),
    "a burst each 48 s, tap, TargetWait": Case([Beat(48, 40, 2, 3)], 1, True, Goal(8, memory_seconds=160)),
    "two queues, tap, 3 fixed pods": Case(TWO_QUEUES, 3, True, None, TWO_TARGETS),
    "two queues, tap, TargetWait": Case(TWO_QUEUES, 3, True, Goal(5), TWO_TARGETS),
}


def real_run(case, arrivals):
    """The pod-seconds, the waits, and a pod's start time."""
    queues, sent = list(case.targets or ["celery"]), {}
    with fresh_stage() as stage:
        aggregator, ledger = stage.aggregator().ready(), stage.ledger
        deployment = LocalDeployment(
            stage.processes,
            ledger,
            stage.url,
            is_tapped=case.is_tapped,
            flags=[f"--queues={','.join(queues)}"],
        )
        deployment.scale_to(case.pods)
        wait_until(lambda: aggregator.queue("slots", name=queues[0]) == [4 * case.pods], "the first pods")
        goal = case.goal or Goal(1)
        trigger = {"targetWaitSeconds": str(goal.wait_seconds), "memorySeconds": str(goal.memory_seconds)}
        trigger |= {
            "queue": ",".join(queues),
            "queueTargets": ",".join(f"{name}={each}" for name, each in (case.targets or {}).items()),
        }
        controller, ticked_at = Controller(aggregator.keda, deployment, trigger, BEHAVIOUR), 0
        deployment.scale_to(case.pods)
        deployment.pod_seconds, began_at = 0, time.monotonic()
        pending, starts, ordered_at = list(reversed(arrivals)), [], {}
        while pending or stage.count("started") < len(arrivals):
            while pending and pending[-1].at <= time.monotonic() - began_at:
                task = pending.pop()
                sent[ledger.send(task.seconds, queue=task.queue)[0]] = task.queue
            if (now := time.monotonic()) > ticked_at + 0.25:
                ticked_at = now
                controller.tick() if case.goal else deployment.scale_to(case.pods)
                for pod in deployment.pods[case.pods :]:
                    if ordered_at.setdefault(pod, now) and pod.is_ready():
                        starts.append(now - ordered_at[pod])
                        ordered_at[pod] = None
            time.sleep(0.01)
        waits = grouped(
            (sent[each.task_id], each.at - ledger.sent[each.task_id]) for each in ledger.entries("started")
        )
        return deployment.pod_seconds, waits, fmean(starts or [2])


def compare(name):
    case = CASES[name]
    arrivals = Scenario(SECONDS, case.sources).arrivals(Random(0), 4)
    pod_seconds, waits, start_seconds = real_run(case, arrivals)
    shape = PodShape(4, start_seconds, 0 if case.is_tapped else 4, case.is_tapped)
    model = replay(
        arrivals, case.goal and TargetWait(case.goal, case.targets), Setup(shape, BEHAVIOUR, case.pods)
    )
    figures = [("pod-seconds", pod_seconds, model.pod_seconds)]
    for queue, real in sorted(waits.items()):
        on, modelled = f" on {queue}" * bool(case.targets), model.waits_by_queue[queue]
        figures.append((f"mean wait{on}", fmean(real), fmean(modelled)))
        figures.append((f"p95 wait{on}", percentile(real, 0.95), percentile(modelled, 0.95)))
    for figure, real, modelled in figures:
        show(f"{name}: {figure}", f"real {real:.2f}, model {modelled:.2f} ({modelled / real - 1:+.0%})")


if __name__ == "__main__":
    with ThreadPoolExecutor(len(CASES)) as threads:
        list(threads.map(compare, [name for name in CASES if " ".join(sys.argv[1:]) in name]))
