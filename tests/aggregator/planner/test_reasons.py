"""A plan's reason agrees with what is true in a simulated run, whatever the traffic."""

import re
from random import Random

import pytest

from aggregator.planner.inputs import Capacity, Goal, Observation, QueueObservation
from aggregator.planner.planner import Planner
from aggregator.simulation.autoscaler import Behaviour
from aggregator.simulation.fleet import PodShape
from aggregator.simulation.policies import TargetWait
from aggregator.simulation.queues import Arrival
from aggregator.simulation.replay import Setup, replay


def steps_of(seed, monkeypatch):
    """Each observation with its plan, through ten minutes of stretches that are quiet, steady or a flood."""
    random, arrivals, steps, conclude = Random(seed), [], [], Planner.conclude
    for start in range(0, 600, 60):
        rate, seconds = random.choice([(0, 0), (1, 60), (3, 60), (20, 5)]) if start else (10, 5)
        times = sorted(start + random.uniform(0, seconds) for _ in range(rate * seconds))
        arrivals += [Arrival(at, random.uniform(1, 8)) for at in times]

    def noted(planner, seen, assessment):
        steps.append((seen, plan := conclude(planner, seen, assessment)))
        return plan

    monkeypatch.setattr(Planner, "conclude", noted)
    behaviour = Behaviour(stabilization_seconds=30, min_replicas=0, max_replicas=random.choice([3, 100]))
    shape = PodShape(4, 30, random.choice([0, 4]))
    replay(arrivals, TargetWait(Goal(5), {}, clock_offset=0), Setup(shape, behaviour, 0))
    return steps


@pytest.mark.parametrize("seed", range(12))
def test_a_reason_agrees_with_the_counts_and_with_where_the_pool_is_going(seed, monkeypatch):
    minimums = []
    for seen, plan in steps_of(seed, monkeypatch):
        [queue], pods = seen.queues.values(), seen.capacity.ready_pods + seen.capacity.starting_pods
        if found := re.search(r"going down to (\d+)", plan.reason):
            assert int(found[1]) < plan.replicas <= pods
        if "there is no work" in plan.reason:
            assert (queue.queued, queue.running - queue.running_draining, plan.replicas) == (0, 0, 0)
        if "maxReplicaCount" in (plan.shortfall or ""):
            assert "no more than 3 pods" in plan.shortfall
        minimums += map(int, re.findall(r"minReplicaCount of (\d+)", plan.shortfall or ""))
    assert minimums == sorted(minimums)


def test_a_plan_for_prefetched_tasks_says_so():
    planner, queue = Planner(), QueueObservation(arrived=0.1, started=4, running=40, reserved=160)
    for now in range(120):
        plan = planner.step(Goal(5), Observation(now, {"q": queue}, Capacity(10, 0, 4, prefetching=True)))
    assert plan.replicas > 10
    assert "160 prefetched tasks" in plan.reason


def plan_beside_a_throttled_queue(mail_rate, **goal):
    planner, capacity = Planner(), Capacity(1, 0, 4, prefetching=False)
    mail = QueueObservation(mail_rate, mail_rate, running=mail_rate, wait_seconds=1)
    reports = QueueObservation(0.02, 0.02, running=0.02, reserved=3, wait_seconds=3600, is_throttled=True)
    for now in range(120):
        plan = planner.step(Goal(30, **goal), Observation(now, {"mail": mail, "reports": reports}, capacity))
    return plan


def test_a_throttled_queue_leaves_the_others_the_pods_that_they_need_and_is_still_told_of():
    plans = [plan_beside_a_throttled_queue(*each) for each in [(0.2,), (3.5,)]]
    plans.append(plan_beside_a_throttled_queue(0.2, burst_slots=20))
    assert [each.replicas for each in plans] == [1, 2, 5]
    assert all('"reports" has 3 tasks waiting beside' in each.reason for each in plans)


def test_a_reason_does_not_give_the_pools_load_as_one_queues():
    assert plan_beside_a_throttled_queue(0.2).reason.startswith("""for "mail", the pool's 0.2""")
