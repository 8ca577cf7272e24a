"""Pods are ordered only for work that a pod can do, with the tap and without."""

import sys
import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.stage import QUIET, eventually, throughout

pytestmark = pytest.mark.optional
PLAN = {"queue": "celery", "targetWaitSeconds": "10"}


@pytest.fixture(params=["untapped", "tapped"])
def start(request, stage):
    def pod(flags, config=None, **options):
        if request.param == "untapped":
            return stage.pod(flags, config=config, **options).ready()
        return stage.tapped_pod(
            flags, config={"worker_enable_remote_control": True} | (config or {}), **options
        ).ready()

    pod.is_plain = request.param == "untapped"
    return pod


def planning(stage, slots):
    aggregator = stage.aggregator()
    eventually(lambda: (aggregator.value(**PLAN), aggregator.queue("slots")), (0, [slots]))
    return aggregator


def most_over(seconds, read):
    values, ends_at = [], time.monotonic() + seconds
    while time.monotonic() < ends_at:
        values.append(read())
        time.sleep(0.3)
    return max(values)


def test_expired_tasks_are_shown_and_wake_one_pod_which_discards_them(stage):
    plan = PLAN | {"taskSeconds": "10", "slotsPerPod": "4"}
    aggregator = stage.aggregator().ready()
    eventually(lambda: aggregator.value(**plan), 0)
    stage.send(10, 500, expires=datetime.now(UTC) - timedelta(seconds=5))

    eventually(lambda: aggregator.queue("expired", "queued"), [500, 0])
    throughout(
        3, lambda: (aggregator.value(**plan), aggregator.active(**plan), aggregator.value()), (1, True, 100)
    )
    stage.pod()
    eventually(lambda: (stage.in_broker(), aggregator.value(**plan), stage.count("started")), ((0, 0), 0, 0))


def test_polls_weigh_the_slot_time_that_they_take(stage, start):
    start("-c 4")
    aggregator = planning(stage, 4)
    stage.send(3, 30, task="poll")  # At a slot each, they would read 750.
    time.sleep(8)
    loads = sorted(aggregator.value() for _ in range(20) if not time.sleep(0.3))
    assert (loads[10] < 50, aggregator.active(), aggregator.value(**PLAN) <= 2) == (True, True, True), loads


def test_scheduled_tasks_weigh_what_their_name_has_taken(stage):
    aggregator = stage.aggregator().ready()
    stage.tapped_pod("-c 4", env={"APP_TASK_NAMES": "new"}).ready()
    stage.send(0.05, 10)
    eventually(lambda: [each["succeeded"] for each in aggregator.api("tasks").get("tasks", ())], [10])
    stage.send(0.05, 16, countdown=50)
    eventually(lambda: aggregator.queue("imminent"), [16])
    assert 0 < aggregator.value() < 5
    stage.send(0.05, 4, task="new", countdown=50)
    eventually(lambda: 100 < aggregator.value() < 105, True)


def test_tasks_that_fall_due_inside_one_pod_do_not_make_the_plan_climb(stage, start):
    start("-c 4")
    aggregator = planning(stage, 4)
    stage.send(10, 50, countdown=5)
    assert 1 <= most_over(35, lambda: aggregator.value(**PLAN)) <= 5


@pytest.mark.every_broker
def test_a_backlog_behind_a_rate_limit_gets_no_more_pods_and_that_is_said(stage, start):
    start("-c 4", config={"task_annotations": {"work": {"rate_limit": "1/s"}}})
    aggregator = planning(stage, 4)
    stage.send(1, 500)
    eventually(lambda: "rate-limit" in aggregator.diagnoses(), True)
    assert most_over(10, lambda: aggregator.value(**PLAN)) == 1
    assert aggregator.value(scaleLoadValue="70") == 70
    assert "rate_limit" in aggregator.api("queues")["triggers"][0]["plan"]["reason"]


@pytest.mark.every_broker
@pytest.mark.every_celery
def test_a_solo_worker_with_one_early_ack_task_has_a_load_of_100(stage, start):
    aggregator, pod = stage.aggregator(), start("-P solo")
    eventually(lambda: pod.values("ack"), [["early"]])
    stage.send(600)
    eventually(lambda: aggregator.queue("running"), [1])
    throughout(12 if stage.on_rabbit else 4, aggregator.value, 100)


