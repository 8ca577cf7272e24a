"""Pools that serve several queues, on supplied time: alone, and closed over the simulator's fleet."""

import math
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggregator.planner.inputs import Capacity, Goal, Observation
from aggregator.planner.inputs import QueueObservation as Seen
from aggregator.planner.planner import Planner
from aggregator.planner.sharing import MAX_PLANNED_QUEUES, planned_as
from aggregator.simulation.autoscaler import Behaviour
from aggregator.simulation.fleet import PodShape
from aggregator.simulation.policies import TargetWait
from aggregator.simulation.queues import Arrival
from aggregator.simulation.replay import Setup, percentile, replay
from headroom.simulation.workloads import Beat, Scenario, Stream
from tests.support.planned import PODS, plan_after, stream
from tests.support.simulated import tapped_pool


def test_a_backlog_is_worth_its_own_tasks_and_not_those_that_hold_the_slots():
    usual = {"default": stream(0.2, 2, wait_seconds=30), "reports": stream(0.2, 55, wait_seconds=300)}
    plan = plan_after(usual, {"default": {"queued": 80}})
    assert plan.replicas <= PODS.ready_pods + 2
    assert [each.task_seconds for _, each in plan.queues] == pytest.approx([2, 55], rel=0.1)


def test_a_backlog_is_worth_the_durations_of_the_names_in_it():
    quick, slow = (
        plan_after({"q": stream(2, 5)}, {"q": {"queued": 500, "queued_mix": [(1, seconds)]}}).replicas
        for seconds in (0.01, 30)
    )
    assert (quick <= 4, slow > 50) == (True, True)


def test_a_lax_backlog_orders_few_pods_unless_it_would_hold_the_slots_of_a_strict_queue():
    def plan(mail):
        usual = {"mail": mail, "reports": stream(0.5, 10, wait_seconds=600, weight=1)}
        return plan_after(usual, {"reports": {"queued": 300}})

    idle, first, in_turn = map(plan, [stream(0, 0), stream(4, 0.5, weight=1000), stream(4, 0.5, weight=1)])
    assert (idle.replicas <= 3, first.replicas <= 4, in_turn.replicas >= 10) == (True, True, True)
    assert in_turn.reason.startswith('for "mail"')
    assert '"reports"' in in_turn.reason and "sharing the pool makes that dear" in in_turn.reason
    assert "dear" not in idle.reason


@pytest.mark.parametrize(("seconds", "most_pods"), [(0.5, 3), (2, 20)])
def test_a_lax_backlog_is_hurried_only_if_its_tasks_make_a_strict_queue_late_in_prefetch(seconds, most_pods):
    sources = [Stream(2, task_seconds=0.5, queue="mail"), Stream(0.2, task_seconds=seconds, queue="reports")]
    usual = Scenario(3000, sources).arrivals(Random(0))
    backlog = [Arrival(300, seconds, "reports", "task-1")] * round(4000 / seconds)
    setup = Setup(PodShape(), Behaviour(min_replicas=1), 1)
    run = replay(sorted(usual + backlog), TargetWait(Goal(5), {"reports": 1800}), setup)
    assert percentile(run.waits_by_queue["mail"], 0.95) <= 5
    assert max(replicas for *_, replicas in run.timeline) <= most_pods


def test_a_lax_queues_new_load_is_planned_for_at_once_only_where_it_takes_a_strict_queues_slots():
    def rate(mail):
        planner = Planner()
        for now in range(1500):
            is_loaded = now < 300 or now >= 1480
            reports = stream(2 * is_loaded, 10, wait_seconds=600, weight=1)
            plan = planner.step(Goal(5), Observation(now, {"mail": mail, "reports": reports}, PODS))
        return dict(plan.queues)["reports"].arrival_rate

    idle, first, in_turn = map(rate, [stream(0, 0), stream(4, 0.5, weight=1000), stream(4, 0.5, weight=1)])
    assert (idle < 0.2, first < 0.7, in_turn) == (True, True, pytest.approx(2, rel=0.2))


