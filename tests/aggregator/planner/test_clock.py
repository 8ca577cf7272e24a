"""Bursts and waves that recur, closed over the simulator's fleet with the tap and the short window."""

import math
import re
from random import Random

import pytest
from pydantic import TypeAdapter

from aggregator.planner.arrivals import BUCKET_SECONDS
from aggregator.planner.bursts import Burst
from aggregator.planner.inputs import Goal
from aggregator.planner.planner import Planner
from aggregator.planner.schedules import Schedules
from aggregator.simulation.autoscaler import SCALE_DOWN_SECONDS, Behaviour
from aggregator.simulation.fleet import PodShape
from aggregator.simulation.policies import TargetWait
from aggregator.simulation.queues import Arrival
from aggregator.simulation.replay import Setup, percentile, replay
from headroom.simulation.workloads import Scenario, Stream
from tests.support.records import seen_at

WAIT = 30
SHAPE = PodShape(start_seconds=60, prefetch_multiplier=0, is_tapped=True)


class Watched(TargetWait):
    """Keeps each plan, and is stored and read back every few minutes as across a restart."""

    adapter = TypeAdapter(Planner)

    def __init__(self, goal):
        super().__init__(goal)
        self.plans = []

    def look(self, fleet):
        if round(fleet.now) % 293 == 0:
            self.planner = self.adapter.validate_json(self.adapter.dump_json(self.planner))
        metric, self.fleet = super().look(fleet), fleet
        self.plans.append(self.planner.plan)
        return metric


class Outcome:
    def __init__(self, arrivals, *, wait=WAIT, least=1, most=100, **given):
        behaviour = Behaviour(15, 0.1, SCALE_DOWN_SECONDS, 60, least, most, scale_up_pods=most)
        self.policy = Watched(Goal(wait, **given))
        self.run = replay(sorted(arrivals), self.policy, Setup(SHAPE, behaviour, least))

    def p95(self, since, until=math.inf):
        fleet = self.policy.fleet
        waits = zip(fleet.started, fleet.waits, strict=True)
        return percentile([wait for task, wait in waits if since <= task.at < until], 0.95)

    def pods(self, since, until):
        return [replicas for at, _, replicas in self.run.timeline if since <= at < until]


def bursts(times, tasks=200, seconds=6):
    random = Random(len(times))
    return [
        Arrival(at + random.uniform(0, 6), random.uniform(seconds / 2, 1.5 * seconds))
        for at in times
        for _ in range(round(tasks * random.uniform(0.9, 1.1)))
    ]


def trickle(seconds):
    return Scenario(seconds, [Stream(0.1, task_seconds=2)]).arrivals(Random(0))


@pytest.mark.parametrize(("period", "first_met"), [(300, 3), (433, 4), (1800, 3)])
def test_a_burst_is_met_once_it_has_shown_its_period_and_its_pods_go_just_after(period, first_met):
    times = [200 + period * run for run in range(6)]
    outcome = Outcome(bursts(times) + trickle(times[-1] + 60))
    assert outcome.p95(times[0], times[0] + 10) > WAIT >= outcome.p95(times[first_met - 1])
    assert set(outcome.pods(times[-2] + 130, times[-1] - 100)) == {1}


@pytest.mark.parametrize("period", [60, 120, 240])
def test_a_short_period_is_learned_as_one_schedule(period):
    times = [200 + period * run for run in range(12)]
    outcome = Outcome(bursts(times, 60, 3) + trickle(times[-1]), wait=20)
    [schedule] = outcome.policy.planner.learners["celery"].forecast.schedules.known
    assert schedule.period_seconds == pytest.approx(period, abs=BUCKET_SECONDS)
    assert outcome.p95(times[6]) <= 20


def test_a_daily_burst_wakes_a_pool_from_zero_and_is_announced():
    times = [14 * 3600 + 86400 * day for day in range(3)]
    planner, goal = Planner(), Goal(WAIT, task_seconds=5, start_seconds=90, slots_per_pod=4)
    for at in times[:2]:
        for now in range(at - 300, at + 300):
            planner.step(goal, seen_at(now, arrived=600 * (now == at + 1)))
    plans = {now: planner.step(goal, seen_at(now)) for now in range(times[2] - 300, times[2])}
    early, due = plans[times[2] - 200], plans[times[2] - 100]
    assert (early.replicas, 20 <= due.replicas <= 30) == (0, True)
    assert early.expects == f"about 600 tasks at 14:00 UTC; starting {due.replicas} pods at 13:57 UTC"


