"""A load that rises steadily is planned for ahead, and nothing else is taken for one."""

from random import Random
from statistics import fmean

import pytest

from aggregator.planner.arrivals import BUCKET_SECONDS, Arrivals
from aggregator.planner.inputs import Goal
from aggregator.simulation.autoscaler import Behaviour
from aggregator.simulation.fleet import PodShape
from aggregator.simulation.policies import TargetWait
from aggregator.simulation.queues import Arrival
from aggregator.simulation.replay import Setup, percentile, replay
from headroom.simulation.workloads import Scenario, Stream
from tests.support.simulated import tapped_pool


def p95_on_a_ramp(task_seconds, pods, seed):
    """From one task a second to six, in ten minutes."""
    random, arrivals, now = Random(seed), [], 0
    while (now := now + random.expovariate(1 + 5 * min(1, max(0, now - 300) / 600))) < 1000:
        arrivals.append(Arrival(now, task_seconds * random.uniform(0.3, 1.7)))
    behaviour = Behaviour(stabilization_seconds=30, scale_up_pods=99)
    run = replay(arrivals, TargetWait(Goal(10)), Setup(PodShape(4, 30, 0, is_tapped=True), behaviour, pods))
    return percentile(run.waits, 0.95)


@pytest.mark.parametrize(("task_seconds", "pods"), [(3, 2), (10, 4)])
def test_the_target_is_kept_on_average_while_the_load_grows_sixfold(task_seconds, pods):
    assert fmean(p95_on_a_ramp(task_seconds, pods, seed) for seed in range(8)) <= 10


@pytest.mark.parametrize(
    "counts",
    [
        [10] * 100,
        [10] * 100 + [60] * 100,
        [10] * 100 + [900] + [10] * 100,
        list(range(200, 0, -1)),
        [0] * 100,
    ],
    ids=["steady", "a step", "a burst", "a fall", "silence"],
)
def test_nothing_but_a_ramp_is_extrapolated(counts):
    arrivals = Arrivals()
    for count in counts:
        arrivals.add(count, BUCKET_SECONDS, memory_seconds=1200)
        assert arrivals.ahead(30) == 0


def after(counts):
    arrivals = Arrivals()
    for count in counts:
        arrivals.add(count, BUCKET_SECONDS, memory_seconds=1200)
    return arrivals


def test_a_ramp_is_over_soon_after_its_peak():
    rising = [5 + at / 4 for at in range(120)]
    assert after(rising).ahead(30) == pytest.approx((5 + 126 / 4) / BUCKET_SECONDS, rel=0.02)
    assert after(rising + rising[:-17:-1]).ahead(30) == 0


def test_a_rise_that_is_shorter_than_a_task_is_no_rate():
    arrivals = after([0] * 100 + [at / 2 for at in range(24)])
    assert arrivals.ahead(30, shortest=10) > arrivals.ahead(30, shortest=600) == 0


@pytest.mark.parametrize("seed", range(4))
def test_a_stream_of_long_tasks_is_caught_up_with_long_before_it_has_lasted_as_long_as_one(seed):
    arrivals = Scenario(780, [Stream(0.4, lambda at: at > 600, 180)]).arrivals(Random(seed))
    run = replay(arrivals, TargetWait(Goal(5, task_seconds=180)), tapped_pool(1, warm_up_seconds=100))
    assert fmean(run.waits) <= 5  # A plan that only followed the backlog would trail it by a pod's start.


def test_a_batch_of_long_tasks_is_not_taken_for_a_stream():
    arrivals = [Arrival(600 + each / 4, 180) for each in range(40)]
    run = replay(arrivals, TargetWait(Goal(5, task_seconds=180)), tapped_pool(1))
    assert max(replicas for *_, replicas in run.timeline) <= 12