def test_a_strict_queue_meets_its_target_beside_a_lax_one_whose_load_comes_and_goes():
    reports = Stream(1, lambda at: at % 1500 > 900, task_seconds=9, queue="reports")
    arrivals = Scenario(5400, [Stream(3, task_seconds=1, queue="mail"), reports]).arrivals(Random(0))
    setup = tapped_pool(3, warm_up_seconds=600)
    run = replay(arrivals, TargetWait(Goal(5), {"mail": 5, "reports": 300}), setup)
    assert percentile(run.waits_by_queue["mail"], 0.95) <= 5


def test_a_scheduled_run_that_fits_in_the_room_which_another_queue_leaves_adds_no_pod():
    sources = [Stream(2, lambda at: at % 900 > 500, 0.4, queue="a"), Stream(2, task_seconds=0.4, queue="b")]
    policy = TargetWait(Goal(10))
    setup = Setup(PodShape(4, 30, 0, is_tapped=True), Behaviour(min_replicas=1), 1)
    run = replay(Scenario(3600, sources).arrivals(Random(0)), policy, setup)
    assert policy.planner.plan.coming
    assert {replicas for *_, replicas in run.timeline} == {1}


def test_a_strict_queue_that_is_not_in_use_does_not_hurry_the_runs_of_a_lax_one():
    reports = Scenario(3700, [Beat(900, 100, 4, 60, queue="reports")]).arrivals(Random(0))
    policy = TargetWait(Goal(5), {"mail": 5, "reports": 900}, period_seconds=5)
    run = replay([Arrival(1, 0.5, "mail"), *reports], policy, tapped_pool(1))
    assert policy.planner.plan.coming
    assert max(replicas for at, _, replicas in run.timeline if at > 3000) <= 3


def test_a_lax_queues_run_is_provided_for_when_a_strict_queues_comes_with_it():
    beats = [Beat(600, 300, 5, 2, queue="mail"), Beat(600, 200, 5, 10, queue="reports")]
    setup = tapped_pool(1, warm_up_seconds=2700)
    policy = TargetWait(Goal(10), {"mail": 10, "reports": 300}, period_seconds=5)
    run = replay(Scenario(6100, beats).arrivals(Random(0)), policy, setup)
    assert percentile(run.waits_by_queue["mail"], 0.95) <= 10


def test_a_lax_backlog_of_long_tasks_does_not_take_the_pods_that_a_strict_queues_run_needs():
    mail = Scenario(3100, [Beat(600, 300, 5, 2, queue="mail")]).arrivals(Random(0))
    reports = [Arrival(at, 60, "reports") for at in [*range(0, 3000, 20), *[2920] * 60]]
    policy = TargetWait(Goal(5), {"mail": 5, "reports": 900}, period_seconds=5)
    run = replay(sorted(mail + reports), policy, tapped_pool(1, warm_up_seconds=2950))
    assert percentile(run.waits_by_queue["mail"], 0.95) <= 5


def test_a_queue_that_only_shares_the_workers_takes_its_slots_and_orders_none():
    usual = {"mine": stream(0.1, 0.01), "other": stream(1, 3, wait_seconds=math.inf)}
    plan = plan_after(usual, {"mine": {"queued": 200}})
    assert plan.replicas <= 2
    assert dict(plan.queues)["mine"].task_seconds < 0.1
    assert plan_after(usual, {"other": {"queued": 100_000}}).replicas <= 2


@pytest.mark.parametrize(
    "order",
    [(), (("mail", 0), ("reports", 0)), (("reports", 0), ("mail", 0)), (("mail", 5), ("reports", 1))],
    ids=["in turn", "mail first", "mail last", "by weight"],
)
def test_each_queue_meets_its_own_target_however_the_worker_picks(order):
    sources = [Stream(2, task_seconds=1, queue="mail"), Beat(900, 150, 5, 10, queue="reports")]
    targets = {"mail": 5, "reports": 300}
    setup = tapped_pool(2, warm_up_seconds=2000, order=order)
    run = replay(Scenario(4400, sources).arrivals(Random(0)), TargetWait(Goal(5), targets), setup)
    assert all(percentile(waits, 0.95) <= targets[name] for name, waits in run.waits_by_queue.items())
    assert run.pod_seconds / run.seconds < max(pods for at, _, pods in run.timeline if at > 2000) * 0.7


