"""The demo of a recurring burst: the first three find no pods, and the fourth finds them ready."""

import time
from random import Random

from aggregator.simulation.autoscaler import Behaviour
from headroom.local.aggregator import LocalAggregator
from headroom.local.controller import Controller
from headroom.local.deployment import LocalDeployment
from headroom.local.ledger import Balance, Ledger

PERIOD_SECONDS, BURSTS, BURST_TASKS, TARGET_SECONDS = 45, 4, 20, 3
# A memory of 160 s lets a period be as short as 40 s. With no burstSlots, only a forecast holds pods.
TRIGGER = {"targetWaitSeconds": str(TARGET_SECONDS), "memorySeconds": "160", "burstSlots": "0"}
BEHAVIOUR = Behaviour(
    sync_seconds=2, stabilization_seconds=3, min_replicas=1, max_replicas=4, scale_up_pods=4
)
_FIRST_SECONDS = 15
"""The quiet before the first burst, in which the planner sees what is usual."""
_TICK_SECONDS = 0.25
_ROW = "{:>5}  {:>10}  {:>12}  {}"


def run(aggregator: LocalAggregator, deployment: LocalDeployment, ledger: Ledger) -> Balance:
    """Send the bursts, and print how each was met. Returns the ledger's balance."""
    print(
        f"A job sends {BURST_TASKS} tasks of 2 to 4 s every {PERIOD_SECONDS} s, to real workers.\n"
        f"The target is a wait of {TARGET_SECONDS} s. This takes about three minutes.\n",
        flush=True,
    )
    aggregator.wait_until_ready()
    deployment.scale_to(1)
    controller = Controller(aggregator.keda, deployment, TRIGGER, BEHAVIOUR)
    random = Random(0)

    def scale_until(at: float) -> None:
        while time.monotonic() < at:
            controller.tick()
            time.sleep(_TICK_SECONDS)

    first_at = time.monotonic() + _FIRST_SECONDS
    print(_ROW.format("burst", "ready pods", "longest wait", "the planner then expects"), flush=True)
    for number in range(BURSTS):
        scale_until(first_at + number * PERIOD_SECONDS)
        ready = sum(pod.is_ready() for pod in deployment.pods)
        for _ in range(BURST_TASKS):
            ledger.send(random.uniform(2, 4))
        scale_until(first_at + (number + 2 / 3) * PERIOD_SECONDS)
        wait = max(ledger.waits()[number * BURST_TASKS :], default=0)
        plans = (each["plan"] or {} for each in aggregator.api("queues").get("triggers", ()))
        expects = next(plans, {}).get("expects") or "nothing"
        print(_ROW.format(number + 1, ready, f"{wait:.1f} s", expects), flush=True)
    print(f"\nLedger: {(balance := ledger.balance())}", flush=True)
    return balance