def test_a_burst_on_each_weekday_is_expected_on_monday_too():
    schedules = Schedules()
    for day in range(5):
        schedules.add(Burst(day * 86400, BUCKET_SECONDS, [500]), short_period=270)
    assert [each.time_near(7 * 86400) for each in schedules.known] == [pytest.approx(7 * 86400)]


@pytest.mark.parametrize("shift", [-3600, 3600])
@pytest.mark.parametrize("day", [4, 7], ids=["midweek", "over a weekend"])
def test_a_daily_burst_is_expected_again_the_day_after_a_change_of_clocks(day, shift):
    schedules = Schedules()
    for at in (86400 * each + shift * (each == day) for each in [*range(min(day, 5)), day]):
        schedules.add(Burst(at, BUCKET_SECONDS, [500]), short_period=270)
    due_at = 86400 * (day + 1) + shift
    assert [each.times[0] for each in schedules.known if each.time_near(due_at)] == [pytest.approx(due_at)]


@pytest.mark.parametrize(("offset", "tasks"), [(3600, 500), (-3600, 50), (-3600, 5000), (-7200, 500)])
def test_another_burst_near_a_daily_one_is_not_taken_for_a_change_of_clocks(offset, tasks):
    schedules = Schedules()
    for at, count in sorted([*((86400 * day, 500) for day in range(5)), (4 * 86400 + offset, tasks)]):
        schedules.add(Burst(at, BUCKET_SECONDS, [count]), short_period=270)
    assert [each.times[0] for each in schedules.known] == [pytest.approx(5 * 86400)]


def test_jitter_and_a_skipped_run_are_coped_with():
    random = Random(1)
    times = [300 + 900 * run + random.uniform(-25, 25) for run in range(10) if run != 6]
    assert Outcome(bursts(times) + trickle(times[-1])).p95(times[3]) <= WAIT


@pytest.mark.parametrize("offset", [0, 250], ids=["together", "apart"])
def test_two_schedules_on_one_queue_each_get_their_own_pods(offset):
    small, large = [600 * run for run in range(1, 18)], [1800 * run + offset for run in range(1, 6)]
    outcome = Outcome(bursts(small, 100) + bursts(large, 400) + trickle(small[-1]))
    assert outcome.p95(large[2] + 200) <= WAIT
    assert max(outcome.pods(small[-1] - 100, small[-1])) < max(outcome.pods(large[-1] - 100, large[-1])) / 2


def test_a_schedule_that_moves_is_followed_and_one_that_stops_is_paid_for_twice_at_most():
    times = [600 * run + 220 * (run > 4) for run in range(1, 10)]
    outcome = Outcome(bursts(times) + trickle(times[-1] + 3000))
    assert outcome.p95(times[7]) <= WAIT
    assert set(outcome.pods(times[-1] + 2 * 600 + 120, math.inf)) == {1}


def test_the_pods_for_a_long_run_go_soon_after_it_has_failed_to_come():
    runs = Scenario(4000, [Stream(3, lambda at: at > 1200 and at % 1200 < 400, 5)]).arrivals(Random(0))
    outcome = Outcome(runs + trickle(5400), burst_slots=0)
    assert min(outcome.pods(4760, 4830)) > 2
    assert set(outcome.pods(4950, math.inf)) == {1}


@pytest.mark.parametrize(
    "share",
    [lambda at: 1 if at % 1200 > 700 else 0.15, lambda at: 0.55 - 0.45 * math.cos(at / 1200 * math.tau)],
    ids=["square", "sine"],
)
def test_a_wave_gets_its_pods_ahead_of_its_rise_and_gives_them_up_in_between(share):
    outcome = Outcome(Scenario(7300, [Stream(5, share)]).arrivals(Random(0), 8), wait=5)
    pods = outcome.pods(3700, math.inf)
    assert (outcome.p95(3700) <= 5, min(pods) < max(pods) / 2) == (True, True)


def test_a_run_that_builds_up_gets_its_pods_as_it_grows():
    ramp = Stream(8, lambda at: (at % 1800 - 1200) / 400 * (1200 < at % 1800 < 1600))
    outcome = Outcome(Scenario(12_600, [ramp]).arrivals(Random(0), 8), wait=10)
    early, late = (max(outcome.pods(at - 30, at)) for at in (12_000, 12_400))
    assert (outcome.p95(10_800) <= 10, 0 < early < late / 2) == (True, True)


