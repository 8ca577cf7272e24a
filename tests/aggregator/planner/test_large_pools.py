"""Pools of a hundred pods and more, where a tenth is many pods and a minute is many tasks."""

import pytest

from aggregator.planner.inputs import Capacity, Goal, Observation
from aggregator.planner.inputs import QueueObservation as Seen
from aggregator.planner.planner import Planner
from aggregator.simulation.policies import TargetWait
from aggregator.simulation.queues import Arrival
from aggregator.simulation.replay import percentile, replay
from tests.support.simulated import tapped_pool

PODS = Capacity(100, 0, 20, prefetching=False, start_seconds=30)


def after_a_steady_hour(rate, seconds, wait):
    planner = Planner()
    for now in range(1, 3600, 5):
        planner.step(Goal(wait), Observation(now, {"q": Seen(5 * rate, 5 * rate, rate * seconds)}, PODS))
    return planner


@pytest.mark.parametrize(
    ("rate", "seconds", "wait"), [(5, 300, 10), (10, 2, 300), (10, 2, 1800), (3, 600, 10)]
)
def test_a_steady_load_is_learned_rightly_however_long_its_tasks_and_its_target(rate, seconds, wait):
    known = after_a_steady_hour(rate, seconds, wait).plan.estimates
    assert (known.arrival_rate, known.task_seconds) == pytest.approx((rate, seconds), rel=0.02)


def test_a_rate_from_days_ago_orders_no_pod_for_an_idle_queue():
    planner = after_a_steady_hour(100, 4, 5).for_another_goal()
    assert planner.step(Goal(5), Observation(3 * 86400, {"q": Seen()})).replicas == 0


def test_tasks_that_start_on_many_slots_at_once_are_not_taken_to_be_longer_than_can_be_known():
    planner = Planner()
    for now, seen in enumerate([Seen(), Seen(5000, 2000, running=2000, queued=3000)]):
        plan = planner.step(Goal(5), Observation(now, {"q": seen}, PODS))
    assert plan.estimates.task_seconds <= 2


def test_tasks_that_need_one_more_pod_get_it_though_the_hpa_ignores_so_small_a_change():
    held = [Arrival(1, 3000) for _ in range(80)]
    result = replay(
        [*held, Arrival(600, 1, queue="new")], TargetWait(Goal(5), period_seconds=5), tapped_pool(20)
    )
    assert percentile(result.waits_by_queue["new"], 1) < 150
