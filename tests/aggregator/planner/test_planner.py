"""The planner on supplied time: alone, and closed over the simulator's fleet."""

from dataclasses import replace
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from aggregator.planner.bursts import Burst
from aggregator.planner.caps import FIRST_PODS
from aggregator.planner.inputs import Capacity, Estimates, Goal, Observation, QueueObservation
from aggregator.planner.learner import Learner
from aggregator.planner.planner import WHOLE_TRIGGER, Planner
from aggregator.planner.schedules import Schedule
from aggregator.planner.staffing import slots_for_load
from aggregator.simulation.autoscaler import Behaviour
from aggregator.simulation.fleet import PodShape
from aggregator.simulation.policies import TargetWait
from aggregator.simulation.queues import Arrival
from aggregator.simulation.replay import Setup, percentile, replay
from headroom.simulation.workloads import SCENARIOS, Scenario, Stream
from tests.support.records import seen_at

GOAL = Goal(wait_seconds=5)
GIVEN = replace(GOAL, task_seconds=10, slots_per_pod=4)


class Recorded(TargetWait):
    def __init__(self, goal=GOAL, on_look=lambda fleet: None):
        super().__init__(goal)
        self.plans, self.pods, self._on_look = [], [], on_look

    def look(self, fleet):
        self._on_look(fleet)
        metric = super().look(fleet)
        if self.planner.plan:
            self.plans.append(self.planner.plan)
            self.pods.append(fleet.ready_pods + fleet.starting_pods)
        return metric


def run(scenario, *, pods=1, policy=None, arrivals=None):
    policy = policy or Recorded()
    setup = Setup(PodShape(start_seconds=scenario.start_seconds), Behaviour(), pods, scenario.shared_slots)
    return policy, replay(arrivals or scenario.arrivals(Random(1), 10), policy, setup)


def steadily(goal, seconds, planner=None, **seen):
    planner, seen = planner or Planner(), {"arrived": 2, "started": 2, "running": 20} | seen
    start = planner.plan.at + 1 if planner.plan else 0
    return [planner.step(goal, seen_at(start + now, **seen)) for now in range(seconds)]


