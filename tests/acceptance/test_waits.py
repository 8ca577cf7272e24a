"""The measured wait of real workers, against a ledger of when each task was sent and when it started."""

import math
import time

import pytest

from tests.support.stage import LATE, eventually

EVERY_BROKER, SLOW = pytest.mark.every_broker, pytest.mark.slow
NAMES = {"APP_TASK_NAMES": "short long"}
WITH_TAP, WITHOUT_TAP = (1, 0.1), (3, 0.25)
"""The error allowed: so many seconds or such a share, whichever is larger."""


def true_waits(stage, countdown=0):
    due = {task_id: at + countdown for task_id, at in stage.ledger.sent.items()}
    retried = {entry.task_id: entry.at + 3 for entry in stage.ledger.entries("retried")}
    waits = []
    for entry in stage.ledger.entries("started"):
        waits.append(entry.at - due[entry.task_id])
        due[entry.task_id] = retried.get(entry.task_id, due[entry.task_id])
    return sorted(waits)


def measured(aggregator):
    return aggregator.queue("measured_wait")[0] or {"tasks": 0}


def assert_measured(aggregator, waits, *, is_exact, tolerance=None):
    """Once the tasks have been counted, p50 and p95 are the ledger's."""
    eventually(lambda: sum(aggregator.queue("waiting", "running")), 0)
    idle_at = time.monotonic()
    slack = 0 if is_exact else 0.2 * len(waits)
    eventually(lambda: measured(aggregator)["tasks"], pytest.approx(len(waits), abs=slack), seconds=20)
    if slack:  # The last estimates are stored a slice later.
        eventually(
            lambda: measured(aggregator)["tasks"] >= len(waits) or time.monotonic() > idle_at + 12, True
        )
    found, (seconds, share) = measured(aggregator), tolerance or (WITH_TAP if is_exact else WITHOUT_TAP)
    truth = [waits[math.ceil(each * len(waits)) - 1] for each in (0.5, 0.95)]
    print(f"waits: {len(waits)} tasks, {truth[0]:.2f} and {truth[1]:.2f}; measured {found}")
    assert [found["p50"], found["p95"]] == pytest.approx(truth, abs=seconds, rel=share)
    return found


def send_steadily(stage, count, rate, seconds, **options):
    began_at = time.monotonic()
    for sent in range(count):
        time.sleep(max(0, began_at + sent / rate - time.monotonic()))
        stage.send(seconds, **options)


def steady(stage):
    stage.send(1, 24)
    send_steadily(stage, 48, 4, 1)


def burst(stage):
    stage.send(1, 64)


def priorities(stage):
    stage.send(1, 28, priority=9)
    send_steadily(stage, 48, 4, 1, priority=0)


def countdowns(stage):
    stage.send(1, 48, countdown=8)
    return 8


def retries(stage):
    stage.send(1, 32, task="twice")


def purge(stage):
    stage.send(1, 300)
    stage.wait_for("started", 28)
    stage.broker.purge("celery")
    time.sleep(3)
    stage.send(1, 32)


def run(stage, workload):
    countdown = workload(stage) or 0
    stage.wait_for("finished", 1)
    eventually(stage.in_broker, (0, 0))
    eventually(lambda: stage.count("finished") + stage.count("retried") - stage.count("started"), 0)
    return true_waits(stage, countdown)


def fleet(stage, *taps, flags=(), worker="-c 4 --prefetch-multiplier 2", **options):
    aggregator = stage.aggregator("--watch=celery=5", *flags)
    pods = [(stage.tapped_pod if is_tapped else stage.pod)(worker, **options) for is_tapped in taps]
    eventually(lambda: aggregator.workers("state"), [["ready"]] * len(pods))
    return aggregator.ready(), pods


