"""Ways in which a fitted worker could lose, repeat or hold up a task that a plain one would not.

tests/differential draws many more, and runs a plain worker beside each.
"""

import json
import time

import pytest
from kombu import Queue

from tests.support.stage import EVERY_POOL, LATE, eventually, throughout

pytestmark = pytest.mark.optional
TOPIC = {"exchange": "copies", "exchange_type": "topic", "binding_key": "job.*"}


def declare(stage, **queues):
    """Returns the variables for a worker with these queues."""
    stage.ledger.app.conf.task_queues = [Queue.from_dict(name, **each) for name, each in queues.items()]
    with stage.ledger.app.connection_for_write() as connection:
        for queue in stage.ledger.app.conf.task_queues:
            queue(connection.default_channel).declare()
    return {"APP_QUEUES": json.dumps(queues)}


def fill(stage, count=1, **options):
    """Returns the gate that ends these tasks."""
    before, gate = stage.count("started"), stage.folder / "gate"
    stage.send(str(gate), count, task="until", **options)
    stage.wait_for("started", before + count)
    return gate


def drop_connections(stage):
    stage.redis.client_kill_filter(_type="normal")


@pytest.mark.every_celery
@pytest.mark.parametrize("end", ["fit", "drain", "kill"])
def test_each_queues_copy_of_a_task_goes_back_to_that_queue_alone(stage, end):
    env = declare(stage, a=TOPIC, b=TOPIC, celery={})
    stage.aggregator()
    small, large = (
        stage.fitted_pod(flags, env=env) for flags in ("-c 1 -Q a,celery", "-P threads -c 8 -Q b")
    )
    sent = stage.send(0, 4, queue="a", routing_key="job.x", countdown=5)
    eventually(lambda: [small.tally("scheduled", queue="a"), large.tally("scheduled", queue="b")], [[4], [4]])
    gate = fill(stage)
    stage.wait_for("finished", 4)  # The other queue's copies, which are then acknowledged.

    {"fit": list, "drain": small.start_drain, "kill": small.kill_worker}[end]()

    eventually(lambda: (stage.queued_ids("a"), stage.queued_ids("b")), (sent, []))
    gate.touch()
    if end != "fit":
        stage.bare_worker("-P threads -Q a", **env)
    eventually(lambda: [each.task_id in sent for each in stage.ledger.entries("finished")].count(True), 8)
    throughout(1, lambda: stage.count("started"), 9)


@pytest.mark.every_celery
@pytest.mark.parametrize("pool", EVERY_POOL)
def test_a_lent_task_keeps_its_place_whatever_floods_the_queues_ahead_of_it(stage, pool):
    stage.configure(broker_transport_options={"queue_order_strategy": "priority"})
    pod = stage.fitted_pod(f"-P {pool} -c 1 -Q high,low")
    countdowns = 4, 4.3, 7, 7.3  # gevent's timers may swap two tasks that fall due a millisecond apart.
    due = [each for at in countdowns for each in stage.send(0, countdown=at, queue="low", priority=9)]
    eventually(lambda: pod.tally("scheduled", queue="low"), [4])
    gate = fill(stage, queue="high")
    stage.send(0.01, 30, queue="high")
    eventually(lambda: stage.broker.queued("low\x06\x169"), 4)

    gate.touch()

    stage.assert_each_ran_once()
    first = [each.task_id for each in stage.ledger.entries("started")[1:6]]
    assert [each for each in first if each in due] == due
    eventually(stage.broker.held, 0)


def test_a_task_that_has_earned_its_turn_under_a_rate_limit_or_passed_its_expiry_check_stays(stage):
    pod = stage.fitted_pod("-P threads -c 1", config={"task_annotations": {"collect": {"rate_limit": "9/s"}}})
    stage.send(0, task="collect", countdown=4), stage.send(0, countdown=4, expires=6.5)
    eventually(lambda: pod.tally("scheduled"), [2])
    gate = fill(stage)
    eventually(lambda: pod.tally("reserved"), [2])
    throughout(3.5, stage.broker.queued, 0)
    gate.touch()
    stage.assert_each_ran_once()


@pytest.mark.rabbitmq
@pytest.mark.parametrize("by", ["argument", "policy", "policy, with no aggregator", "message"])
def test_no_task_meets_a_time_to_live_that_celerys_prefetch_would_have_spared(stage, by):
    if by.startswith("policy"):
        policy = {"pattern": "^celery$", "definition": {"message-ttl": 2000}}
        stage.broker.rabbit.api("PUT", f"policies/{stage.broker.name}/ttl", policy)
    env = declare(stage, celery={"queue_arguments": {"x-message-ttl": 2000}} if by == "argument" else {})
    options = {"expiration": 2} if by == "message" else {}
    aggregator = stage.aggregator() if by in ("argument", "policy") else None
    pod = stage.fitted_pod("-c 1", config=LATE, env=env)
    stage.send(0, 3, countdown=4, **options)
    if aggregator:
        eventually(lambda: "message-ttl" in aggregator.diagnoses().get("unfitted", ""), True)
    gate = fill(stage)
    if by != "policy, with no aggregator":
        eventually(lambda: "leaving the prefetch to Celery" in pod.log("worker"), True)
        stage.send(0, 2, **options)
    time.sleep(6)
    gate.touch()
    stage.assert_each_ran_once()


@pytest.mark.rabbitmq
def test_a_parked_task_is_not_requeued_into_a_queue_that_would_drop_another_for_it(stage):
    env = declare(stage, celery={"queue_arguments": {"x-max-length": 2}})
    aggregator, pod = stage.aggregator().ready(), stage.tapped_pod("-c 1", env=env).ready()
    fill(stage)
    eventually(lambda: (pod.tally("running", "unacknowledged"), aggregator.queue("running")), ([1, 0], [1]))
    pod.kill_worker()
    eventually(lambda: len(stage.parked()), 1)
    queued = stage.send(0, 2)

    stage.headroom("parked", "requeue", "--all")

    assert (stage.queued_ids(), len(stage.parked())) == (queued, 1)


