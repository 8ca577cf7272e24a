"""Whose tasks fill a worker's slots, and backlogs that wait beside free ones. On supplied time."""

from collections import deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggregator.brokers.samples import QueueSample
from aggregator.fleet.activity import Done, Rows
from aggregator.fleet.stuck import StuckDetector
from aggregator.queues.records import QueueRecords, Sample
from aggregator.queues.shared_slots import SharedSlots
from heartbeat.models import State
from heartbeat.readings import Tally, own_queues
from tests.support.records import NOW, fleet_of, worker


def queues_after(seconds, workers, samples, starts=None):
    """The queues after so many samples, and whether any worker was called stuck."""
    records, detector, queues, stuck = QueueRecords(), StuckDetector(patience_seconds=20), {}, False
    for now in range(int(NOW), int(NOW) + seconds):
        fleet = fleet_of(*workers, now=now)
        stuck |= bool(detector.update(fleet, samples, queues, now))
        queues = records.update(Sample(now, now, fleet, Done(starts or {}, deque(), {}), samples))
    return queues, stuck


def test_a_tapped_workers_tasks_are_those_of_the_queue_that_they_came_from():
    busy = worker(queues=("busy", "idle"), running=3, tallies={"busy": Tally(running=3)})
    queues, _ = queues_after(1, [busy], {"busy": QueueSample(), "idle": QueueSample()})
    assert (queues["busy"].running, queues["idle"].running) == (3, 0)


@pytest.mark.parametrize(
    ("about", "seconds", "starts", "has_doubtful_durations"),
    [
        ({"queues": ("a", "q")}, 3, 1, True),
        ({"queues": ("a", "q")}, 6, 1, False),
        ({"queues": ("a", "q")}, 60, 0, True),
        ({"queues": ("a", "q"), "state": State.STARTING}, 3, 0, False),
        ({"queues": ("a", "q"), "lists_running": True}, 3, 0, False),
        ({"queues": ("q",)}, 3, 0, False),
        ({"queues": ("a", "q"), "tallies": {}}, 3, 0, False),
    ],
)
def test_a_new_backlog_is_not_yet_taken_to_be_like_the_tasks_that_share_its_workers(
    about, seconds, starts, has_doubtful_durations
):
    samples = {"q": QueueSample(queued=200)}
    queues, _ = queues_after(seconds, [worker(running=4, **about)], samples, {("q",): starts})
    assert queues["q"].has_doubtful_durations is has_doubtful_durations


def test_a_shared_workers_starts_are_not_given_to_a_queue_whose_deliveries_others_account_for():
    workers = [worker(queues=("q", "r"), heard=True), worker(tallies={})]
    samples = {"q": QueueSample(delivered=20), "r": QueueSample(delivered=2)}
    queues, _ = queues_after(40, workers, samples, {("q",): 20, ("q", "r"): 2})
    assert [queues[name].flow.deliver_rate for name in "qr"] == pytest.approx([20, 2])


def test_a_late_count_is_not_cut_by_all_that_started_while_some_worker_had_no_tap():
    records, tapped = QueueRecords(), worker(running=4, tallies={"q": Tally(running=4)})
    untapped = worker(running=4)
    for second in range(340):
        now, sample = NOW + second, QueueSample(queued=3000, queued_lag_seconds=60)
        fleet = fleet_of(tapped, *[untapped] * (second < 300), now=now)
        starts = [(0, 20, "", False)] * 5
        done = Done({("q",): 5}, deque([Rows([("q", "task", 5, starts, {}, 0, {})], now, now)]), {})
        queued = records.update(Sample(now, now, fleet, done, {"q": sample}))["q"].tasks.queued
        assert queued > 2700


def test_without_the_tap_a_flood_of_quick_tasks_does_not_take_over_the_slots_of_slow_ones():
    slots = SharedSlots(["quick", "slow"])
    for second in range(300):
        slots.update(4, {"slow": 4 * (second % 60 == 0)}, 1)
    for _ in range(10):
        slots.update(4, {"quick": 50}, 1)
    assert slots.running["slow"] > 3


