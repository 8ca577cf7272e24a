"""Advice against what it promises, on real pools that are set wrongly on purpose.

Each pool runs its load, takes the advice of one kind as it is given, and runs the same load again.
`python -m benchmarks.advice split memory` runs only some.
"""

import json
import math
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from random import Random
from statistics import fmean
from typing import NamedTuple

import psutil

from aggregator.simulation.autoscaler import SCALE_DOWN_SECONDS, Behaviour
from aggregator.simulation.replay import percentile
from benchmarks.bench import fresh_stage, judge, show
from headroom.local.controller import Controller
from headroom.local.deployment import LocalDeployment
from headroom.local.keda import KedaClient
from headroom.local.processes import wait_until
from tests.support.stage import ROOT, celery

SECONDS, SETTLING_SECONDS, TICK_SECONDS = 300, 60, 0.1


class Stream(NamedTuple):
    """Tasks of one name: at random, or all of a period's at once."""

    name: str
    argument: float
    rate: float
    period: float = 0

    def times(self):
        if self.period:
            return [
                at for at in range(0, SECONDS, self.period) for _ in range(round(self.rate * self.period))
            ]
        random = Random(0)
        return [random.uniform(0, SECONDS) for _ in range(round(self.rate * SECONDS))]


class Case(NamedTuple):
    kind: str
    streams: list[Stream]
    slots: int
    target: float
    least: int = 1
    most: int = 100
    one_core: bool = False


CASES = {
    "split": Case("split", [Stream("work", 0.1, 4), Stream("slow", 10, 0.4, 40)], 4, 2, most=2),
    "more slots": Case("concurrency", [Stream("work", 3, 3)], 2, 10),
    "memory": Case("memory", [Stream("leak", 1, 2)], 2, 60, most=1),
    "target": Case("target", [Stream("work", 1, 2)], 4, 60, least=4),
    "fewer slots": Case("concurrency", [Stream("burn", 0.5, 0.8, 20)], 16, 60, most=1, one_core=True),
}


class Figures(NamedTuple):
    pods: float
    p95: float
    finish_seconds: float
    memory_bytes: float


class Pool:
    """Real tapped pods, scaled as KEDA and the HPA would."""

    def __init__(self, stage, aggregator, case, name, queue):
        self.case, self._name, self._queue = case, name, queue
        self._keda = stage.enter_context(closing(KedaClient(aggregator.grpc_port, name=name)))
        env = {"APP_TASK_NAMES": "slow", "PYTHONPATH": str(ROOT)}
        self.deployment = LocalDeployment(
            stage.processes, stage.ledger, stage.url, is_tapped=True, flags=["-Q", queue], pool=name, env=env
        )

    def roll_out(self, **changes):
        self.case = case = self.case._replace(**changes)
        self.deployment.scale_to(0)
        wait_until(lambda: not self.deployment.terminating, "the old pods to go")
        self.deployment.slots = case.slots
        self.deployment.scale_to(case.least)
        wait_until(lambda: all(each.is_ready() for each in self.deployment.pods), "the pods", 120)
        trigger = {"pool": self._name, "queue": self._queue, "targetWaitSeconds": str(case.target)}
        behaviour = Behaviour(
            stabilization_seconds=SCALE_DOWN_SECONDS,
            min_replicas=case.least,
            max_replicas=case.most,
            scale_up_pods=case.most,
        )
        self.controller = Controller(self._keda, self.deployment, trigger, behaviour)
        return self

    def memory_bytes(self):
        workers = [psutil.Process(pod.worker.pid) for pod in self.deployment.pods[:1]]
        try:
            return sum(
                each.memory_full_info().pss for worker in workers for each in (worker, *worker.children())
            )
        except psutil.Error:
            return 0


