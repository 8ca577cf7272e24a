"""Tasks that turn slow: a saturated database is told from tasks that are simply longer."""

from itertools import cycle, islice

import pytest
from pydantic import TypeAdapter

from aggregator.planner.inputs import Capacity, Goal, Observation, QueueObservation
from aggregator.planner.planner import Planner
from aggregator.scaling.plans import StoredPlanner
from tests.support.records import seen_at
from tests.support.simulated import is_cut_back, is_cut_back_by_a_batch, runs_away

GOAL = Goal(wait_seconds=5)
MAIL = QueueObservation(arrived=2, started=2, running=4)
BEHIND = QueueObservation(arrived=5, started=4, running=120, queued=500)
LIMITED = {"guard": {"limit": {"slots": 20, "rate": 2, "probe_in_seconds": 3000}}}
"""A planner whose pool has levelled off at 20 slots, as version 1 stored it."""


def limited_planner():
    return TypeAdapter(StoredPlanner).validate_python(LIMITED)


@pytest.mark.slow
@pytest.mark.parametrize("is_tapped", [True, False], ids=["tap", "prefetch"])
@pytest.mark.parametrize("load", [([(5, 10, 5)], 40), ([(2, 30, 5)], 48)], ids=str)
def test_a_limit_outlasts_the_hpas_hold_and_the_drain_of_the_spare_pods(load, is_tapped):
    assert [seed for seed in range(6) if runs_away(*load, seed=seed, is_tapped=is_tapped)] == []


@pytest.mark.parametrize("queues", [[(2.5, 10, 5)] * 2, [(5, 2, 5), (2, 20, 120)]], ids=["alike", "unlike"])
def test_queues_that_saturate_a_database_together_are_limited_together(queues):
    assert [seed for seed in range(3) if runs_away(queues, 40, seed=seed, is_tapped=True)] == []