@pytest.mark.parametrize(("tasks", "seconds"), [(100, 5), (600, 20), (40, 100)])
def test_the_pods_for_a_lone_burst_are_gone_within_five_minutes(tasks, seconds):
    outcome = Outcome(bursts([900], tasks, seconds) + trickle(2400), wait=10)
    assert max(outcome.pods(900, 1200)) > 4
    assert set(outcome.pods(900 + 300 + seconds, math.inf)) == {1}


def test_a_load_that_runs_for_twenty_minutes_of_each_thirty_is_not_planned_for_twice():
    stream = Stream(1, lambda at: at % 1800 > 600, task_seconds=20)
    outcome = Outcome(Scenario(7200, [stream]).arrivals(Random(0)))
    assert outcome.p95(6000) <= WAIT
    assert max(outcome.pods(6000, 7200)) <= 7


def test_a_load_that_pauses_briefly_is_not_taken_to_come_back_on_top_of_itself():
    stream = Stream(3, lambda at: at % 1200 > 60, task_seconds=8)
    outcome = Outcome(Scenario(6240, [stream]).arrivals(Random(0)))
    assert outcome.p95(4800) <= WAIT
    assert max(outcome.pods(5400, math.inf)) <= 8


def test_a_load_that_steps_up_just_before_a_run_is_planned_for_beside_it():
    step = Scenario(3000, [Stream(6, lambda at: 1 if at > 2460 else 1 / 6)]).arrivals(Random(0), 10)
    outcome = Outcome(bursts([300, 900, 1500, 2100, 2700], 120, 10) + step, wait=5)
    assert outcome.p95(2700, 2760) <= 5


def test_runs_that_two_queues_have_at_the_same_time_are_added_up():
    runs = bursts(range(300, 2200, 600), 60, 20)
    apart, as_one = (
        max(Outcome(runs + [each._replace(queue=queue) for each in runs], wait=5).pods(2000, 2100))
        for queue in ("other", runs[0].queue)
    )
    assert apart == pytest.approx(as_one, abs=1)
    assert as_one > 25


def test_bursts_at_random_times_rarely_pass_for_a_schedule():
    random, schedules, at, found = Random(0), Schedules(), 0, 0
    for _ in range(300):
        burst = Burst(at := at + 60 + random.expovariate(1 / 900), 5, [random.uniform(50, 500)])
        before = len([each for each in schedules.known if not each.has_lapsed(at)])
        schedules.add(burst, short_period=270)
        found += len(schedules.known) > before
    assert found < 20


@pytest.mark.parametrize(("limit", "setting"), [({"least": 0}, "least"), ({"most": 3}, "most")])
def test_a_target_that_is_out_of_reach_is_told_with_a_setting_that_meets_it(limit, setting):
    stream = Scenario(1500, [Stream(3, lambda at: at > 400)]).arrivals(Random(0), 8)
    arrivals = bursts([400, 1500], 40) if setting == "least" else stream
    missed = Outcome(arrivals, wait=10, **limit)
    words = {"least": "minReplicaCount", "most": "maxReplicaCount"}[setting]
    pods = int(re.search(rf"{words} of (\d+)", missed.policy.shortfall)[1])
    assert missed.p95(900) > 10 >= Outcome(arrivals, wait=10, **{setting: pods}).p95(900)
    assert pods <= 9


def test_pods_that_take_longer_to_start_than_is_known_are_soon_ordered_earlier():
    times = [900 * run for run in range(1, 9)]
    outcome = Outcome(bursts(times) + trickle(times[-1]), start_seconds=5)
    assert outcome.p95(times[2], times[2] + 10) > WAIT >= outcome.p95(times[5])


def test_a_schedule_of_long_tasks_among_quick_ones_is_sized_by_its_own():
    times = [1800 * run for run in range(1, 5)]
    assert Outcome(bursts(times, 20, 300) + trickle(times[-1] + 100)).p95(times[2]) <= WAIT


@pytest.mark.parametrize("seconds", [10, 60])
def test_the_duration_of_a_bursts_tasks_is_told_from_those_of_a_busy_stream_beside_it(seconds):
    stream = Scenario(3300, [Stream(8, task_seconds=0.3)]).arrivals(Random(0))
    outcome = Outcome(bursts(range(300, 3100, 450), 100, seconds) + stream, wait=10)
    [schedule] = outcome.policy.planner.learners["celery"].forecast.schedules.known
    assert all(2 / 3 < each.task_seconds / seconds < 3 / 2 for each in schedule.runs)
    assert outcome.p95(1600) <= 10
