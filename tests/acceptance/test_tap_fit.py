"""`--prefetch fit`: a tapped worker holds only what it is about to start."""

import time

import pytest

from tests.support.stage import EVERY_POOL, LATE, eventually, throughout

pytestmark = [pytest.mark.optional, pytest.mark.every_broker]


def slots_of(pool):
    return 1 if pool == "solo" else 2


@pytest.mark.parametrize("pool", EVERY_POOL)
@pytest.mark.parametrize("config", [{}, LATE], ids=["early", "late"])
def test_a_full_worker_leaves_the_rest_in_the_queue_and_takes_each_as_a_slot_comes_free(stage, pool, config):
    slots, gate = slots_of(pool), stage.folder / "gate"
    stage.send(str(gate), slots, task="until")
    rest = stage.send(0.4, 10)
    pod = stage.fitted_pod(f"-P {pool} -c 2", config=config)
    stage.wait_for("started", slots)
    throughout(2, lambda: (stage.broker.queued(), stage.count("started")), (10, slots))
    assert pod.tally("running", "reserved") == [slots, 0]
    gate.touch()
    stage.assert_each_ran_once()
    order = [rest.index(each.task_id) for each in stage.ledger.entries("started")[slots:]]
    assert all(abs(place - sent) < slots for place, sent in enumerate(order))
    assert pod.tap_lines() == []


@pytest.mark.redis_only("nothing goes back to RabbitMQ outside a drain")
@pytest.mark.parametrize("pool", EVERY_POOL)
def test_tasks_that_fall_due_with_no_slot_go_back_in_order_and_run_once_elsewhere(stage, pool):
    slots, gate = slots_of(pool), stage.folder / "gate"
    pod = stage.fitted_pod(f"-P {pool} -c 2")
    due = stage.send(0, 4, countdown=6)
    later = stage.send(0, countdown=3600)
    eventually(lambda: pod.tally("scheduled"), [5])
    stage.send(str(gate), slots, task="until")
    eventually(stage.broker.queued, 4)
    assert stage.queued_ids() == due
    eventually(lambda: pod.tally("running", "reserved", "scheduled"), [slots, 0, 1])
    stage.fitted_pod()
    stage.wait_for("finished", 4)
    gate.touch()
    del stage.ledger.sent[later[0]]
    stage.send(0, 3)
    stage.assert_each_ran_once()
    throughout(1, lambda: stage.count("started"), 7 + slots)


@pytest.mark.parametrize("pool", EVERY_POOL[1:4])
def test_quick_tasks_take_their_slots_in_order_and_wait_for_no_acknowledgement(stage, pool):
    ids = stage.send(0, 400) + stage.send(0.005, 600)  # A pause at each full prefetch would take a minute.
    sent = {task_id: place for place, task_id in enumerate(ids)}
    stage.fitted_pod(f"-P {pool} -c 2")
    stage.assert_each_ran_once()
    order = [sent[each.task_id] for each in stage.ledger.entries("started")]
    # One earlier task may have the other slot, and not have said so yet.
    assert [each for place, each in enumerate(order) if each > place + 1] == []


@pytest.mark.redis_only("nothing goes back to RabbitMQ outside a drain")
@pytest.mark.parametrize("pool", EVERY_POOL[:3])
def test_what_was_fetched_ahead_among_quick_tasks_goes_back_when_they_turn_slow(stage, pool):
    gate = stage.folder / "gate"
    stage.send(0, 300)
    stage.send(str(gate), 40, task="until")
    pod = stage.fitted_pod(f"-P {pool} -c 2")
    stage.wait_for("started", 302)
    eventually(lambda: (stage.broker.queued(), pod.tally("reserved")), (38, [0]))
    throughout(2, stage.broker.queued, 38)
    gate.touch()
    stage.assert_each_ran_once()


def test_six_long_tasks_spread_over_the_pods_that_come_up(stage):
    stage.fitted_pod()
    stage.send(90, 6)
    stage.wait_for("started", 2)
    for _ in range(2):
        stage.fitted_pod()
    ready_at = time.time()
    stage.wait_for("started", 6)
    assert max(each.at for each in stage.ledger.entries("started")) < ready_at + 3


def test_tasks_that_end_with_no_result_give_their_slots_back(stage):
    stage.fitted_pod("-c 1")
    stage.send(0, 3, expires=-1)
    stage.send(60, time_limit=1)
    stage.send(0, 2)
    stage.wait_for("finished", 2)


