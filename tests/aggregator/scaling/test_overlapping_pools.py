"""Pools that share some of their queues, each following its own plan. On supplied time."""

from dataclasses import replace

import pytest

from aggregator.diagnoses.queues import of_triggers
from aggregator.model.pod import Pool
from aggregator.model.queue import Flow, Queue, Tasks
from aggregator.model.trigger import Registration, parse_trigger
from aggregator.planner.planner import Planner
from aggregator.scaling.modes import metric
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


def after_a_split(queue, *, awake):
    """The old pool's trigger and a snapshot, once `reports` has moved. `awake` are the pools with a pod."""
    trigger = parse_trigger({"targetWaitSeconds": "30", "pool": "old", "queue": queue})
    pools = {"old": Pool(NOW, ("mail",)), "new": Pool(NOW, ("reports",))}
    state = snapshot(
        *(worker(pool=name, heard=True, queues=pools[name].queues) for name in awake),
        pools=pools,
        registrations=[Registration(trigger, "shop/old", NOW)],
        patterns={"*": frozenset(["mail", "reports"])},
    )
    return trigger, replace(state, queues={"mail": busy(0), "reports": Queue(Tasks(queued=70), known=True)})


@pytest.mark.parametrize(
    ("queue", "awake", "planned", "told"),
    [
        ("mail,reports", ["old", "new"], {"mail"}, ["other-queue"]),
        ("mail,reports", ["new"], {"mail", "reports"}, []),  # At zero, it may have been given the queue back.
        ("*", ["old", "new"], {"mail"}, []),
        ("*", ["new"], {"mail"}, []),
        ("mail,reports", ["old"], {"mail", "reports"}, []),  # The new pool has been deleted.
    ],
)
def test_a_queue_is_left_to_another_pool_only_while_that_is_in_use(queue, awake, planned, told):
    trigger, state = after_a_split(queue, awake=awake)
    assert (state.coverage.queues_of(trigger), [each.kind for each in of_triggers(state)]) == (planned, told)


def test_a_deleted_pools_queue_keeps_its_target_and_grows_no_pool_that_cannot_take_it():
    _, state = after_a_split("mail,reports", awake=["old"])
    assert state.coverage.target_wait("reports") == 30
    assert metric(parse_trigger({"pool": "old", "queue": "mail,reports"}), state) <= 100


@pytest.mark.parametrize(("awake", "planned"), [([], {"mail", "reports"}), (["new"], {"mail"})])
def test_a_pool_at_zero_is_woken_for_a_queue_in_its_targets_unless_another_pool_has_it(awake, planned):
    trigger = parse_trigger({"pool": "old", "queueTargets": "mail=5,reports=300,misspelt=5"})
    _, state = after_a_split("mail", awake=awake)
    assert state.coverage.queues_of(trigger) == planned


def test_a_target_that_keeps_a_pod_up_for_a_queue_that_nobody_consumes_is_named():
    trigger = parse_trigger({"pool": "old", "queueTargets": "mail=5,reports=300", "mode": "Load"})
    _, state = after_a_split("mail", awake=["old"])
    [found] = of_triggers(replace(state, registrations=[Registration(trigger, "shop/old", NOW)]))
    assert (found.kind, "'reports' is not among" in found.problem) == ("queue-targets", True)


def test_after_a_merge_a_pool_with_no_pod_is_not_waited_for():
    served, queues = {"merged": ("q",), "deleted": ("q",)}, {"q": busy(30)}
    alone = pods_by_pool({"merged": ("q",)}, (4,), queues)[0]["merged"]
    assert pods_by_pool(served, (4, 0), queues)[0]["merged"] == alone >= 8