@given(st.lists(st.floats(0.001, 30 * 86400) | st.just(math.inf), min_size=1, max_size=200))
def test_any_number_of_queues_is_planned_as_a_few_with_no_target_loosened(seconds):
    targets = {str(number): each for number, each in enumerate(seconds)}
    parts = planned_as(targets).values()
    assert sorted(name for names, _ in parts for name in names) == sorted(targets)
    assert all(target <= targets[name] <= 2 * target for names, target in parts for name in names)
    assert len(parts) <= 1.5 * MAX_PLANNED_QUEUES


AMOUNT = st.just(0) | st.floats(0.001, 1e6)
SEEN = st.builds(
    lambda counts, wait, weight: Seen(*counts, wait_seconds=wait, weight=weight),
    st.tuples(AMOUNT, AMOUNT, AMOUNT, st.just(0), AMOUNT, AMOUNT, AMOUNT),
    st.sampled_from([0.001, 5, 1e6, math.inf]),
    st.sampled_from([1e-150, 0.001, 1, 8]),
)


@given(
    st.lists(
        st.tuples(st.floats(0, 12), st.dictionaries(st.sampled_from("abc"), SEEN, min_size=1)), max_size=20
    )
)
def test_any_history_of_any_queues_gives_a_plan_with_pods_for_waiting_work(history):
    planner, now = Planner(), 0
    for gap, queues in history:
        plan = planner.step(Goal(5), Observation(now := now + gap, queues, PODS))
        assert plan.replicas >= any(
            each.queued >= 1 and each.wait_seconds < math.inf for each in queues.values()
        )


def test_a_task_on_another_queue_does_not_make_a_throttled_backlog_demand():
    usual = {"limited": stream(1, 2, queued=50_000, is_throttled=True), "mail": stream(1, 1)}
    assert plan_after(usual, {"mail": {"queued": 1}}).replicas == PODS.ready_pods


@pytest.mark.parametrize("quick", ["a", "z"])
def test_max_deliver_rate_goes_by_the_tasks_that_are_starting(quick):
    queues = {quick: Seen(queued_mix=[(1, 0.1)]), "slow": Seen(queued=2000, queued_mix=[(1, 60)])}
    seen = Observation(0, dict(sorted(queues.items())), PODS)
    assert Planner().step(Goal(60, max_deliver_rate=5), seen).replicas == 5 * 60 / 4


@pytest.mark.parametrize(("wait", "pods"), [(math.inf, 0), (600, 1)])
def test_a_queue_that_is_no_longer_seen_keeps_its_own_target(wait, pods):
    planner, idle = Planner(), {"mine": Seen()}
    for now in range(0, 3600, 5):
        tasks = 100 * (now % 900 == 100)
        other = Seen(tasks, tasks, running=tasks / 5, wait_seconds=wait)
        planner.step(Goal(5), Observation(now, idle | {"other": other}, PODS))
    plans = [planner.step(Goal(5), Observation(now, idle, PODS)) for now in range(3600, 4000, 5)]
    assert max(each.replicas for each in plans) == pods


def test_a_burst_that_was_held_back_keeps_no_slots_once_it_is_purged():
    planner, plans = Planner(), []
    for now in range(400):
        queue = stream(0.5, 1) if now < 300 else Seen(3000 * (now == 300), queued=3000 * (now < 380))
        queue = queue._replace(is_throttled=306 < now < 380)
        plans.append(planner.step(Goal(10), Observation(now, {"q": queue}, PODS)).replicas)
    assert max(plans[307:]) == PODS.ready_pods