def test_two_queues_with_backlogs_take_turns_and_a_drain_finds_nothing_to_hand_back(stage):
    for queue in ("celery", "other"):
        stage.send(0.5, 8, queue=queue)
    pod = stage.fitted_pod("-c 1 -Q celery,other")
    stage.wait_for("started", 6)
    assert max(stage.broker.queued(queue) for queue in ("celery", "other")) <= 6
    assert pod.start_drain().wait(30) == 0
    stage.fitted_pod("-c 4 -Q celery,other")
    stage.assert_each_ran_once()


@pytest.mark.rabbitmq
def test_a_quorum_queues_tasks_are_never_delivered_to_a_full_worker(stage):
    stage.configure(task_default_queue_type="quorum")
    stage.fitted_pod()
    stage.send(1.5, 8)
    stage.wait_for("started", 6)
    assert [each.headers.get("x-delivery-count", 0) for each in stage.broker.messages()] == [0, 0]
    stage.assert_each_ran_once()


def test_a_task_that_exits_its_thread_gives_its_slot_back(stage):
    stage.fitted_pod("-P threads -c 1")
    stage.send(0, 2, task="exit")
    stage.send(0)
    stage.wait_for("finished", 1)


def test_a_rate_limited_backlog_stays_in_the_queue(stage):
    stage.fitted_pod(config={"task_default_rate_limit": "6/m"})
    stage.send(0, 60)
    stage.wait_for("started", 1)
    throughout(3, lambda: stage.broker.queued() >= 45, True)


@pytest.mark.rabbitmq
def test_among_quick_tasks_no_more_is_fetched_ahead_than_celery_would(stage):
    gate = stage.folder / "gate"
    stage.send(0, 300)
    stage.send(str(gate), 40, task="until")
    pod = stage.fitted_pod()
    stage.wait_for("started", 302)
    throughout(3, lambda: pod.tally("reserved")[0] <= 8, True)
    gate.touch()
    stage.assert_each_ran_once()


@pytest.mark.rabbitmq
@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_many_free_slots_are_filled_from_several_queues_with_no_task_left_waiting_in_the_worker(stage, kind):
    stage.configure(task_default_queue_type=kind)
    gate = stage.folder / "gate"
    for queue, tasks in (("a", 60), ("b", 5), ("c", 60)):
        stage.send(str(gate), tasks, task="until", queue=queue)
    stage.fitted_pod("-P gevent -c 50 -Q a,b,c")
    stage.wait_for("started", 50)
    throughout(2, lambda: sum(map(stage.broker.queued, "abc")) in (74, 75), True)
    assert not any(each.headers.get("x-delivery-count") for each in stage.broker.messages("a"))
    gate.touch()
    stage.assert_each_ran_once()


@pytest.mark.rabbitmq
def test_a_worker_with_more_slots_than_a_quorum_queue_can_fill_is_left_to_celery(stage):
    stage.configure(task_default_queue_type="quorum")
    stage.send(0.3, 3000)
    hurry = "import headroom_tap.fit as fit; fit.UNFILLED_SECONDS = 1"
    hurried = stage.sitecustomize(f"from gevent import monkey; monkey.patch_all(); {hurry}")
    pod = stage.fitted_pod("-P gevent -c 2000", env=hurried)
    eventually(lambda: ["cannot fill this worker's slots" in each for each in pod.tap_lines()], [True])
    stage.assert_each_ran_once()


def test_an_autoscaled_pool_grows_for_tasks_that_fall_due_together(stage):
    stage.fitted_pod("--autoscale=3,1")
    stage.send(600, 3, countdown=1)
    stage.wait_for("started", 3)
    first, *_, last = sorted(each.at for each in stage.ledger.entries("started"))
    assert last - first < 20, "it waited for Celery's own look, every 30 s"


@pytest.mark.redis_only("nothing goes back to RabbitMQ outside a drain")
def test_a_revoked_task_is_not_lent_to_workers_that_may_not_know(stage):
    stage.fitted_pod("-c 1", config={"worker_enable_remote_control": True})
    revoked, kept = stage.send(0, 2, countdown=5)
    stage.send(600)
    stage.wait_for("started", 1)
    stage.ledger.app.control.revoke(revoked, reply=True, limit=1, timeout=30)
    eventually(stage.queued_ids, [kept])
    throughout(1, stage.queued_ids, [kept])
