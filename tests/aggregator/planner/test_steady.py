"""A steady load costs about as much as the least fixed fleet that meets its target."""

from random import Random

import pytest

from aggregator.planner.inputs import Goal
from aggregator.simulation.policies import TargetWait
from aggregator.simulation.replay import percentile, replay
from headroom.simulation.workloads import Scenario, Stream
from tests.support.simulated import tapped_pool


def run(stream, wait, pods):
    setup = tapped_pool(pods, warm_up_seconds=1800)
    found = replay(Scenario(6000, [stream]).arrivals(Random(0)), TargetWait(Goal(wait)), setup)
    assert percentile(found.waits, 0.95) <= wait
    return found


def test_a_lax_queue_that_just_fills_a_pod_gets_no_other_to_stand_idle():
    found = run(Stream(2, task_seconds=2), 300, 1)
    assert found.pod_seconds / found.seconds < 1.2


def test_a_backlog_that_has_built_up_by_chance_is_not_cleared_to_the_last_task():
    found = run(Stream(1, task_seconds=30), 30, 8)
    assert max(pods for at, _, pods in found.timeline if at > 1800) <= 12


@pytest.mark.parametrize(("rate", "before", "after"), [(0.5, 2, 16), (2, 0.3, 3), (6, 0.1, 1)])
def test_a_pool_of_one_pod_keeps_its_target_when_its_tasks_turn_slow(rate, before, after):
    quick = Stream(rate, lambda at: at < 1200, task_seconds=before)
    slow = Stream(rate, lambda at: at >= 1200, task_seconds=after)
    setup = tapped_pool(1, warm_up_seconds=1200)
    runs = [
        replay(Scenario(1700, [quick, slow]).arrivals(Random(seed)), TargetWait(Goal(60)), setup)
        for seed in range(4)
    ]
    assert max(percentile(each.waits, 0.95) for each in runs) <= 60
