"""Bursts at no set time: which are expected to go on, and what holding slots for them gives."""

from random import Random

import pytest

from aggregator.planner.bursts import Burst
from aggregator.planner.forecast import Forecast
from aggregator.planner.inputs import MEMORY_SECONDS, Goal
from aggregator.planner.schedules import Schedules
from aggregator.planner.standing import BurstHistory, still_coming
from aggregator.simulation.policies import TargetWait
from aggregator.simulation.queues import Arrival
from aggregator.simulation.replay import percentile, replay
from headroom.simulation.workloads import Beat, Scenario, Stream
from tests.support.simulated import tapped_pool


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
    dumps = Beat(period, tasks, 10, task_seconds, is_punctual=False)
    usual = Stream(8 / task_seconds, task_seconds=task_seconds)
    arrivals = Scenario(7200, [dumps, usual]).arrivals(Random(0))

    def run(policy, pods):
        setup = tapped_pool(pods, warm_up_seconds=3000)
        return replay(arrivals, policy, setup)

    fixed = next(pods for pods in range(3, 30) if percentile(run(None, pods).waits, 0.95) <= 5)
    ours = run(TargetWait(Goal(5)), 3)
    assert percentile(ours.waits, 0.95) <= 5
    assert ours.pod_seconds / ours.seconds < 1.2 * fixed


IRREGULAR = [400, 730, 1290, 1500, 2110, 2480, 3100, 3350, 4000]


def batches(times, tasks, seconds, queue="celery"):
    random = Random(tasks)
    return [
        Arrival(at + random.uniform(0, 4), seconds * random.uniform(0.8, 1.2), queue)
        for at in times
        for _ in range(tasks)
    ]


def pods_between(since, until, arrivals):
    setup = tapped_pool(1)
    run = replay(sorted(arrivals), TargetWait(Goal(5), period_seconds=5), setup)
    return [replicas for at, _, replicas in run.timeline if since < at < until]


def test_slots_are_still_there_for_bursts_that_come_half_an_hour_apart():
    assert min(pods_between(3700, 8500, batches([600, 2250, 3560, 5420, 6810, 8560], 60, 20))) >= 11


def test_bursts_that_reach_three_queues_together_get_the_slots_for_all_three():
    arrivals = [task for queue in "abc" for task in batches(IRREGULAR, 40, 20, queue)]
    assert min(pods_between(1600, 4000, arrivals)) >= 22


def test_bursts_of_long_tasks_get_their_slots_beside_a_stream_of_many_short_ones():
    stream = Scenario(4000, [Stream(10, task_seconds=0.1)]).arrivals(Random(1))
    assert min(pods_between(2600, 4000, stream + batches(IRREGULAR, 100, 20))) >= 10


@pytest.mark.parametrize(("tasks", "seconds"), [(5000, 5), (300, 300)])
def test_one_backfill_among_small_bursts_soon_ceases_to_hold_a_large_fleet(tasks, seconds):
    stream = Scenario(4000, [Stream(0.5, task_seconds=5)]).arrivals(Random(1))
    arrivals = stream + batches(IRREGULAR, 40, 5) + batches([2700], tasks, seconds)
    assert max(pods_between(3700, 4000, arrivals)) <= 8


@pytest.mark.parametrize("seed", range(3))
def test_bursts_that_one_slot_meets_are_not_given_a_second_by_rounding(seed):
    sources = [Beat(200, 100, 10, 0.2, is_punctual=False), Stream(1.5, task_seconds=0.2)]
    setup = tapped_pool(1, warm_up_seconds=1500, slots=1)
    run = replay(Scenario(3600, sources).arrivals(Random(seed)), TargetWait(Goal(30)), setup)
    assert {replicas for at, _, replicas in run.timeline if at > 1500} == {1}


def test_standing_slots_stay_free_beside_the_long_tasks_of_another_queues_scheduled_run():
    exports = batches(range(500, 4000, 850), 24, 240, "exports")  # The last are running at the last batch.
    arrivals = sorted(batches(IRREGULAR, 40, 5) + exports)
    run = replay(arrivals, TargetWait(Goal(5)), tapped_pool(3, warm_up_seconds=3550))
    assert percentile(run.waits_by_queue["celery"], 0.95) <= 5


def standing_rate_with(last):
    """For three bursts of 300 tasks in 10 s, and then one with these counts."""
    counts, bursts = [5] * 400, []
    for bucket, shape in {50: [150, 150], 140: [150, 150], 210: [150, 150], 320: last}.items():
        bursts.append(Burst(5 * bucket, 5, shape))
        counts[bucket : bucket + len(shape)] = [5 + each for each in shape]
    return BurstHistory(bursts, counts, 1995, 2, 2).standing_rate(45, 10)


def test_two_batches_that_come_as_one_long_burst_leave_no_fewer_slots_for_the_next():
    assert standing_rate_with([150, 150, 0, 0, 0, 0, 150, 150]) >= standing_rate_with([150, 150]) > 0


def strays_after(times):
    schedules = Schedules()
    for at in times:
        schedules.add(Burst(at, 5, [300]), short_period=270)
    return [each.at for each in Forecast(schedules).strays(-1)], len(schedules.known)


def test_bursts_that_lined_up_for_a_while_are_still_provided_for_once_they_stop_doing_so():
    times = [0, 530, 1020]
    assert strays_after(times) == (times, 1)
    assert strays_after([*times, 2300]) == ([*times, 2300], 0)


def test_an_unpunctual_schedule_is_trusted_unless_it_began_among_like_bursts():
    runs = [2000, 2615, 3185, 3810, 4390, 5005]
    assert strays_after(runs) == ([], 1)
    assert strays_after([1700, *runs]) == ([1700], 1)
    assert strays_after([950, 1700, *runs]) == ([950, 1700, *runs], 1)
