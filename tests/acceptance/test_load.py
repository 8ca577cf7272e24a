"""True load, from real workers through the real gRPC service."""

import json
import signal
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest

from headroom.local.processes import HEADROOM
from tests.support.stage import LATE, NO_REMOTE_CONTROL, QUIET, celery, eventually, throughout

pytestmark = pytest.mark.every_broker


@pytest.mark.every_celery
@pytest.mark.parametrize(
    ("task", "config", "env"),
    [
        ("work", {}, {}),
        ("work", LATE, {}),
        pytest.param("late", {}, {"APP_LATE_TASK": "1"}, marks=pytest.mark.redis_only("it needs task names")),
    ],
    ids=["early", "late", "mixed"],
)
def test_prefetched_tasks_are_demand_and_count_once(stage, task, config, env):
    aggregator = stage.aggregator()
    stage.pod(config=config, env=env)
    stage.send(60, 8, task=task)

    eventually(lambda: aggregator.queue("running", "reserved", "queued", "stranded"), [2, 6, 0, 0])
    eventually(aggregator.value, 400)
    assert aggregator.keda.metric({}).metricValue == 400


def test_a_prefork_worker_with_everything_off_is_counted_from_the_process_table(stage):
    aggregator = stage.aggregator()
    stage.pod(f"-c 4 -Q celery {QUIET}", config=NO_REMOTE_CONTROL).ready()
    eventually(aggregator.active, False)

    stage.send(0)
    eventually(aggregator.active, True)
    stage.send(60, 3)
    eventually(aggregator.value, 75)


@pytest.mark.slow
def test_a_queue_is_active_until_its_last_task_ends(stage):
    aggregator = stage.aggregator()
    stage.pod().ready()
    eventually(aggregator.active, False)

    stage.send(18)
    eventually(lambda: aggregator.active(activationLoadValue="500"), True)
    while aggregator.active() is True and not stage.count("finished"):
        time.sleep(0.2)
    assert stage.count("finished") == 1
    eventually(aggregator.active, False)
    stage.assert_each_ran_once()


@pytest.mark.redis_only("RabbitMQ does not show an ETA")
@pytest.mark.slow
def test_scheduled_tasks_are_no_demand_until_shortly_before_they_are_due(stage):
    aggregator = stage.aggregator("--schedule-lead-seconds=8").ready()
    stage.send(0, 1000, countdown=3600)
    eventually(lambda: (aggregator.value(), aggregator.queue("scheduled", "queued")), (0, [1000, 0]))
    throughout(2, aggregator.active, False)

    due_at = time.time() + 12
    stage.send(0, 3, countdown=12)
    eventually(aggregator.active, True)
    assert due_at - 8 <= time.time() < due_at
    eventually(aggregator.value, 300)

    stage.pod()
    stage.wait_for("finished", 3)
    eventually(lambda: (aggregator.value(), aggregator.queue("scheduled", "stranded")), (0, [1000, 0]))
    eventually(lambda: aggregator.workers("prefetch"), [[{"value": 8, "source": "celery"}]])


@pytest.mark.redis_only("RabbitMQ does not show an ETA")
@pytest.mark.slow
def test_due_tasks_that_one_pod_hoards_are_stranded_and_more_pods_lower_the_load(stage):
    aggregator = stage.aggregator()
    stage.pod().ready()
    stage.send(60, 50, eta=datetime.now(UTC) + timedelta(seconds=8))  # The pod has them all by then.
    eventually(lambda: aggregator.queue("running", "reserved", "stranded", "load"), [2, 8, 40, 500])

    stage.pod("-c 8")
    eventually(lambda: aggregator.queue("running", "reserved", "stranded", "load"), [2, 8, 40, 100])


@pytest.mark.parametrize(
    ("options", "priorities"),
    [
        ({}, (0, 3, 6, 9)),
        ({"sep": ":", "priority_steps": [0, 1, 2, 5], "global_keyprefix": "app:"}, (0, 1, 2, 5)),
    ],
    ids=["default", "custom"],
)
@pytest.mark.redis_only("it is about the lists of each level")
def test_every_priority_counts(stage, options, priorities):
    stage.configure(broker_transport_options=options)
    aggregator = stage.aggregator(f"--transport-options={json.dumps(options)}")
    for priority in priorities:
        stage.send(60, 5, priority=priority)
    eventually(aggregator.value, 2000)

    stage.bare_worker()
    eventually(lambda: aggregator.queue("running", "reserved", "queued", "load"), [2, 8, 10, 1000])


