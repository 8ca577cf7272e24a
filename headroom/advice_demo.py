"""The demo of advice: slow tasks hold every slot, and Headroom says which to move, and the gain."""

import time

from aggregator.advice.evidence import LEAST_SECONDS
from aggregator.simulation.autoscaler import Behaviour
from headroom.advice_text import render_advice
from headroom.local.aggregator import LocalAggregator
from headroom.local.controller import Controller
from headroom.local.deployment import LocalDeployment
from headroom.local.ledger import Balance, Ledger
from headroom.local.processes import wait_until
from headroom.terminal import terminal

QUICK, SLOW = "mail.send", "reports.build"
PODS, TARGET_SECONDS, PERIOD_SECONDS, REPORTS, REPORT_SECONDS = 2, 2, 34, 16, 10
_TICK_SECONDS, _MAIL_SECONDS = 0.25, 0.1
_ROW = "{:>5}  {:>14}  {:>12}"


def run(aggregator: LocalAggregator, deployment: LocalDeployment, ledger: Ledger) -> Balance:
    """Send quick and slow tasks to one pool, and print its advice. Returns the ledger's balance."""
    print(
        f"One pool of at most {PODS} real pods has a target of {TARGET_SECONDS} s.\n"
        f"It gets four {QUICK} a second, and {REPORTS} {SLOW} of {REPORT_SECONDS} s "
        f"every {PERIOD_SECONDS} s.\nAdvice needs two minutes of history.\n",
        flush=True,
    )
    aggregator.wait_until_ready()
    deployment.env["APP_TASK_NAMES"] = f"{QUICK} {SLOW}"
    deployment.scale_to(PODS)
    wait_until(lambda: all(each.is_ready() for each in deployment.pods), "the pods to be ready")
    trigger = {"targetWaitSeconds": str(TARGET_SECONDS)}
    bounds = Behaviour(min_replicas=PODS, max_replicas=PODS)
    controller = Controller(aggregator.keda, deployment, trigger, bounds)
    began_at = time.monotonic()
    print(_ROW.format("round", "tasks started", "longest wait"), flush=True)
    for number in range(1, LEAST_SECONDS // PERIOD_SECONDS + 2):
        started = len(ledger.waits())
        ledger.send(REPORT_SECONDS, REPORTS, SLOW)
        while time.monotonic() < began_at + number * PERIOD_SECONDS:
            ledger.send(_MAIL_SECONDS, task=QUICK)
            controller.tick()
            time.sleep(_TICK_SECONDS)
        waits = ledger.waits()[started:]
        print(_ROW.format(number, len(waits), f"{max(waits, default=0):.1f} s"), flush=True)
    print("\n$ headroom advise", flush=True)
    advice = wait_until(
        lambda: (found := aggregator.api("advice")).get("complete") and found, "the advice", 120
    )
    terminal().print(render_advice(advice), soft_wrap=True)
    wait_until(lambda: not ledger.balance().lost, "the last tasks")
    print(f"\nLedger: {(balance := ledger.balance())}", flush=True)
    return balance
