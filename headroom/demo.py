"""The demo: a burst arrives at zero pods, and the pool scales out and back to zero."""

import math
import time
from random import Random
from typing import Any, NoReturn

from aggregator.simulation.autoscaler import Behaviour
from headroom.local.aggregator import LocalAggregator
from headroom.local.controller import Controller
from headroom.local.deployment import SLOTS, LocalDeployment
from headroom.local.ledger import Balance, Ledger

# Kubernetes takes minutes over this. Here every delay is cut to seconds, the planner's memory too.
TRIGGER = {"mode": "TargetWait", "targetWaitSeconds": "5", "memorySeconds": "10"}
BEHAVIOUR = Behaviour(sync_seconds=2, stabilization_seconds=3, cooldown_seconds=1, max_replicas=5)
BURST_TASKS = 60
_PATIENCE_SECONDS = 60
_TICK_SECONDS = 1.0
_WAVE_SECONDS, _WAVE_RATE = 180, 4
_ROW = "{:>5}  {:>6} {:>8} {:>7} {:>5}  {:>4} {:>5} {:>8} {:>8}  {}"


def run(aggregator: LocalAggregator, deployment: LocalDeployment, ledger: Ledger) -> Balance:
    """Send a burst, and print what happens until the pool is back at zero. Returns the ledger's balance."""
    began_at = time.monotonic()
    _say("Redis and the aggregator are starting. There are no workers yet.")
    aggregator.wait_until_ready()
    controller = Controller(aggregator.keda, deployment, TRIGGER, BEHAVIOUR)
    controller.tick()
    random = Random(0)
    for _ in range(BURST_TASKS):
        ledger.send(random.uniform(1, 5))
    _say(
        f"Sent {BURST_TASKS} tasks of 1 to 5 s. A stand-in for KEDA and the HPA calls the gRPC service,\n"
        f"in mode TargetWait. Each pod is a real {ledger.kind.title()} worker with {SLOTS} slots,\n"
        "and a real sidecar.\n"
    )
    _say(
        _ROW.format(
            "time", "queued", "reserved", "running", "load", "plan", "ready", "starting", "draining", "why"
        ).rstrip()
    )
    shown: tuple[object, ...] = ()
    explained, has_scaled_out = None, False
    progress, progress_at = ledger.balance(), time.monotonic()
    while (now := time.monotonic()) < progress_at + _PATIENCE_SECONDS:
        controller.tick()
        status = aggregator.api("queues")
        if (plan := _plan(status)) and (row := _row(status, plan, deployment)) != shown:
            reason = "" if plan["replicas"] == explained else plan["reason"]
            _say(_ROW.format(f"{now - began_at:.0f} s", *row, reason).rstrip())
            shown, explained = row, plan["replicas"]
        if (balance := ledger.balance()) != progress:
            progress, progress_at = balance, now
        has_scaled_out |= bool(deployment.pods)
        if has_scaled_out and not (deployment.pods or deployment.terminating or balance.lost):
            _say("\nBack at zero pods. Each left through the sidecar's drain.")
            break
        time.sleep(_TICK_SECONDS)
    else:
        _say(f"\nNo task has finished for {_PATIENCE_SECONDS} s, and pods remain: is this machine very busy?")
    balance = ledger.balance()
    _say(f"Ledger: {balance}")
    return balance


def send_waves(aggregator: LocalAggregator, deployment: LocalDeployment, ledger: Ledger) -> NoReturn:
    """Send waves of tasks and scale to them, for ever."""
    _say("\nNow tasks come in waves, for the dashboard to show, until Ctrl-C.")
    controller = Controller(aggregator.keda, deployment, TRIGGER, BEHAVIOUR)
    random, began_at = Random(1), time.monotonic()
    while True:
        height = math.sin(math.pi * (time.monotonic() - began_at) / _WAVE_SECONDS) ** 2
        for _ in range(int(_WAVE_RATE * height * _TICK_SECONDS + random.random())):
            ledger.send(random.uniform(1, 5))
        controller.tick()
        time.sleep(_TICK_SECONDS)


def _plan(status: dict[str, Any]) -> dict[str, Any] | None:
    return next((trigger["plan"] for trigger in status.get("triggers", ())), None)


def _row(status: dict[str, Any], plan: dict[str, Any], deployment: LocalDeployment) -> tuple[object, ...]:
    queue, ready = status["queues"][0], sum(pod.is_ready() for pod in deployment.pods)
    tasks = (
        "?" if queue[name] is None else round(queue[name])
        for name in ("queued", "reserved", "running", "load")
    )
    return *tasks, plan["replicas"], ready, len(deployment.pods) - ready, deployment.terminating


def _say(text: str) -> None:
    print(text, flush=True)
