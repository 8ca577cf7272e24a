"""Drains and kills of tapped workers on SQS. No task is lost, hidden, reordered or dead-lettered."""

import time

import pytest

from tests.support.stage import EVERY_POOL, LATE, eventually, throughout

pytestmark = pytest.mark.sqs


@pytest.mark.parametrize("pool", EVERY_POOL)
def test_a_drain_makes_held_tasks_visible_while_others_still_run(stage, pool):
    slots, gate = 1 if pool == "solo" else 2, stage.folder / "gate"
    pod = stage.tapped_pod(f"-P {pool} -c 2", grace=120).ready()
    stage.send(0, 2, countdown=1000)
    stage.ledger.sent.clear()
    eventually(lambda: pod.tally("scheduled"), [2])
    stage.send(str(gate), slots, task="until")
    stage.wait_for("started", slots)
    stage.send(0, 4)

    drain = pod.start_drain()

    eventually(stage.broker.queued, 6)
    stage.send(0, 3)
    eventually(stage.broker.queued, 9)
    throughout(2, lambda: (stage.count("started"), drain.poll()), (slots, None))
    gate.touch()
    assert (drain.wait(30), pod.worker.wait(30)) == (0, 0)
    assert stage.in_broker() == (9, 0)
    stage.finish_elsewhere()


@pytest.mark.parametrize("pool", EVERY_POOL)
def test_the_rest_of_a_batch_goes_back_though_the_pool_is_blocked_on_its_first_tasks(stage, pool):
    slots, gate = 1 if pool == "solo" else 2, stage.folder / "gate"
    stage.send(str(gate), 5, task="until")
    pod = stage.tapped_pod(f"-P {pool} -c 2", grace=120)
    stage.wait_for("started", slots)

    pod.start_drain()

    eventually(stage.broker.queued, 5 - slots)
    gate.touch()
    assert (pod.worker.wait(30), stage.count("started")) == (0, slots)
    stage.finish_elsewhere()


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_a_drain_leaves_no_long_poll_to_hide_a_later_task(stage, pool):
    stage.broker.options["wait_time_seconds"] = 10
    stage.configure()
    pod = stage.tapped_pod(f"-P {pool} -c 2").ready()

    pod.delete()
    stage.send(0)

    assert pod.worker.poll() == 0
    throughout(2, stage.in_broker, (1, 0))


@pytest.mark.every_celery
@pytest.mark.parametrize("most_receives", [1, 3])
def test_no_number_of_drains_sends_a_task_to_the_dead_letter_queue(stage, most_receives):
    stage.broker.create(most_receives=most_receives)
    stage.send(0, 3, countdown=1000)

    for _ in range(most_receives + 1):
        pod = stage.fitted_pod()
        eventually(lambda pod=pod: pod.tally("scheduled"), [3])
        pod.delete()
        eventually(stage.in_broker, (3, 0))

    assert stage.broker.queued("dead") == 0


def test_a_drain_makes_no_copy_of_a_task_that_sqs_has_delivered_again(stage):
    stage.broker.create(visibility_timeout=4, most_receives=3)
    pod = stage.fitted_pod()
    stage.send(0, countdown=1000)
    eventually(lambda: pod.tally("scheduled"), [3])

    pod.delete()

    assert sum(stage.in_broker()) + stage.broker.queued("dead") == 1


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_a_task_that_the_last_poll_of_a_drain_fetches_is_not_dead_lettered(stage, pool):
    stage.broker.options["wait_time_seconds"] = 20
    stage.configure()
    stage.broker.create(most_receives=1)
    pod = stage.tapped_pod(f"-P {pool} -c 2", grace=60).ready()
    pod.start_drain()
    eventually(pod.state, "draining")
    time.sleep(4)

    stage.send(0)

    assert pod.worker.wait(45) == 0
    stage.finish_elsewhere()


@pytest.mark.parametrize("prefetch", ["fit", "keep"])
def test_a_fifo_queue_keeps_its_order_through_drains(stage, prefetch):
    stage.broker.create("jobs.fifo", most_receives=2)
    stage.configure(task_default_queue="jobs.fifo", **LATE)
    sent = stage.send(0.7, 16)

    for started in 1, 6:
        pod = stage.tapped_pod("-c 1", sidecar=[f"--prefetch={prefetch}"])
        stage.wait_for("started", max(started, stage.count("started") + 1))
        pod.delete()
    stage.tapped_pod("-c 1")

    stage.assert_each_ran_once()
    assert [each.task_id for each in stage.ledger.entries("started")] == sent
    assert stage.broker.queued("dead.fifo") == 0


@pytest.mark.parametrize("pool", EVERY_POOL)
def test_fit_leaves_a_backlog_in_the_queue_and_then_runs_all_of_it(stage, pool):
    slots, gate = 1 if pool == "solo" else 2, stage.folder / "gate"
    stage.broker.create(most_receives=1)
    stage.send(str(gate), slots, task="until")
    stage.send(0.05, 20)

    pod = stage.fitted_pod(f"-P {pool} -c 2")

    stage.wait_for("started", slots)
    throughout(3, lambda: stage.broker.queued() >= 19, True)
    gate.touch()
    stage.assert_each_ran_once()
    assert (stage.broker.queued("dead"), pod.tap_lines()) == (0, [])


@pytest.mark.parametrize("pool", EVERY_POOL[:3])
def test_a_killed_workers_held_tasks_come_back_and_its_early_ack_one_is_parked(stage, pool):
    gate = stage.folder / "gate"
    stage.broker.options["wait_time_seconds"] = 10  # The worker's last poll outlives it.
    stage.configure()
    stage.aggregator()
    pod = stage.tapped_pod(f"-P {pool} -c 2", env={"APP_LATE_TASK": "1"}).ready()
    stage.send(0, countdown=1000)
    stage.ledger.sent.clear()
    [early] = stage.send(str(gate), task="until")
    stage.wait_for("started", 1)
    stage.send(str(gate), task="late_until")
    stage.wait_for("started", 2)
    stage.send(0, 3)
    eventually(lambda: (sum(stage.in_broker()), (pod.tally("reserved")[0] or 0) > 0), (5, True))
    time.sleep(1)  # For a batch that is on its way.

    pod.kill_worker()

    eventually(stage.in_broker, (5, 0), seconds=30)
    eventually(lambda: stage.parked("task_id", "why"), [[early, "its worker was killed"]])
    assert stage.headroom("parked", "requeue", early).stdout == "requeued 1\n"
    gate.touch()
    stage.finish_elsewhere()


def test_a_parked_task_that_has_expired_stays_parked(stage):
    stage.aggregator()
    pod = stage.tapped_pod().ready()
    [task_id] = stage.send(600, expires=8)
    eventually(lambda: (pod.tally("running"), time.time() > stage.ledger.sent[task_id] + 9), ([1], True))
    pod.kill_worker()
    eventually(lambda: stage.parked("task_id"), [[task_id]])

    assert "1 stay parked, past their `expires`" in stage.headroom("parked", "requeue", "--all").stderr