@pytest.mark.every_broker
def test_a_queue_that_is_added_counts_and_a_pattern_remembers_it_at_zero(stage, start):
    aggregator, pod = stage.aggregator().ready(), start("-c 1 -Q tenant-a")
    eventually(lambda: (pod.values("ack"), aggregator.value(queue="tenant-*")), ([["early"]], 0))
    stage.ledger.app.control.add_consumer("tenant-b", reply=True, limit=1, timeout=20)
    stage.send(5, 1, queue="other")
    stage.send(str(stage.folder / "gate"), 10, task="until", queue="tenant-b")
    eventually(lambda: [aggregator.value(queue=name) for name in ("tenant-b", "tenant-*")], [1000, 1000])

    (stage.folder / "gate").touch()
    stage.wait_for("finished", 10)
    pod.delete()
    stage.processes.kill(aggregator.process)
    aggregator = stage.aggregator()
    stage.send(0, 2, queue="tenant-b")
    eventually(lambda: aggregator.value(queue="tenant-?"), 200)
    assert "never-seen" not in aggregator.diagnoses()
    stage.send(0, 3, queue="t*")  # A queue that really has this name.
    eventually(lambda: aggregator.value(queue="t*"), 300)


def test_a_queue_that_was_added_while_no_aggregator_listened_counts(stage):
    first, pod = stage.aggregator(), stage.pod("-c 1")
    eventually(lambda: pod.values("ack"), [["early"]])
    stage.processes.kill(first.process)
    stage.ledger.app.control.add_consumer("added", reply=True, limit=1, timeout=20)
    stage.send(600, 10, queue="added")
    aggregator = stage.aggregator()
    eventually(lambda: aggregator.value(queue="added"), 1000)


def test_an_idle_pod_runs_nothing_as_it_drains_and_a_busy_ones_tasks_have_a_field_of_their_own(stage):
    aggregator, idle = stage.aggregator(), stage.pod(f"-c 4 -Q idle {QUIET}").ready()
    drain, counts = idle.start_drain(), set()
    while drain.poll() is None:
        counts.update(idle.drain("tasks_left"))
    assert counts <= {None, 0}
    busy = stage.pod(grace=120).ready()
    stage.send(600, 2)
    stage.wait_for("started", 2)
    busy.start_drain()
    eventually(lambda: aggregator.queue("running", "running_with_draining"), [0, 2])


@pytest.mark.every_broker
def test_waiting_does_not_dip_while_new_pods_prefetch(stage, start):
    aggregator, waiting = stage.aggregator().ready(), []
    stage.send(600, 30)
    eventually(lambda: (aggregator.value(), aggregator.queue("waiting")), (3000, [30]))
    stage.bare_worker("-c 2 --prefetch-multiplier 5")
    for _ in range(2):
        stage.pod("-c 2") if start.is_plain else stage.tapped_pod("-c 2")
    while aggregator.queue("running") != [6]:
        waiting += aggregator.queue("waiting")
    assert min(waiting) >= 30 - 6


def test_a_deep_list_gives_an_error_until_it_is_read_and_then_the_truth(stage):
    stage.send(0)
    stage.send(0, countdown=86400)
    far_off = stage.redis.lindex("celery", 0)
    for _ in range(10):
        stage.redis.lpush("celery", *[far_off] * 5000)
    stage.send(0, 50)
    aggregator, answers = stage.aggregator(), set()
    eventually(lambda: answers.update([aggregator.value(), aggregator.active()]) or 5100 in answers, True, 90)
    assert answers <= {"UNAVAILABLE", True, 5100}


def test_under_yama_an_idle_child_with_a_subprocess_is_idle_and_one_that_waits_for_it_is_busy(stage):
    script = (
        "import sys; from headroom import cli; from sidecar.proc import procfs; "
        "procfs.blocked_read = lambda _: None; sys.exit(cli.main())"
    )
    pod = stage.pod(f"-c 1 {QUIET}", program=[sys.executable, "-c", script]).ready()
    stage.send(600, task="leave_a_helper")
    stage.wait_for("finished", 1)
    time.sleep(2.5)
    throughout(2.5, lambda: pod.values("running"), [[0]])
    stage.send(600, task="shell_out")
    stage.wait_for("started", 1)
    time.sleep(3)
    throughout(2.5, lambda: pod.values("running"), [[1]])
