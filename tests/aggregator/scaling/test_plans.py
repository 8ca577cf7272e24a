"""The planner is told of no time that nobody observed."""

import re
from dataclasses import replace

import pytest

from aggregator.model.history import Cumulative, RecentWaits
from aggregator.model.pod import Pool
from aggregator.model.queue import Flow, Queue, Tasks
from aggregator.model.trigger import Registration, parse_trigger
from aggregator.scaling.plans import Plans
from tests.support.queued import Driver
from tests.support.records import NOW, snapshot, worker

TRIGGER = parse_trigger({"queue": "q", "targetWaitSeconds": "5"})


@pytest.mark.parametrize("gap", ["warming up", "a new lease holder", "a stall"])
def test_a_gap_in_the_observations_changes_neither_the_arrival_rate_nor_the_task_length(stage, gap):
    driver, busy = Driver(stage), worker(concurrency=20, running=20, heard=True)
    plans, seconds = Plans(driver.store), 30 if gap == "a stall" else 8

    def lead(second, *, started=2, **fields):
        registrations = [Registration(TRIGGER, "it", NOW)]
        fleet = snapshot(busy, flow=Flow(started=started), registrations=registrations, **fields)
        return driver.run(plans.lead(replace(fleet, now=NOW + second)))[TRIGGER.plan_id].estimates

    for second in range(100):
        before = lead(second)
    if gap == "warming up":
        lead(100, warming_up=True)
    elif gap == "a new lease holder":
        plans = Plans(driver.store)
    after = lead(99 + seconds, started=2 * seconds if gap == "a stall" else 2)
    assert (before.arrival_rate, before.task_seconds) == pytest.approx((2, 10), rel=0.02)
    assert (after.arrival_rate, after.task_seconds) == pytest.approx((2, 10), rel=0.02)


@pytest.mark.parametrize("pause", [0, 3600], ids=["at once", "after a time with no trigger, and a restart"])
def test_what_was_learned_of_a_queue_carries_over_to_another_target(stage, pause):
    driver, busy = Driver(stage), worker(concurrency=20, running=20, heard=True)
    plans, other = Plans(driver.store), parse_trigger({"queue": "q", "targetWaitSeconds": "60"})

    def lead(second, *triggers):
        registrations = [Registration(each, "it", NOW) for each in triggers]
        fleet = snapshot(busy, flow=Flow(started=2), registrations=registrations)
        return driver.run(plans.lead(replace(fleet, now=NOW + second)))

    for second in range(100):
        lead(second, TRIGGER)
    if pause:
        assert lead(100) == {}
        plans = Plans(driver.store)
    [plan] = lead(101 + pause, other).values()
    assert (plan.estimates.arrival_rate, plan.estimates.task_seconds) == pytest.approx((2, 10), rel=0.03)
    assert [stage.redis.hkeys(f"headroom:{key}") for key in ("plans", "planners")] == [
        [other.plan_id.encode()]
    ] * 2


@pytest.mark.parametrize(("late", "direction"), [(0, -1), (2, 1)])
def test_the_measured_waits_move_the_plans_margin(stage, late, direction):
    driver, busy = Driver(stage), worker(concurrency=20, running=20, heard=True)
    plans, registrations = Plans(driver.store), [Registration(TRIGGER, "it", NOW)]
    for second in range(30):
        waits = {"q": RecentWaits(NOW + second, waits=Cumulative((2 * second,)), late=late * second)}
        fleet = snapshot(busy, flow=Flow(started=2), registrations=registrations, recent_waits=waits)
        [plan] = driver.run(plans.lead(replace(fleet, now=NOW + second))).values()
    assert plan.estimates.margin * direction > 0


def test_two_pools_on_one_queue_plan_for_the_same_total(stage):
    plans, pools = Plans((driver := Driver(stage)).store), {name: Pool(NOW, ("q",)) for name in "ab"}
    asking = [
        Registration(
            parse_trigger({"pool": name, "targetWaitSeconds": "5", "taskSeconds": seconds}), name, NOW
        )
        for name, seconds in (("a", "10"), ("b", "13"))
    ]
    workers = worker(pool="a", heard=True, running=4), worker(pool="b", heard=True, concurrency=3, running=3)
    state = snapshot(*workers, tasks=Tasks(queued=500), pools=pools, registrations=asking)
    reasons = [each.reason for each in driver.run(plans.lead(state)).values()]
    assert len(reasons) == 2 and len({re.findall(r"need (\d+) slots", each)[0] for each in reasons}) == 1


def test_a_cap_that_is_taken_off_two_pools_on_one_queue_lifts_at_once(stage):
    plans, pools = Plans((driver := Driver(stage)).store), {name: Pool(NOW, ("q",)) for name in "ab"}
    given = {"targetWaitSeconds": "5", "taskSeconds": "10"}
    capped, free = (
        [Registration(parse_trigger(given | more | {"pool": name}), name, at, False, at) for name in pools]
        for more, at in (({"maxDeliverRate": "1"}, NOW - 30), ({}, NOW))
    )
    workers = [worker(pool=name, heard=True, running=4) for name in pools]
    state = snapshot(*workers, tasks=Tasks(queued=500), pools=pools, registrations=capped + free)
    found = driver.run(plans.lead(state))
    assert [found[each.trigger.plan_id].replicas for each in capped + free] == [1, 1, 10, 10]


def test_a_new_pool_on_a_busy_queue_multiplies_no_plan_by_the_slots_of_its_pods(stage):
    plans, pools = Plans((driver := Driver(stage)).store), {"a": Pool(NOW, ("q",))}
    given = {"queue": "q", "targetWaitSeconds": "5", "taskSeconds": "4", "arrivalRate": "6.5"}
    asking = [Registration(parse_trigger(given | {"pool": name}), name, NOW) for name in "ab"]
    most = 0
    for second in range(40):
        running = [("a", 9), ("a", 9), ("a", 8), *[("b", 0)] * 3 * (second >= 20)]
        workers = [worker(pool=name, heard=True, concurrency=10, running=each) for name, each in running]
        state = snapshot(
            *workers, now=NOW + second, flow=Flow(started=6.5), pools=pools, registrations=asking
        )
        most = max(most, *(each.replicas for each in driver.run(plans.lead(state)).values()))
    assert most <= 4


@pytest.mark.parametrize(("before", "after"), [("q", "q,other"), ("q,other", "q")])
def test_what_was_learned_of_a_queue_carries_over_as_others_come_and_go(stage, before, after):
    plans = Plans((driver := Driver(stage)).store)
    busy = worker(queues=("q",), concurrency=20, running=20, heard=True)

    def lead(second, queue):
        trigger = parse_trigger({"queue": queue, "pool": "pool", "targetWaitSeconds": "5"})
        state = snapshot(busy, flow=Flow(started=2), registrations=[Registration(trigger, "it", NOW)])
        queues = {**state.queues, "other": Queue(Tasks(), known=True)}
        return driver.run(plans.lead(replace(state, now=NOW + second, queues=queues)))[trigger.plan_id]

    for second in range(100):
        lead(second, before)
    known = lead(100, after).estimates
    assert (known.arrival_rate, known.task_seconds) == pytest.approx((2, 10), rel=0.03)