@pytest.mark.parametrize("is_tapped", [True, False], ids=["tap", "no_tap"])
@pytest.mark.parametrize(
    "workload",
    [
        pytest.param(steady, marks=EVERY_BROKER),
        *(pytest.param(each, marks=[EVERY_BROKER, SLOW]) for each in (burst, countdowns, purge)),
        *(pytest.param(each, marks=SLOW) for each in (priorities, retries)),
    ],
)
def test_p50_and_p95_are_the_ledgers(stage, workload, is_tapped):
    if stage.on_rabbit and workload is countdowns and not is_tapped:
        pytest.skip("RabbitMQ does not show when a held task falls due")
    aggregator, _ = fleet(stage, is_tapped)
    is_exact = is_tapped and not stage.on_rabbit
    found = assert_measured(aggregator, run(stage, workload), is_exact=is_exact)
    assert found["estimated"] is not is_exact or (is_tapped and workload is countdowns)


@SLOW
@pytest.mark.parametrize("workload", [burst, priorities])
def test_a_late_ack_task_stops_waiting_when_it_starts_and_not_when_it_ends(stage, workload):
    aggregator, _ = fleet(stage, False, config=LATE)
    assert_measured(aggregator, run(stage, workload), is_exact=False)


@SLOW
def test_a_mixed_fleet_is_estimated_and_counts_each_task_once(stage):
    aggregator, _ = fleet(stage, True, False, worker="-c 2")
    assert assert_measured(aggregator, run(stage, burst), is_exact=False)["estimated"]


@SLOW
@pytest.mark.parametrize("is_tapped", [True, False], ids=["tap", "no_tap"])
def test_a_task_keeps_its_wait_when_the_queue_is_reordered(stage, is_tapped):
    def long_then_short(stage):
        stage.send(2, 24, task="long")
        send_steadily(stage, 60, 6, 0.5, task="short")

    (seeds := stage.folder / "seeds.json").write_text('{"long": 2, "short": 0.5}')
    flags = "--order=celery=active", f"--seed-durations={seeds}", "--no-ranker"
    aggregator, _ = fleet(stage, is_tapped, flags=flags, worker="-c 4 --prefetch-multiplier 1", env=NAMES)
    waits = run(stage, long_then_short)
    assert stage.ledger.entries("started")[-1].task_id in list(stage.ledger.sent)[:24]
    assert_measured(aggregator, waits, is_exact=is_tapped)


@pytest.mark.parametrize("ending", ["start_drain", "kill_worker"])
def test_a_task_keeps_its_wait_when_it_is_handed_back_or_restored(stage, ending):
    aggregator, [pod] = fleet(stage, True, worker="-c 1 --prefetch-multiplier 30")
    stage.send(7)
    stage.send(0, 20)
    eventually(lambda: aggregator.queue("reserved", "running"), [20, 1])
    eventually(lambda: aggregator.queue("oldest_wait_seconds")[0] > 4, True)
    getattr(pod, ending)()
    eventually(lambda: stage.in_broker()[0], 20)
    stage.tapped_pod("-c 4")
    stage.wait_for("started", 21)
    assert_measured(aggregator, true_waits(stage), is_exact=True)


@EVERY_BROKER
def test_a_queue_that_starts_nothing_shows_no_good_wait_and_is_diagnosed(stage):
    aggregator, _ = fleet(stage, True, worker="-c 1")
    stage.send(0, 2)
    eventually(lambda: measured(aggregator)["tasks"], 2)
    assert (measured(aggregator)["p95"] < 1, aggregator.queue("oldest_wait_seconds")) == (True, [0])
    stage.send(600, 12)
    sent_at = time.time()

    def problems():
        return [
            each["problem"]
            for each in aggregator.api("diagnoses")["diagnoses"]
            if each["kind"] == "wait-target"
        ]

    eventually(lambda: ["has started no task for" in each for each in problems()], [True])
    wait, oldest = aggregator.queue("measured_wait", "oldest_wait_seconds")
    assert (wait["p95"] > 5, oldest) == (True, pytest.approx(time.time() - sent_at, abs=3))
    [pool] = aggregator.api("report")["pools"]
    assert pool["met"] is False
