"""A steady load costs about as much as the least fixed fleet that meets its target."""

from random import Random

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