@pytest.mark.parametrize(("variability", "is_kept"), [(4, True), (0.5, False)], ids=["uneven", "even"])
def test_fewer_uneven_tasks_end_while_a_pool_shrinks_and_that_lifts_no_limit(variability, is_kept):
    planner = limited_planner()
    for now in range(300):
        running = max(20, 160 - now // 2)
        seen = {"started": 0.5, "running": running, "queued": 500, "variability": variability}
        planner.step(GOAL, seen_at(now, Capacity(5, 0, 4), arrived=3, **seen))
    assert bool(planner.guard.limit) == is_kept


@pytest.mark.slow
@pytest.mark.parametrize("load", [(5, 2, 8), (3, 10, 20)], ids=str)
def test_a_pool_whose_throughput_has_followed_its_slots_is_not_cut_back(load):
    assert [seed for seed in range(12) if is_cut_back(*load, seed=seed, is_tapped=True)] == []


def test_a_pool_that_its_maximum_leaves_behind_with_longer_tasks_is_not_cut_back():
    assert [seed for seed in range(4) if is_cut_back(2, 5, 60, seed=seed, is_tapped=True, maximum=0.5)] == []


def test_a_batch_that_was_slow_before_the_pool_grew_costs_it_no_pod():
    runs = [is_cut_back_by_a_batch(2, 2, 60, 25, seed=seed, is_tapped=True, to=0.8) for seed in range(4)]
    assert runs == [False] * 4


def test_added_slots_that_go_to_a_slow_queue_are_no_sign_of_saturation():
    planner, plans = Planner(), []
    mail = QueueObservation(arrived=10, started=10, running=5)
    for now in range(900):
        slots = 10 if now < 300 else 50
        reports = QueueObservation(arrived=2, started=slots / 40, running=slots, queued=500)
        seen = Observation(now, {"mail": mail, "reports": reports}, Capacity(1 + slots // 5, 0, 5))
        plans.append(planner.step(GOAL, seen))
    assert not any(each.saturated for each in plans)


def steps(planner, seconds, pods, **queues):
    capacity = pods if isinstance(pods, Capacity) else Capacity(pods, 0, 4)
    start = planner.plan.at + 1 if planner.plan else 0
    for now in range(seconds):
        plan = planner.step(GOAL, Observation(start + now, queues, capacity))
    return plan


def saturate(planner, *, rate=4, full=31):
    """Give reports three times the slots, with which they finish no faster, until a limit is set."""
    steps(planner, round(1200 / rate), 11, mail=MAIL, reports=QueueObservation(rate, rate, 40))
    steps(planner, 1, full, mail=MAIL, reports=QueueObservation(80, 80, 120))
    for _ in range(round(600 / rate)):
        steps(planner, 1, full, mail=MAIL, reports=QueueObservation(1.25 * rate, rate, 120))
        if planner.guard.limit:
            return


def saturated_beside_mail(**how):
    """A planner that has just set a limit on the reports."""
    saturate(planner := Planner(), **how)
    assert planner.guard.limit
    return planner


def shrink(planner, reports, *, pods):
    """Take the reports from 120 running tasks down to those in `reports`, by starting none."""
    for running in range(116, reports.running, -4):
        steps(planner, 1, pods, mail=MAIL, reports=reports._replace(started=0, running=running))


def test_a_queue_whose_tasks_have_not_slowed_gets_its_slots_beside_the_limit():
    planner, reports = saturated_beside_mail(), BEHIND._replace(running=48)
    steps(planner, 150, 31, mail=MAIL, reports=BEHIND)
    shrink(planner, reports, pods=13)
    quiet = steps(planner, 90, 13, mail=MAIL, reports=reports)
    busy = steps(planner, 120, 27, mail=QueueObservation(30, 30, 60), reports=reports)
    assert (quiet.saturated, busy.saturated) == (True, True)
    assert busy.replicas - quiet.replicas == pytest.approx((60 - MAIL.running) / 4, abs=1)


def test_a_limit_ends_when_its_queue_leaves_the_pool():
    planner = saturated_beside_mail()
    steps(planner, 1, 31, mail=MAIL)
    assert planner.guard.limit is None


def test_few_long_tasks_are_limited_beside_many_quick_ones():
    assert list(saturated_beside_mail(rate=0.2).guard.limit.task_sizes) == ["reports"]


def test_tasks_so_long_that_a_trial_would_take_hours_are_not_limited():
    saturate(planner := Planner(), rate=0.1)
    assert planner.guard.limit is None


@pytest.mark.parametrize("reports", [QueueObservation(0.1, 0.1, 1), BEHIND._replace(started=0.1, running=1)])
def test_a_limit_whose_queue_hardly_runs_does_not_go_on_capping_another_queues_backlog(reports):
    planner, mail = saturated_beside_mail(), QueueObservation(2, 24, 48, queued=50_000)
    steps(planner, 60, 31, mail=MAIL, reports=BEHIND)
    steps(planner, 1, 44, mail=MAIL, reports=BEHIND._replace(started=52, running=168))
    assert steps(planner, 120, 44, mail=MAIL, reports=BEHIND._replace(running=168)).replicas < 16
    assert steps(planner, 420, 13, mail=mail, reports=reports).replicas > 100


@pytest.mark.parametrize(
    ("pods", "running", "rate", "is_cut"),
    [(44, 168, 4, True), (31, 120, 4, True), (44, 168, 5.6, False), (44, 120, 4, False)],
    ids=["added slots yield nothing", "it is at its maximum", "added slots yield", "it leaves them idle"],
)
def test_a_new_limit_removes_no_pods_until_more_have_been_tried(pods, running, rate, is_cut):
    planner = saturated_beside_mail()
    assert steps(planner, 59, 31, mail=MAIL, reports=BEHIND).replicas == 31
    assert steps(planner, 1, 31, mail=MAIL, reports=BEHIND).replicas == 44
    steps(planner, 1, pods, mail=MAIL, reports=BEHIND._replace(started=running - 116, running=running))
    plan = steps(planner, 300, pods, mail=MAIL, reports=BEHIND._replace(started=rate, running=running))
    assert (plan.replicas < 31, bool(planner.guard.limit)) == (is_cut, is_cut)


@pytest.mark.parametrize(("rate", "is_cut"), [(4, True), (2.8, False)], ids=["saturated", "healthy"])
def test_a_pool_at_its_maximum_loses_one_step_of_pods_until_its_throughput_has_held(rate, is_cut):
    planner, reports = saturated_beside_mail(), BEHIND._replace(started=rate, running=80)
    plan = steps(planner, 420, 31, mail=MAIL, reports=BEHIND)
    assert (plan.replicas, "tries fewer slots" in plan.reason) == (21, True)

    shrink(planner, reports, pods=21)
    replicas = steps(planner, 120, 21, mail=MAIL, reports=reports).replicas
    assert replicas < 16 if is_cut else replicas > 31


@pytest.mark.parametrize(
    "full",
    [Capacity(31, 0, 4, most_pods=100), Capacity(31, 0, 4, most_pods=0), Capacity(9, 0, 4, fixed_slots=88)],
    ids=["it waits for nodes", "it is paused", "most slots are fixed"],
)
def test_no_step_down_is_tried_where_the_maximum_does_not_bind_or_most_slots_are_fixed(full):
    planner = saturated_beside_mail(full=full)
    plans = [steps(planner, 30, full, mail=MAIL, reports=BEHIND) for _ in range(12)]
    assert min(each.replicas for each in plans) >= full.pods


def test_a_step_down_ends_when_the_maximum_is_raised():
    full = Capacity(31, 0, 4, most_pods=31)
    planner = saturated_beside_mail(full=full)
    assert steps(planner, 180, full, mail=MAIL, reports=BEHIND).replicas < 31
    assert steps(planner, 1, full._replace(most_pods=100), mail=MAIL, reports=BEHIND).replicas > 31


def test_a_step_down_that_showed_no_bottleneck_is_not_repeated_for_the_next_backlog():
    planner, least = Planner(), []
    for _ in range(2):
        saturate(planner)
        least.append(steps(planner, 180, 31, mail=MAIL, reports=BEHIND).replicas)
        steps(planner, 120, 21, mail=MAIL, reports=BEHIND._replace(started=2.8, running=80))
    assert least[0] < 31 <= least[1]


@pytest.mark.parametrize(("pods", "running"), [(44, 168), (31, 120)], ids=["it grows", "at its maximum"])
def test_a_pool_that_keeps_up_during_its_trial_is_not_cut_back(pods, running):
    planner, keeping_up = saturated_beside_mail(), QueueObservation(4, 4, 120)
    steps(planner, 60, 31, mail=MAIL, reports=keeping_up)
    steps(planner, 1, pods, mail=MAIL, reports=keeping_up._replace(started=running - 116, running=running))
    reports = keeping_up._replace(running=running)
    assert min(steps(planner, 30, pods, mail=MAIL, reports=reports).replicas for _ in range(10)) >= 31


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
