"""What a pool's pod-hours were spent on."""

import math
from random import Random

import pytest

from aggregator.history.costs import Billed, costs_of, parts_of
from aggregator.queues.periods import NameFigures, Period, sum_of
from tests.support.histories import STEADY, Name, history

STILL = {"q": math.inf}


@pytest.mark.parametrize("seed", range(20))
def test_the_costs_add_up_to_the_pools_pod_hours(seed):
    random = Random(seed)
    names = {
        f"task-{each}": Name(random.uniform(0, 2), random.uniform(0, 5))
        for each in range(random.randrange(4))
    }
    (pool, queue), (other, _) = history(names, minutes=2), history(STEADY, minutes=1, pods=3)
    billed = [Billed("a", STILL, sum_of(pool)), Billed("b", STILL if seed % 2 else {}, sum_of(other))]
    rows = list(costs_of(billed, {"q": parts_of(queue, STILL.values())}))
    assert sum(each.pod_hours for each in rows) == pytest.approx((240 + 180) / 3600, abs=3e-4)
    assert (
        min(each.pod_hours for each in rows) >= 0,
        {each.name for each in rows}
        >= names.keys() - {name for name, each in names.items() if each.rate < 1 / 120},
    ) == (True, True)


def test_a_queue_that_has_moved_is_billed_to_each_pool_for_the_time_that_it_was_there():
    hours = [Period(at, at + 3600, 3600, busy_seconds=busy) for at, busy in ((0, 360), (3600, 1800))]
    pool = Period(0, 7200, 7200, pod_seconds=7200, slot_seconds=7200, busy_seconds=3000)
    billed = [Billed("old", {"q": 3600}, pool), Billed("new", STILL, pool)]
    rows = costs_of(billed, {"q": parts_of(hours, [3600, math.inf])})
    assert {each.pool: each.pod_hours for each in rows if each.queue} == {"old": 0.1, "new": 0.5}


def test_a_killed_tasks_slot_time_is_billed_to_its_name():
    names = {"report": NameFigures(seconds=900, cut_off_seconds=1800)}
    hour = Period(0, 3600, 3600, pod_seconds=3600, slot_seconds=3600, busy_seconds=2700, names=names)
    rows = costs_of([Billed("a", STILL, hour)], {"q": {math.inf: hour}})
    assert [(each.name, each.pod_hours) for each in rows] == [("report", 0.75), (None, 0.25)]