def play(stage, case, pools, routes):
    """The figures leave out the time in which the pools settle, and the tasks of names that a split moves."""
    tasks = sorted((at, each) for each in case.streams for at in each.times())
    began_at, counted, pods, sizes, ticked_at = time.monotonic(), set(), [], [], 0
    while (now := time.monotonic() - began_at) < SECONDS:
        while tasks and tasks[0][0] <= now:
            each = tasks.pop(0)[1]
            sent = stage.send(each.argument, task=each.name, queue=routes.get(each.name, "celery"))
            counted.update(sent if now > SETTLING_SECONDS and each.name != "slow" else ())
        if math.floor(now) > ticked_at:
            ticked_at = math.floor(now)
            for pool in pools:
                pool.controller.tick()
            if now > SETTLING_SECONDS:
                pods.append(sum(len(each.deployment.pods) + each.deployment.terminating for each in pools))
                sizes.append(pools[0].memory_bytes() if case.kind == "memory" else 0)
        time.sleep(TICK_SECONDS)
    wait_until(lambda: not stage.ledger.balance().lost, "the last tasks", 120)
    waits, finishes = (
        [
            each.at - stage.ledger.sent[each.task_id]
            for each in stage.ledger.entries(event)
            if each.task_id in counted
        ]
        for event in ("started", "finished")
    )
    return Figures(fmean(pods), percentile(waits, 0.95), fmean(finishes), max(sizes))


def advice_of(aggregator, kind):
    found = wait_until(
        lambda: (answer := aggregator.api("advice")).get("complete") and answer, "the advice", 300
    )
    return [each for each in found["advice"] if each["kind"] == kind], found["pools"]


def take(item, stage, aggregator, pool):
    """Make the change that an item gives. Returns the pools, and the tasks' routes."""
    new = item["settings"]
    if item["kind"] == "split":
        [(queue, target)] = new["queue_targets"].items()
        other = Pool(stage, aggregator, pool.case._replace(target=target), "slow", queue)
        bounds = zip((pool, other), new["min_replicas"], new["max_replicas"], strict=True)
        return [each.roll_out(least=least, most=most) for each, least, most in bounds], new["routes"]
    if limit := new.get("worker_max_memory_per_child"):
        pool.deployment.env |= stage.ledger.worker_env(worker_max_memory_per_child=limit)
    names = {
        "concurrency": "slots",
        "min_replicas": "least",
        "max_replicas": "most",
        "target_wait_seconds": "target",
    }
    return [pool.roll_out(**{names[key]: value for key, value in new.items() if key in names})], {}


def prove(name):
    case = CASES[name]
    with fresh_stage() as stage:
        pin = ["taskset", "-c", "0"] * case.one_core
        stage.ledger.worker_command = lambda node, slots: [
            *pin,
            *celery(f"-c {slots} --without-gossip --without-mingle", node),
        ]
        aggregator = stage.aggregator().ready()
        pool = Pool(stage, aggregator, case, "worker", "celery").roll_out()
        before = play(stage, case, [pool], {})
        if not (items := advice_of(aggregator, case.kind)[0]):
            return show(name, f"MISSED: no such advice: {json.dumps(aggregator.api('advice'))}")
        [item] = items
        after = play(stage, case, *take(item, stage, aggregator, pool))
        left, pools = advice_of(aggregator, case.kind)
    if case.kind == "memory":
        promised, real = (each / 2**20 for each in (item["settings"]["pod_memory_bytes"], after.memory_bytes))
    else:
        figure = {"pod-hours": "pods", "wait": "p95", "time to finish": "finish_seconds"}[item["gain_in"]]
        promised, real = item["gain"], 1 - getattr(after, figure) / getattr(before, figure)
    show(name, f"{item['summary']}: {item['effect']}")
    show(
        "  before; after",
        "; ".join(
            ", ".join(f"{key} {value:.3g}" for key, value in each._asdict().items())
            for each in (before, after)
        ),
    )
    judge(
        f"  {item['gain_in']}: promised {promised:.3g}, and got {real:.3g}",
        100 * abs(real / promised - 1),
        "% apart",
        under=25,
    )
    is_judged = not any(each["withheld"] for each in pools if each["pool"] == "worker")
    return show("  the advice is then", f"MISSED: {left or pools}" if left or not is_judged else "gone")


if __name__ == "__main__":
    with ThreadPoolExecutor(len(CASES)) as threads:
        list(threads.map(prove, sys.argv[1:] or CASES))
