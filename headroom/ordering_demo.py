"""The ordering demo: the same tasks go to two queues, one left alone and one ordered."""

import time
from random import Random
from statistics import fmean

from headroom.local.aggregator import LocalAggregator
from headroom.local.lane import Lane
from headroom.local.ledger import Balance, Ledger
from headroom.local.processes import Processes
from headroom.simulation.jobs import MEDIAN_SECONDS, by_name, draw, sped_up

FLAGS = ("--order=active=active",)
LESSONS, BURST = 40, 100
_SPEED = 8
_LEARNING_SECONDS = 2.0
_TICK_SECONDS = 2.0
_MOST_SECONDS = 60
_ROW = "{:>5}  {:<32}  {}"


def run(aggregator: LocalAggregator, processes: Processes, ledger: Ledger) -> Balance:
    """Send both queues one burst, and print how each gets through it. Returns the ledger's balance."""
    print("Two queues, named fifo and active, each get a real Celery worker with one slot.", flush=True)
    lanes = [Lane(queue, processes, ledger) for queue in ("fifo", "active")]
    for lane in lanes:
        lane.start_worker(MEDIAN_SECONDS)
    aggregator.wait_until_ready()
    random = Random(0)
    print(f"The aggregator learns how long five kinds of task take, from {LESSONS} of them.", flush=True)
    lanes[1].send(sped_up(draw(by_name, random, LESSONS), _SPEED))
    lanes[1].finish(_MOST_SECONDS)
    time.sleep(_LEARNING_SECONDS)

    print(f"Now both get the same {BURST} tasks at once. These have finished:\n")
    burst = sped_up(draw(by_name, random, BURST), _SPEED)
    for lane in lanes:
        lane.send(burst)
    _watch(lanes)
    fifo, active = (lane.finish(_TICK_SECONDS) for lane in lanes)
    print(f"\nMean completion time: fifo {fmean(fifo):.1f} s, active {fmean(active):.1f} s", end=", ")
    print(f"a gain of {1 - fmean(active) / fmean(fifo):.0%}")
    print(f"The last task:        fifo {max(fifo):.1f} s, active {max(active):.1f} s")
    print(f"Ledger: {ledger.balance()}")
    return ledger.balance()


def _watch(lanes: list[Lane]) -> None:
    print(_ROW.format("time", *(lane.queue for lane in lanes)))
    began_at = time.monotonic()
    counts = [0]
    while min(counts) < BURST and time.monotonic() - began_at < _MOST_SECONDS:
        time.sleep(_TICK_SECONDS)
        counts = [len(lane.completion_seconds()) for lane in lanes]
        bars = (f"{count:>3} {'#' * (count // 4)}" for count in counts)
        print(_ROW.format(f"{time.monotonic() - began_at:.0f} s", *bars), flush=True)
