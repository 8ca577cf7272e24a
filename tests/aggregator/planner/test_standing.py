"""Bursts at no set time: which are expected to go on, and what holding slots for them gives."""

from random import Random

import pytest

from aggregator.planner.bursts import Burst
from aggregator.planner.inputs import MEMORY_SECONDS, Goal
from aggregator.planner.standing import still_coming
from aggregator.simulation.autoscaler import SCALE_DOWN_SECONDS, Behaviour
from aggregator.simulation.fleet import PodShape
from aggregator.simulation.policies import TargetWait
from aggregator.simulation.queues import Arrival
from aggregator.simulation.replay import Setup, percentile, replay
from headroom.simulation.workloads import Beat, Scenario, Stream


@pytest.mark.parametrize(
    ("times", "now", "count"),
    [
        ([], 0, 0),
        ([0], 100, 1),
        ([0], 200, 0),
        ([0, 100], 300, 2),
        ([0, 100], 500, 0),
        ([0, 1500], 1700, 0),
        ([0, 1500, 3000], 4500, 3),
        ([0, 3600, 7200], 7400, 0),
        ([0, 5000, 6000, 7500], 7700, 3),
        (range(0, 9000, 1000), 8500, 6),
        (range(0, 9000, 100), 9000, 12),
    ],
)
def test_bursts_are_expected_for_longer_once_they_have_kept_coming(times, now, count):
    bursts = [Burst(at, 5, [100]) for at in times]
    assert list(still_coming(bursts, now, MEMORY_SECONDS)) == bursts[len(bursts) - count :]


@pytest.mark.parametrize(("period", "tasks", "task_seconds"), [(300, 40, 20), (600, 50, 60)])
def test_random_batches_meet_the_target_for_about_the_cost_of_the_least_fixed_fleet(
    period, tasks, task_seconds
):
    batches = Beat(period, tasks, 10, task_seconds, is_punctual=False)
    usual = Stream(8 / task_seconds, task_seconds=task_seconds)
    arrivals = Scenario(7200, [batches, usual]).arrivals(Random(0))
    behaviour = Behaviour(stabilization_seconds=SCALE_DOWN_SECONDS, min_replicas=1, scale_up_pods=100)

    def run(policy, pods):
        setup = Setup(PodShape(4, 30, 0, is_tapped=True), behaviour, pods, warm_up_seconds=3000)
        return replay(arrivals, policy, setup)

    fixed = next(pods for pods in range(3, 30) if percentile(run(None, pods).waits, 0.95) <= 5)
    ours = run(TargetWait(Goal(5)), 3)
    assert percentile(ours.waits, 0.95) <= 5
    assert ours.pod_seconds / ours.seconds < 1.2 * fixed


def test_slots_are_still_there_for_bursts_that_come_half_an_hour_apart():
    random, times = Random(0), [600, 2250, 3560, 5420, 6810, 8560]
    arrivals = sorted(Arrival(at + random.uniform(0, 4), 20) for at in times for _ in range(60))
    behaviour = Behaviour(stabilization_seconds=SCALE_DOWN_SECONDS, min_replicas=1, scale_up_pods=100)
    setup = Setup(PodShape(4, 30, 0, is_tapped=True), behaviour, 1)
    run = replay(arrivals, TargetWait(Goal(5), period_seconds=5), setup)
    assert min(replicas for at, _, replicas in run.timeline if at > 3700) >= 12