def test_a_routing_key_is_traced_to_its_queue_and_a_worker_on_two_queues_counts_once(stage):
    queues = {
        "mail": {"exchange": "jobs", "routing_key": "m.send"},
        "video": {"exchange": "jobs", "routing_key": "v"},
    }
    stage.configure(task_queues=queues, task_default_queue="mail")
    aggregator = stage.aggregator()
    stage.pod().ready()
    stage.send(60, 5, exchange="jobs", routing_key="m.send")
    stage.wait_for("started", 2)
    stage.send(60, 1, queue="video", exchange="jobs", routing_key="v")

    eventually(
        lambda: [aggregator.value(queue=name) for name in ("mail", "video", "mail, video")], [250, 150, 300]
    )
    assert stage.on_rabbit or b'"m.send"]' in b"".join(stage.redis.hvals("unacked"))
    eventually(lambda: aggregator.value(pool="pod"), 300)


def test_a_restarted_aggregator_with_no_pods_is_active_at_the_first_task(stage):
    stage.processes.kill(stage.aggregator().ready().process)
    aggregator = stage.aggregator().ready()
    pushes = aggregator.keda.pushes({"queue": "celery"})
    assert next(pushes) is False

    stage.send(0)
    assert next(pushes) is True
    assert aggregator.active() is True
    assert aggregator.value() == 100

    aggregator.process.terminate()
    assert list(pushes) == []
    assert aggregator.process.wait(10) == 0


def test_a_worker_that_a_variable_names_counts_once(stage):
    aggregator = stage.aggregator()
    unnamed = [word for word in celery("-c 2") if word not in ("-n", "w@%h")]
    stage.pod(command=unnamed, env={"CELERY_WORKER_HOSTNAME": "mail@%h"}).ready()

    def names():
        return [
            (node["value"].partition("@")[0], bool(pod)) for node, pod in aggregator.workers("node", "pod")
        ]

    eventually(names, [("mail", True)])


def test_a_worker_with_no_sidecar_counts_and_one_that_cannot_be_placed_is_shown(stage):
    stage.bare_worker("-c 3")
    stage.bare_worker(config=NO_REMOTE_CONTROL)
    aggregator = stage.aggregator()

    eventually(lambda: aggregator.workers("pod", "placed"), [[None, True], [None, False]])
    eventually(lambda: aggregator.queue("slots"), [3])
    status = subprocess.check_output(
        [*HEADROOM, "status", f"--url=127.0.0.1:{aggregator.http_port}"], text=True
    )
    assert "ready, not placed" in status


@pytest.mark.redis_only("RabbitMQ turns the second away")
def test_workers_with_one_node_name_keep_their_own_readings(stage):
    aggregator = stage.aggregator()
    stage.pod(command=celery("-c 1 -Q a", "same"))
    stage.pod(command=celery("-c 2 -Q b", "same"))
    stage.send(60, queue="b")

    eventually(lambda: [aggregator.queue("slots", "running", name=name) for name in "ab"], [[1, 0], [2, 1]])
    assert all("not unique" in reason for [reason] in aggregator.workers("reason"))


@pytest.mark.slow
def test_workers_that_vanish_give_an_error_for_a_while_and_then_no_capacity(stage):
    aggregator = stage.aggregator()
    pod = stage.pod(f"-c 4 {QUIET}").ready()
    eventually(lambda: aggregator.queue("slots"), [4])

    stage.processes.kill(pod.sidecar)
    stage.processes.kill(pod.worker)
    stage.send(0, 8)
    seen = []
    eventually(lambda: seen.append(aggregator.value()) or seen[-1], 800)
    assert seen[-2] == "UNAVAILABLE"


