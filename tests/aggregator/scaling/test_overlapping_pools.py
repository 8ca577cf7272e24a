"""Pools that share some of their queues, each following its own plan. On supplied time."""

from dataclasses import replace

import pytest

from aggregator.model.pod import Pool
from aggregator.model.queue import Flow, Queue, Tasks
from aggregator.model.trigger import Registration, parse_trigger
from aggregator.planner.planner import Planner
from aggregator.scaling.observations import Counters, observe
from tests.support.records import NOW, snapshot, worker


def busy(slots, *, throttled=0):
    """A queue whose tasks of 10 s keep so many slots busy, looked at every 3 s."""
    flow = Flow(0.3 * slots)
    return Queue(Tasks(queued=throttled), known=True, running=slots, is_throttled=bool(throttled), flow=flow)


def total_pods(served, pods, queues):
    """The pods of all the pools, at each of the HPA's decisions over five minutes."""
    triggers = {
        name: parse_trigger({"targetWaitSeconds": "30", "pool": name, "taskSeconds": "10"}) for name in served
    }
    pools = {name: Pool(NOW, each, slots_per_pod=4, starts=(("id", 20),)) for name, each in served.items()}
    planners, pods, totals = (
        {name: (Planner(), Counters()) for name in served},
        dict(zip(served, pods, strict=True)),
        [],
    )
    for second in range(0, 300, 3):
        workers = [
            worker(pool=name, heard=True, queues=served[name]) for name in served for _ in range(pods[name])
        ]
        registrations = [Registration(each, name, NOW + second) for name, each in triggers.items()]
        state = replace(
            snapshot(*workers, now=NOW + second, pools=pools, registrations=registrations), queues=queues
        )
        plans = {
            name: planners[name][0].step(each.goal, observe(state, each, each.goal, *planners[name]))
            for name, each in triggers.items()
        }
        if second % 30 == 27:
            pods = {name: plan.replicas for name, plan in plans.items()}
            totals.append(sum(pods.values()))
    return totals


@pytest.mark.parametrize("throttled", ["shared", "own"])
def test_they_hold_their_size_beside_a_throttled_queue(throttled):
    queues = {"shared": busy(2), "own": busy(2), "theirs": busy(20)} | {throttled: busy(2, throttled=5000)}
    served = {"a": ("shared", "own"), "b": ("shared", "theirs")}
    assert set(total_pods(served, (3, 7), queues)) <= {9, 10}


def test_together_they_have_the_slots_that_the_load_keeps_busy():
    served = {"both": ("q", "r"), "one": ("q",), "other": ("r",)}
    totals = total_pods(served, (16, 8, 8), {"q": busy(60), "r": busy(60)})
    assert 30 <= min(totals) <= max(totals) <= 40