@pytest.mark.rabbitmq
def test_a_full_worker_declares_a_deleted_queue_again(stage):
    pod = stage.fitted_pod("-c 1")
    gate = fill(stage)
    eventually(stage.broker.has_consumer, False)
    with stage.broker.channel() as channel:
        channel.queue_delete("celery")
    eventually(lambda: "name" in stage.broker.rabbit.api("GET", f"queues/{stage.broker.name}/celery"), True)
    stage.send(0, 3)
    gate.touch()
    stage.assert_each_ran_once()
    assert pod.worker.poll() is None


@pytest.mark.every_celery
@pytest.mark.parametrize("pool", EVERY_POOL[:3])
def test_a_dropped_connection_repeats_no_running_task_and_holds_up_no_other(stage, pool):
    pod = stage.fitted_pod(f"-P {pool} -c 1", config=LATE)
    stage.send(0, 2, countdown=5)
    eventually(lambda: pod.tally("scheduled"), [2])
    gate = fill(stage)

    drop_connections(stage)

    eventually(lambda: "broker lost" in pod.log("worker"), True)
    stage.send(0, 3)
    time.sleep(2)
    gate.touch()
    stage.assert_each_ran_once()
    eventually(stage.in_broker, (0, 0))
    assert (stage.count("started"), pod.tap_lines(), pod.start_drain().wait(20)) == (6, [], 0)


@pytest.mark.parametrize("is_drained", [False, True])
@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_a_full_or_draining_worker_keeps_its_connection_from_going_idle(stage, pool, is_drained):
    pod = stage.fitted_pod(f"-P {pool} -c 1", config=LATE)
    gate = fill(stage)
    if is_drained:
        pod.start_drain()
    stage.redis.config_set("timeout", 4)
    time.sleep(7)
    gate.touch()
    stage.assert_each_ran_once()
    eventually(stage.in_broker, (0, 0))
    assert ("broker lost" in pod.log("worker"), stage.count("started")) == (False, 1)


@pytest.mark.every_celery
@pytest.mark.parametrize("is_drained", [False, True])
def test_the_tasks_that_celery_drops_with_its_broker_are_restored_with_no_aggregator(stage, is_drained):
    pod = stage.tapped_pod("-c 1").ready()
    gate = fill(stage)
    held = stage.send(0, 2)
    eventually(lambda: pod.tally("reserved", "unacknowledged"), [2, 0])
    stage.redis.config_set("min-replicas-to-write", 1)
    if is_drained:
        pod.start_drain()
        eventually(pod.state, "draining")
    drop_connections(stage)
    time.sleep(2)
    stage.redis.config_set("min-replicas-to-write", 0)

    if is_drained:
        eventually(stage.queued_ids, held)
    gate.touch()
    stage.finish_elsewhere()


@pytest.mark.parametrize("setting", ["maxmemory", "min-replicas-to-write"])
def test_a_slot_that_comes_free_while_redis_refuses_writes_costs_neither_the_worker_nor_a_task(
    stage, setting
):
    pod = stage.fitted_pod("-c 1", config=LATE)
    gate = fill(stage)
    stage.send(0, 3)
    time.sleep(1.5)
    stage.redis.config_set(setting, 1)
    gate.touch()
    time.sleep(2)
    stage.redis.config_set(setting, 0)
    stage.assert_each_ran_once()
    eventually(stage.in_broker, (0, 0))
    assert pod.worker.poll() is None


@pytest.mark.every_broker
@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent"])
def test_a_tap_that_keeps_work_from_an_idle_slot_steps_aside_and_says_why(stage, pool):
    (stage.folder / "sabotage.py").write_text(
        "from headroom_tap.fit import Fit; Fit.free_slot = lambda *_: None"
    )
    aggregator = stage.aggregator()
    pod = stage.fitted_pod(f"-P {pool} -c 1 -I sabotage", env={"PYTHONPATH": str(stage.folder)})
    stage.send(0, 20), stage.send(0, 6, countdown=3600), stage.send(0, 20)

    stage.wait_for("finished", 40)

    assert ["one was idle" in line for line in pod.tap_lines()] == [True]
    eventually(lambda: "one was idle" in aggregator.diagnoses().get("unfitted", ""), True)


def test_a_worker_whose_acl_denies_scripts_keeps_its_due_tasks_and_still_hands_them_back_in_a_drain(stage):
    stage.redis.execute_command("ACL", "SETUSER", "w", "on", ">pw", "~*", "&*", "+@all", "-eval")
    pod = stage.fitted_pod("-c 1", config={"broker_url": stage.url.replace("//", "//w:pw@")})
    due = stage.send(0, 2, countdown=3)
    eventually(lambda: pod.tally("scheduled"), [2])
    gate = fill(stage)
    eventually(lambda: pod.tally("reserved"), [2])
    throughout(2.5, stage.broker.queued, 0)
    pod.start_drain()
    eventually(stage.queued_ids, due)
    gate.touch()
    stage.finish_elsewhere()


@pytest.mark.parametrize("pool", EVERY_POOL[2:4])
def test_many_acknowledgements_at_once_leave_a_connection_for_the_next_delivery(stage, pool):
    stage.send(0.5, 600)
    pod = stage.fitted_pod(f"-P {pool} -c 100", config=LATE)
    stage.assert_each_ran_once()
    assert "Too many connections" not in pod.log("worker")
