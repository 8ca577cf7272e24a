"""Queues whose durations are unknown, or may be another queue's, on supplied time."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggregator.planner.inputs import Capacity, Goal, Observation
from aggregator.planner.inputs import QueueObservation as Seen
from aggregator.planner.planner import Planner
from tests.support.planned import PODS, plan_after, stream


def test_a_new_queue_on_a_full_pool_gets_one_slot_to_show_its_durations():
    plan = plan_after({"new": Seen(), "old": stream(0.2, 60, wait_seconds=600)}, {"new": {"queued": 9000}})
    assert plan.replicas == PODS.ready_pods + 1


def test_durations_that_may_be_another_queues_are_forgotten_when_a_backlog_comes():
    planner, shared = Planner(), {"quick": stream(0.07, 20), "slow": stream(0.07, 20, wait_seconds=300)}
    for now in range(130):
        quick = Seen(2000 * (now == 120), 20, 1, queued=2000, has_doubtful_durations=now < 124)
        queues = shared | ({"quick": quick} if now >= 120 else {})
        assert planner.step(Goal(10), Observation(now, queues, PODS)).replicas <= 5


def test_durations_from_many_tasks_are_kept_for_a_small_backlog():
    planner = Planner()
    for now in range(1, 1200, 5):
        backlog = {"queued": 40, "has_doubtful_durations": now < 1190} if now > 1180 else {}
        queue = Seen(2.5, 2.5, running=60, **backlog)
        plan = planner.step(Goal(30), Observation(now, {"q": queue}, PODS._replace(ready_pods=15)))
    assert plan.estimates.task_seconds == pytest.approx(120, rel=0.05)


@pytest.mark.parametrize(("has_waited", "seconds"), [(False, (4, 30)), (True, (0.7, 1))])
def test_durations_from_tasks_that_never_waited_give_way_at_once_to_those_of_a_doubtful_backlog(
    has_waited, seconds
):
    planner, full = Planner(), Capacity(1, 0, 4, prefetching=True, start_seconds=30)
    for now in range(312):
        usual = Seen(1, 1, running=0.75, reserved=has_waited)
        backlog = Seen(started=4 * (now == 300), running=4, queued=36, has_doubtful_durations=now < 304)
        plan = planner.step(Goal(30), Observation(now, {"q": usual if now < 300 else backlog}, full))
    assert seconds[0] < plan.estimates.task_seconds < seconds[1]


def test_a_doubtful_queues_usual_tasks_that_pile_up_keep_their_durations():
    planner, full = Planner(), Capacity(1, 0, 4, prefetching=True, start_seconds=30)
    for now in range(308):
        starved = Seen(2, 0, running=2, queued=2 * (now - 299), has_doubtful_durations=True)
        seen = Seen(2, 2, running=1) if now < 300 else starved
        plan = planner.step(Goal(5), Observation(now, {"q": seen}, full))
    assert plan.estimates.task_seconds == pytest.approx(0.5, rel=0.2)


def test_the_starts_of_a_backlog_that_is_still_doubtful_count_towards_its_durations():
    planner, full = Planner(), Capacity(1, 0, 4, prefetching=True, start_seconds=30)
    for now, started in enumerate([0, 50, 0, 25, 0, 1, 0]):
        seen = Seen(200 * (now == 0), started, running=2, queued=150, has_doubtful_durations=now < 5)
        plan = planner.step(Goal(10), Observation(now, {"q": seen}, full))
    assert plan.estimates.task_seconds == pytest.approx(12 / 76, rel=0.2)


@pytest.mark.parametrize(("pods", "reports"), [(1, 1.5), (1, 0), (6, 0)])
def test_a_backlog_behind_tasks_of_doubtful_origin_gets_one_pod_to_show_its_durations(pods, reports):
    planner, full = Planner(), Capacity(pods, 0, 4, prefetching=True, start_seconds=30)
    for now in range(120):
        backlog = {"queued": 64, "reserved": 16, "has_doubtful_durations": True} if now > 30 else {}
        queues = {
            "default": Seen(running=4 * pods - reports, **backlog),
            "reports": Seen(running=reports, wait_seconds=300),
        }
        plan = planner.step(Goal(30), Observation(now, queues, full))
    assert (plan.replicas, "a free slot will show" in plan.reason) == (pods + 1, True)


MOST = {"arrived": 25, "started": 3, "running": 1, "queued": 25, "reserved": 4}
LOOKS = st.fixed_dictionaries({name: st.integers(0, most) for name, most in MOST.items()})


@given(st.lists(LOOKS, max_size=6), st.booleans())
def test_a_lax_queues_first_tasks_order_no_second_pod_however_their_counts_lag_each_other(looks, prefetching):
    planner, one_slot = Planner(), Capacity(1, 0, 1, prefetching, start_seconds=3)
    for now, counts in enumerate(looks):
        plan = planner.step(Goal(600), Observation(now, {"mail": Seen(**counts)}, one_slot))
        assert plan.replicas <= 1, plan.reason


@pytest.mark.parametrize(("waited", "pods"), [(0, 3), (100, 3), (110, 4)])
def test_a_new_lax_queue_behind_full_slots_gets_its_trial_pod_by_a_quarter_of_its_target(waited, pods):
    planner = Planner()
    for now in range(60):
        queues = {
            "video": Seen(running=12, wait_seconds=math.inf),
            "reports": Seen(queued=50, oldest_seconds=waited),
        }
        plan = planner.step(Goal(600), Observation(now, queues, PODS))
    assert plan.replicas == pods


@pytest.mark.parametrize("mail_has_waited", [4, 6])
def test_a_new_lax_queue_gets_its_trial_pod_at_once_when_a_strict_one_is_late(mail_has_waited):
    usual = {"mail": stream(2, 0.2), "reports": Seen(wait_seconds=300)}
    mail = {"started": 0, "running": 0, "queued": 12, "oldest_seconds": mail_has_waited}
    plan = plan_after(usual, {"mail": mail, "reports": {"running": 12, "queued": 28, "oldest_seconds": 6}})
    assert (plan.replicas > PODS.ready_pods) == (mail_has_waited > 5)


@pytest.mark.parametrize(("rate", "before", "after"), [(2, 0.3, 3), (6, 0.1, 1)])
def test_the_quick_tasks_of_a_single_pod_are_known_within_a_minute_to_have_turned_slow(rate, before, after):
    planner, one_pod = Planner(), PODS._replace(ready_pods=1)
    for now in range(660):
        behind = Seen(rate, 4 / after, running=4, queued=(now - 599) * (rate - 4 / after))
        seen = stream(rate, before) if now < 600 else behind
        plan = planner.step(Goal(60), Observation(now, {"q": seen}, one_pod))
    assert plan.estimates.task_seconds > after / 2
