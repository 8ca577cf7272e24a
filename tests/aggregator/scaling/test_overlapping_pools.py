"""Pools that share some of their queues, each following its own plan. On supplied time."""

from dataclasses import replace

import pytest

from aggregator.diagnoses.queues import of_triggers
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
    return [sum(each.values()) for each in pods_by_pool(served, pods, queues)]


def pods_by_pool(served, pods, queues, **named):
    """The pods of each pool, at each of the HPA's decisions over five minutes."""
    given = {"targetWaitSeconds": "30", "taskSeconds": "10"}
    triggers = {name: parse_trigger(given | {"pool": name, "queue": named.get(name, "")}) for name in served}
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
            totals.append(pods)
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


def test_a_queue_that_has_moved_is_planned_in_its_new_pool_alone_though_the_old_trigger_names_it():
    served, queues = {"old": ("mail",), "new": ("reports",)}, {"mail": busy(2), "reports": busy(30)}
    assert pods_by_pool(served, (1, 8), queues, old="mail,reports") == pods_by_pool(served, (1, 8), queues)


def test_a_pool_that_consumes_none_of_its_triggers_queues_takes_no_share_of_them():
    served, queues = {"old": ("mail",), "new": ("reports",)}, {"mail": busy(0), "reports": busy(30)}
    assert min(each["new"] for each in pods_by_pool(served, (1, 8), queues, old="reports")) >= 8


def test_a_pool_at_zero_is_woken_for_a_queue_that_it_may_have_been_given_since():
    trigger = parse_trigger({"targetWaitSeconds": "30", "pool": "old", "queue": "mail,reports"})
    pools = {"old": Pool(NOW, ("mail",)), "new": Pool(NOW, ("reports",))}
    at_zero, awake = (
        snapshot(
            *workers,
            pools=pools,
            registrations=[Registration(trigger, "shop/old", NOW)],
        )
        for workers in ([], [worker(pool="old", heard=True, queues=("mail",))])
    )
    assert (at_zero.queues_of(trigger), awake.queues_of(trigger)) == ({"mail", "reports"}, {"mail"})
    told = [
        [each.kind for each in of_triggers(replace(state, queues={"mail": busy(0), "reports": busy(0)}))]
        for state in (at_zero, awake)
    ]
    assert told == [[], ["other-queue"]]
