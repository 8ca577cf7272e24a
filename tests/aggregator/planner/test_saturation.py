"""Tasks that turn slow: a saturated database is told from tasks that are simply longer."""

from itertools import cycle, islice

import pytest
from pydantic import TypeAdapter

from aggregator.planner.inputs import Capacity, Goal, Observation, QueueObservation
from aggregator.planner.planner import Planner
from aggregator.scaling.plans import StoredPlanner
from tests.support.records import seen_at
from tests.support.simulated import is_cut_back, runs_away

GOAL = Goal(wait_seconds=5)
LIMITED = {"guard": {"limit": {"slots": 20, "rate": 2, "probe_in_seconds": 3000}}}
"""A planner whose pool has levelled off at 20 slots, as version 1 stored it."""


def limited_planner():
    return TypeAdapter(StoredPlanner).validate_python(LIMITED)


@pytest.mark.parametrize("is_tapped", [True, False], ids=["tap", "prefetch"])
@pytest.mark.parametrize("load", [([(5, 10, 5)], 40), ([(2, 30, 5)], 48)], ids=str)
def test_a_limit_outlasts_the_hpas_hold_and_the_drain_of_the_spare_pods(load, is_tapped):
    assert [seed for seed in range(6) if runs_away(*load, seed=seed, is_tapped=is_tapped)] == []


@pytest.mark.parametrize("queues", [[(2.5, 10, 5)] * 2, [(5, 2, 5), (2, 20, 120)]], ids=["alike", "unlike"])
def test_queues_that_saturate_a_database_together_are_limited_together(queues):
    assert [seed for seed in range(3) if runs_away(queues, 40, seed=seed, is_tapped=True)] == []


@pytest.mark.parametrize("load", [(5, 2, 8), (3, 10, 20)], ids=str)
def test_a_pool_whose_throughput_has_followed_its_slots_is_not_cut_back(load):
    assert [seed for seed in range(12) if is_cut_back(*load, seed=seed, is_tapped=True)] == []


def test_added_slots_that_go_to_a_slow_queue_are_no_sign_of_saturation():
    planner, plans = Planner(), []
    mail = QueueObservation(arrived=10, started=10, running=5)
    for now in range(900):
        slots = 10 if now < 300 else 50
        reports = QueueObservation(arrived=2, started=slots / 40, running=slots, queued=500)
        seen = Observation(now, {"mail": mail, "reports": reports}, Capacity(1 + slots // 5, 0, 5))
        plans.append(planner.step(GOAL, seen))
    assert not any(each.saturated for each in plans)


def test_a_limit_that_version_1_stored_holds_for_all_of_a_pools_queues():
    planner = limited_planner()
    queues = dict.fromkeys("ab", QueueObservation(arrived=5, started=1, running=10, queued=500))
    plans = [planner.step(GOAL, Observation(now, queues, Capacity(5, 0, 4))) for now in range(200)]
    assert {(each.replicas, each.saturated) for each in plans[30:]} == {(5, True)}


@pytest.mark.parametrize(
    ("looks", "is_lifted"), [([16] * 19 + [28], True), ([28], False)], ids=["once", "always"]
)
def test_a_limit_ends_once_the_load_fits_within_it_although_a_look_finds_more(looks, is_lifted):
    planner = limited_planner()
    for now, running in enumerate(islice(cycle(looks), 400)):
        planner.step(GOAL, seen_at(now, Capacity(8, 0, 4), arrived=2, started=2, running=running))
    assert (planner.guard.limit is None) == is_lifted