def test_a_task_that_is_only_assumed_to_run_does_not_go_to_a_queue_whose_tasks_have_all_ended():
    slots = SharedSlots("ab")
    for running, started in ((2, {"a": 3}), (0, {}), (1, {}), (1, {})):
        slots.update(running, started, 2, is_assumed=True)
    assert slots.running == {"a": 0, "b": 0}


@given(st.lists(st.tuples(*[st.integers(0, 5000)] * 3, st.floats(0, 5)), max_size=30))
def test_the_queues_shares_add_up_to_the_running_tasks(history):
    slots = SharedSlots("ab")
    for running, a, b, seconds in history:
        slots.update(running, {"a": a, "b": b}, seconds)
        assert min(slots.running.values()) >= 0
        assert sum(slots.running.values()) == pytest.approx(running, abs=0.01)


@pytest.mark.parametrize(
    ("running", "starts", "seconds", "is_throttled", "is_stuck"),
    [
        pytest.param([1, 0, 0], 1, 30, True, False, id="a limit on the whole queue"),
        pytest.param([1, 1], 1, 3, False, False, id="slots that may just have been filled"),
        pytest.param([4, 4], 1, 30, False, False, id="full workers"),
        pytest.param([1, 1], 400, 30, False, False, id="tiny tasks, fetched flat out"),
        pytest.param([4, 0, 0], 1, 30, False, True, id="stuck workers beside a full one"),
        pytest.param([0], 0, 30, True, True, id="a lone worker that takes nothing"),
    ],
)
def test_a_backlog_beside_free_slots_is_throttled_and_restarts_nothing(
    running, starts, seconds, is_throttled, is_stuck
):
    workers = [worker(running=each, idle=0 if each else 900, rate_limited=(), age=900) for each in running]
    queues, stuck = queues_after(seconds, workers, {"q": QueueSample(queued=500)}, {("q",): starts})
    assert (queues["q"].is_throttled, stuck) == (is_throttled, is_stuck)


@pytest.mark.parametrize(
    ("running", "starts", "is_throttled"),
    [
        pytest.param({"other": 1}, {"other": 40}, True, id="tiny tasks on another queue"),
        pytest.param({"other": 4}, {"other": 2}, True, id="another queue fills the pool"),
        pytest.param({"other": 3}, {"other": 90}, True, id="another queue's backlog is fetched flat out"),
        pytest.param({"other": 3, "q": 1}, {"q": 5}, False, id="it is let go beside another's tasks"),
        pytest.param({"q": 4}, {}, False, id="it is let go, and fills the pool"),
    ],
)
def test_a_paused_queue_stays_throttled_whatever_the_others_do(running, starts, is_throttled):
    records, samples, verdicts = (
        QueueRecords(),
        {"q": QueueSample(queued=500), "other": QueueSample(queued=3 * (starts.get("other") == 90))},
        set(),
    )
    for second in range(60):
        now, (tasks, started) = NOW + second, (running, starts) if second >= 20 else ({}, {})
        tallies = {queue: Tally(running=count) for queue, count in tasks.items()}
        fleet = fleet_of(worker(queues=("q", "other"), running=sum(tasks.values()), tallies=tallies), now=now)
        done = Done({(queue,): count for queue, count in started.items()}, deque(), {})
        queue = records.update(Sample(now, now, fleet, done, samples))["q"]
        verdicts |= {queue.is_throttled} if second >= (20 if is_throttled else 50) else set()
    assert verdicts == {is_throttled}


@pytest.mark.parametrize(
    ("queue", "host", "is_own"),
    [
        ("sidekiq-alive-web-7d9f-x2x", "web-7d9f-x2x", True),
        ("sidekiq_alive-web", "web", True),
        ("celery@web-0.dq2", "web-0", True),
        ("web-0", "web-0", True),
        ("mail", "mail", False),
        ("bulk-mail", "mail", False),
        ("myweb-0", "web-0", False),
        ("web-01", "web-0", False),
    ],
)
def test_a_queue_that_is_named_after_its_pod_is_that_pods_own_unless_it_has_no_other(queue, host, is_own):
    assert own_queues(["default", queue], host) == ({queue} if is_own else set())
    assert not own_queues([queue], host)