@pytest.mark.redis_only("it stops both the state and the broker")
def test_both_sides_ride_out_a_redis_outage(stage):
    aggregator = stage.aggregator()
    pod = stage.pod().ready()
    eventually(aggregator.value, 0)

    stage.server.send_signal(signal.SIGSTOP)
    eventually(aggregator.value, "UNAVAILABLE")
    assert aggregator.keda.spec({"scaleLoadValue": "70"}).targetSize == 70
    eventually(lambda: pod.status()["redis"][:14], "cannot publish")
    assert pod.probe("healthz")[0] == 200

    stage.stop_redis()
    stage.restart_redis()
    eventually(lambda: aggregator.queue("slots", "load"), [2, 0])
    stage.send(60)
    eventually(aggregator.value, 50)


@pytest.mark.redis_only("it is about keys")
def test_an_asker_that_keeps_dying_leaves_nothing_for_good(stage):
    worker = stage.bare_worker()
    eventually(lambda: stage.redis.pubsub_numpat() > 1, True)
    before = set(stage.redis.keys())
    for _ in range(3):
        stage.redis.delete(*stage.redis.keys("headroom:*"), "nothing")
        aggregator = stage.aggregator()
        eventually(lambda: bool(stage.redis.keys("headroom:answers:*")), True)
        stage.processes.kill(aggregator.process)
    left = set(stage.redis.keys()) - before
    assert b"headroom:replies" in left
    assert all(stage.redis.ttl(key) != -1 for key in left)

    # A reply that comes after our keys have expired finds no route.
    stage.redis.delete(*left)
    aggregator = stage.aggregator("--no-ask-workers")
    eventually(lambda: len(aggregator.workers("pid")), 1)
    stage.processes.kill(aggregator.process)
    listener = stage.enter_context(stage.redis.pubsub(ignore_subscribe_messages=True))
    listener.subscribe("/1.celery.pidbox")
    aggregator = stage.aggregator()
    eventually(lambda: len(aggregator.workers("pid")), 1)
    question = next(message for message in listener.listen())
    stage.processes.kill(aggregator.process)
    stage.redis.delete("_kombu.binding.headroom:replies", "headroom:replies")
    stage.redis.publish(question["channel"], question["data"])
    assert stage.ledger.app.control.ping(limit=1, timeout=20)
    assert not stage.redis.exists("headroom:replies")
    assert worker.poll() is None


@pytest.mark.redis_only("it listens on a channel")
def test_a_worker_is_asked_at_most_twice_by_all_replicas_together(stage):
    listener = stage.enter_context(stage.redis.pubsub(ignore_subscribe_messages=True))
    listener.subscribe("/1.celery.pidbox")
    first, second = stage.aggregator(), stage.aggregator()
    stage.pod("-c 2 --without-mingle", config=NO_REMOTE_CONTROL).ready()
    questions = []

    def asked():
        while message := listener.get_message(timeout=0.05):
            questions.append(message)
        return len(questions) / 3

    eventually(asked, 2)
    stage.processes.kill(first.process)
    throughout(7, asked, 2)
    assert second.value() == 0


@pytest.mark.redis_only("it changes an ACL")
def test_an_aggregator_that_can_no_longer_listen_gives_errors_and_accuses_nobody(stage):
    stage.redis.execute_command("ACL SETUSER guest on >pw ~* &* +@all")
    aggregator = stage.aggregator("--stuck-seconds=2", url=stage.url.replace("//", "//guest:pw@"))
    pod = stage.pod("-P threads -c 2").ready()
    eventually(lambda: aggregator.queue("slots", "running"), [2, 0])

    stage.redis.execute_command("ACL SETUSER guest -subscribe")
    stage.redis.client_kill_filter(_type="pubsub", user="guest")
    stage.send(0.5, 100)

    eventually(lambda: aggregator.value(mode="DeliverGetRate", value="1"), "FAILED_PRECONDITION")
    throughout(6, pod.state, "ready")


def test_a_slow_heartbeat_gives_way_to_the_process_table(stage):
    aggregator = stage.aggregator().ready()
    stage.pod("-c 2 --heartbeat-interval 600").ready()
    stage.send(60, 2)
    eventually(aggregator.value, 100)