@pytest.mark.parametrize(("rate", "wait"), [(5, 5), (5, 1), (1, 5)])
def test_the_queueing_model_sizes_a_fixed_fleet_about_right(rate, wait):
    arrivals = Scenario(12_000 / rate, [Stream(rate)]).arrivals(Random(1), 10)
    known = Estimates(rate, rate, 10, 30, 4, True, 0, 0, 0, variability=0.43, hpa_holds=False)
    pods = slots_for_load(10 * rate, known, wait / 10) // 4
    p95 = [
        percentile(replay(arrivals, None, Setup(PodShape(), Behaviour(), n)).waits, 0.95)
        for n in (pods * 3 // 4, pods * 5 // 4 + 1)
    ]
    assert p95[0] > wait > p95[1]


def test_it_learns_rate_and_duration_and_says_so():
    plan = steadily(GOAL, 200, capacity=Capacity(7, slots_per_pod=4))[-1]
    assert (plan.estimates.arrival_rate, plan.estimates.task_seconds) == pytest.approx((2, 10), rel=0.05)
    assert 20 < plan.replicas * 4 <= 32
    assert "tasks a second of" in plan.reason
    assert plan.assumed == ("start_seconds",)


def test_a_steady_load_gets_a_steady_answer():
    assert len({plan.replicas for plan in steadily(GIVEN, 400)[100:]}) == 1


def test_each_override_wins():
    goal = Goal(5, arrival_rate=0, task_seconds=3, start_seconds=7, slots_per_pod=2, burst_slots=60)
    plan = steadily(goal, 60, capacity=Capacity(7, slots_per_pod=4, start_seconds=50))[-1]
    known = plan.estimates
    assert (known.arrival_rate, known.task_seconds, known.start_seconds, plan.replicas) == (0, 3, 7, 30)


def test_burst_slots_replaces_the_standing_slots_that_were_learned():
    policy, _ = run(Scenario(400, [Stream(20, lambda at: 100 < at < 105 or 330 < at < 335, 5, queue="q")]))
    seen = seen_at(policy.plans[-1].at + 1, Capacity(1, 0, 4))
    learned, given = (policy.planner.for_another_goal().step(Goal(6, burst_slots=n), seen) for n in (None, 0))
    assert learned.estimates.burst_slots > given.estimates.burst_slots == 0


def test_a_stored_standing_rate_is_worked_out_again_before_it_is_used():
    stored = Planner({"q": Learner(standing_rate=4, burst_task_seconds=120)}, standing_age=0)
    assert stored.step(GOAL, seen_at(0, Capacity(1, 0, 4))._replace(follows_gap=True)).replicas == 0


def test_a_given_arrival_rate_counts_once_beside_a_queue_whose_schedule_is_remembered():
    learner, goal = Learner(), Goal(5, arrival_rate=100, task_seconds=1)
    runs = [Burst(at, 5, [50]) for at in (-3600, 0)]
    learner.forecast.schedules.known.append(Schedule(3600, runs))
    planner = Planner(learners={"q": learner, WHOLE_TRIGGER: Learner()})
    plan = planner.step(goal, Observation(600, {WHOLE_TRIGGER: QueueObservation()}, Capacity(1, 0, 4)))
    assert ("q" in planner.learners, plan.estimates.arrival_rate) == (True, 100)


def test_max_deliver_rate_is_a_ceiling():
    plan = steadily(replace(GIVEN, max_deliver_rate=2), 10, queued=5000)[-1]
    assert (plan.replicas, plan.saturated) == (5, False)
    assert "maxDeliverRate" in plan.reason


def test_it_orders_few_pods_until_it_has_seen_a_task_run():
    assert steadily(GOAL, 1, arrived=10_000, started=0, running=0, queued=10_000)[-1].replicas == FIRST_PODS


def test_tasks_too_short_to_be_seen_running_need_one_pod():
    assert (
        steadily(GOAL, 60, arrived=200, started=200, running=0, capacity=Capacity(1, 0, 4))[-1].replicas == 1
    )


def test_scheduled_tasks_get_their_pods_before_they_are_due():
    assert steadily(GIVEN, 1, arrived=0, started=0, running=0, imminent=240)[-1].replicas == 10


def test_starting_pods_are_not_ordered_twice():
    seen = {"arrived": 0, "started": 0, "running": 0, "queued": 480}
    wanted = [
        steadily(GIVEN, 60, **seen, capacity=Capacity(starting_pods=pods))[-1].replicas for pods in (0, 4, 20)
    ]
    assert wanted == sorted(wanted, reverse=True)
    assert wanted[0] == 20


def test_two_pools_split_a_queue_and_one_makes_up_for_the_other():
    alone = steadily(GIVEN, 100, arrived=10, started=10, running=100)[-1].replicas

    def beside(seconds, **capacity):
        return steadily(GIVEN, seconds, arrived=10, started=10, running=100, capacity=Capacity(**capacity))[
            -1
        ].replicas

    assert beside(100, fixed_slots=40) == alone - 10
    assert beside(100, peers=1, peer_slots=0) == pytest.approx(alone / 2, abs=1)
    assert beside(300, peers=1, peer_slots=2 * alone) == pytest.approx(alone / 2, abs=1)
    assert beside(300, peers=1, peer_slots=8) == pytest.approx(alone - 2, abs=1)


def test_bursts_every_six_minutes_with_slow_pods_meet_the_target_under_the_default_window():
    _, result = run(replace(SCENARIOS["bursts"], seconds=3000), policy=Recorded(Goal(30)))
    assert percentile(result.waits[len(result.waits) // 2 :], 0.95) <= 30


@pytest.mark.parametrize(("task_seconds", "most_pods"), [(60, 6), (280, 10)])
def test_batches_of_long_tasks_get_slots_for_their_tasks_and_not_for_their_rate(task_seconds, most_pods):
    arrivals = [Arrival(60 + 300 * batch + at / 20, task_seconds) for batch in range(8) for at in range(20)]
    setup = Setup(PodShape(prefetch_multiplier=0), Behaviour(), 5)
    result = replay(arrivals, policy := Recorded(Goal(10)), setup)
    assert max(policy.pods) <= most_pods
    assert max(result.waits[80:]) <= 10


def test_batches_of_short_tasks_do_not_keep_a_fleet_only_because_they_fill_it():
    arrivals = [Arrival(60 * batch, 1) for batch in range(1, 30) for _ in range(200)]
    policy, result = run(SCENARIOS["steady"], pods=20, policy=Recorded(Goal(30)), arrivals=arrivals)
    assert max(policy.pods[-300:]) <= 3
    assert percentile(result.waits, 0.95) <= 30


def test_two_long_tasks_on_a_new_queue_need_one_pod():
    planner, pod = Planner(), Capacity(1, 0, 4)
    steadily(GOAL, 1, planner, arrived=2, started=2, running=2, capacity=pod)
    plans = steadily(GOAL, 120, planner, arrived=0, started=0, running=2, capacity=pod)
    assert {plan.replicas for plan in plans} == {1}


def test_it_goes_to_zero_and_wakes_remembering_the_pods_size():
    policy, _ = run(Scenario(2000, [Stream(2, lambda at: at < 300 or at > 1900)]), pods=0)
    assert (policy.pods[1800], policy.plans[1800].replicas) == (0, 0)
    assert policy.plans[1800].estimates.slots_per_pod == 4
    assert policy.plans[1915].replicas > 1


def test_a_saturated_database_is_noticed_backed_off_from_probed_and_recovered_from():
    def mend(fleet):
        fleet.shared_slots = None if fleet.now > 1800 else 40

    policy, _ = run(
        replace(SCENARIOS["saturated-database"], seconds=3600), pods=9, policy=Recorded(on_look=mend)
    )
    saturated = [plan for plan in policy.plans if plan.saturated]
    assert 300 < saturated[0].at < 600
    assert "downstream" in saturated[0].reason
    assert 10 <= min(policy.pods[600:1800]) <= 14
    assert any("trying a few more" in plan.reason for plan in saturated)
    assert max(policy.pods[1800:]) > 25
    assert not policy.plans[-1].saturated


def test_tasks_that_merely_grow_longer_get_their_pods():
    arrivals = [Arrival(at / 2, 5 if at < 1200 else 60) for at in range(4800)]
    setup = Setup(PodShape(prefetch_multiplier=0), Behaviour(stabilization_seconds=30), 4)
    result = replay(arrivals, policy := Recorded(), setup)
    assert min(policy.pods[800:2300]) >= 30
    assert max(result.waits[3600:]) < 5


def test_a_stored_planner_carries_on_as_if_it_had_not_stopped():
    adapter, planner = TypeAdapter(Planner), Planner()
    steadily(GOAL, 300, planner, queued=40, capacity=Capacity(5, slots_per_pod=4))
    restored = adapter.validate_json(adapter.dump_json(planner))
    assert steadily(GOAL, 50, restored, arrived=9) == steadily(GOAL, 50, planner, arrived=9)


AMOUNT = st.just(0) | st.floats(0, 1e7)
SEEN = st.tuples(st.floats(-20, 600), AMOUNT, AMOUNT, AMOUNT, AMOUNT, AMOUNT, st.integers(0, 1000))


@given(st.floats(0.001, 1e6), st.lists(SEEN, max_size=30))
def test_any_history_gives_a_plan_with_pods_for_waiting_work(wait, history):
    planner, now = Planner(), 0
    for gap, arrived, started, running, queued, reserved, pods in history:
        counts = {"arrived": arrived, "started": started, "running": running, "reserved": reserved}
        seen = seen_at(now := now + gap, Capacity(pods, 0, 4), queued=queued, **counts)
        assert planner.step(Goal(wait), seen).replicas >= (queued >= 1)


def test_one_task_that_runs_for_hours_keeps_one_pod():
    planner = Planner()
    assert steadily(GIVEN, 5, planner, arrived=0, started=0, running=1)[-1].replicas == 1


@pytest.mark.parametrize("least", [1, 3])
def test_longer_tasks_on_a_few_large_pods_are_not_held_down(least):
    arrivals = [Arrival(at / 2, 1) for at in range(1200)] + [Arrival(600 + at / 3, 12) for at in range(6000)]
    policy = Recorded()
    result = replay(
        arrivals, policy, Setup(PodShape(8, prefetch_multiplier=0), Behaviour(min_replicas=least), least)
    )
    assert policy.pods[-1] >= 5
    assert max(result.waits[-600:]) < 10


def test_a_limit_met_by_tasks_that_were_never_seen_running_still_leaves_a_pod():
    planner = Planner()
    steadily(GOAL, 120, planner, arrived=5, started=5, running=0, capacity=Capacity(1, 0, 4))
    for pods in (1, 3, 3, 3):
        seen = {"arrived": 200, "started": 100, "queued": 30_000, "capacity": Capacity(pods, 0, 4)}
        plan = steadily(GOAL, 90, planner, running=4 * pods, **seen)[-1]
    assert (plan.saturated, 1 <= plan.replicas <= 2) == (True, True)
    assert "tries fewer slots" in plan.reason

    plan = steadily(GOAL, 120, planner, running=8, **seen | {"capacity": Capacity(2, 0, 4)})[-1]
    assert ("would not help" in plan.reason, 1 <= plan.replicas <= 2) == (True, True)


@pytest.mark.parametrize("wait", [5, 300])
@pytest.mark.parametrize("rate", [0.03, 0.15, 0.3, 2])
def test_a_plan_that_has_gone_to_zero_stays_there_until_a_task_comes(rate, wait):
    for seed in range(4):
        planner, random, plans = Planner(), Random(seed), []
        for now in range(0, 2000, 2):
            tasks = int(2 * rate + random.random()) * (now < 360)
            seen = {"q": QueueObservation(arrived=tasks, started=tasks, running=tasks / 2)}
            plans.append(planner.step(Goal(wait), Observation(now, seen, Capacity(1, 0, 4))).replicas)
        after = plans[180:]
        assert not any(after[after.index(0) :]), seed
