"""Tasks that turn slow, on many seeds: a saturated database is told from tasks that are simply longer."""

import pytest

from tests.support.simulated import is_cut_back, runs_away


@pytest.mark.parametrize("is_tapped", [True, False], ids=["tap", "prefetch"])
@pytest.mark.parametrize("load", [(5, 10, 40), (2, 30, 48)], ids=str)
def test_a_limit_outlasts_the_hpas_hold_and_the_drain_of_the_spare_pods(load, is_tapped):
    assert [seed for seed in range(6) if runs_away(*load, seed=seed, is_tapped=is_tapped)] == []


@pytest.mark.parametrize("load", [(5, 2, 8), (3, 10, 20)], ids=str)
def test_a_pool_whose_throughput_has_followed_its_slots_is_not_cut_back(load):
    assert [seed for seed in range(12) if is_cut_back(*load, seed=seed, is_tapped=True)] == []
