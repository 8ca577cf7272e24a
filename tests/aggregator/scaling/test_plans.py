"""The planner is told of no time that nobody observed."""

from dataclasses import replace

import pytest

from aggregator.model.queue import Flow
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