def test_a_throttled_queue_keeps_no_more_pods_than_max_deliver_rate_allows():
    queues = {"paused": Seen(queued=500, is_throttled=True), "q": stream(60, 1)}
    seen = Observation(0, queues, PODS._replace(ready_pods=20))
    assert Planner().step(Goal(10, task_seconds=1, max_deliver_rate=8), seen).replicas == 2


def test_a_lax_queues_short_beat_gets_no_more_pods_than_a_strict_one_needs_and_is_foretold_so():
    sources = [Stream(1, task_seconds=1, queue="mail"), Beat(60, 20, 0, 10, queue="reports")]
    policy = TargetWait(Goal(5), {"reports": 120})
    run = replay(Scenario(2400, sources).arrivals(Random(0)), policy, tapped_pool(4, warm_up_seconds=1200))
    assert percentile(run.waits_by_queue["mail"], 0.95) <= 5
    assert max(replicas for at, _, replicas in run.timeline if at > 1200) == 4
    assert policy.planner.plan.coming[0].pods == 4


@pytest.mark.parametrize(("tasks", "pods"), [(60, 1), (600, 4)])
def test_only_a_backlog_that_outlasts_the_hpas_hold_on_its_pods_renews_it(tasks, pods):
    seen = Observation(0, {"reports": Seen(queued=tasks)}, Capacity(4, 0, 4, start_seconds=30))
    assert Planner().step(Goal(36000, task_seconds=10), seen).replicas == pods


def test_a_lax_queues_beat_that_is_sent_over_a_minute_keeps_no_strict_queue_late():
    sources = [Stream(3, task_seconds=1, queue="mail"), Beat(300, 200, 60, 15, queue="reports")]
    policy = TargetWait(Goal(20), {"reports": 600}, period_seconds=5)
    run = replay(Scenario(3000, sources).arrivals(Random(0)), policy, tapped_pool(4, warm_up_seconds=1500))
    assert percentile(run.waits_by_queue["mail"], 0.95) <= 20


def test_a_run_has_room_for_the_chance_peaks_of_another_queues_long_tasks():
    sources = [Stream(1, task_seconds=30, queue="video"), Beat(300, 400, 5, 0.5, queue="digest")]
    setup = tapped_pool(9, warm_up_seconds=1500, order=(("video", 0), ("digest", 0)))
    waits = []
    for seed in range(3):
        policy = TargetWait(Goal(5), {"video": 5, "digest": 30}, period_seconds=5)
        waits += replay(Scenario(6000, sources).arrivals(Random(seed)), policy, setup).waits_by_queue[
            "digest"
        ]
    assert percentile(sorted(waits), 0.95) <= 30


def test_a_lax_queue_falls_behind_through_a_strict_ones_run_and_saves_pods():
    sources = [Beat(600, 200, 5, 2, queue="mail"), Stream(3, task_seconds=10, queue="reports")]
    setup = tapped_pool(8, warm_up_seconds=2400, order=(("mail", 0), ("reports", 0)))

    def most_pods(lax):
        policy = TargetWait(Goal(30), {"mail": 30, "reports": lax}, period_seconds=5)
        run = replay(Scenario(4200, sources).arrivals(Random(0)), policy, setup)
        assert percentile(run.waits_by_queue["mail"], 0.95) <= 30
        assert percentile(run.waits_by_queue["reports"], 0.95) <= lax
        return max(replicas for at, _, replicas in run.timeline if at > 2400)

    assert most_pods(300) <= most_pods(60) - 2


def test_no_pod_goes_while_a_strict_queue_waits_behind_a_lax_one_of_higher_priority():
    usual = {"push": stream(1, 0.2, wait_seconds=300, weight=1000), "mail": stream(0.2, 1, weight=1)}
    plan = plan_after(usual, {"push": {"queued": 1000}, "mail": {"queued": 3, "oldest_seconds": 14}})
    assert (plan.replicas, plan.reason) == (3, 'for "mail", no pod can be spared with 1,003 tasks waiting')
