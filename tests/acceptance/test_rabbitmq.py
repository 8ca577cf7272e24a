"""What is particular to RabbitMQ. The tests marked every_broker run on it too."""

import re
import time
from urllib.parse import quote, urlencode

import pytest
from amqp import Message

from aggregator.brokers.kombu_format import MAX_EVENT_BYTES
from headroom.local.processes import LOOPBACK, free_port
from tests.support.certificates import SERVER_NAME
from tests.support.stage import LATE, NO_REMOTE_CONTROL, QUIET, ROOT, eventually, throughout

pytestmark = pytest.mark.rabbitmq

QUORUM = {"task_default_queue_type": "quorum"}
WITHOUT_API = "--management-url="
COUNTS = "running", "reserved", "queued", "load"


@pytest.mark.parametrize("config", [{"task_queue_max_priority": 9}, QUORUM], ids=["priority", "quorum"])
@pytest.mark.every_server
def test_priority_and_quorum_queues_are_counted_and_reading_leaves_them_untouched(stage, config):
    stage.configure(**config)
    aggregator = stage.aggregator().ready()
    pushes = aggregator.keda.pushes({})
    assert next(pushes) is False
    low, high = stage.send(60, 6, priority=1), stage.send(60, 6, priority=4)
    assert next(pushes) is True
    eventually(aggregator.value, 1200)
    throughout(3, aggregator.value, 1200)

    messages = stage.broker.messages()
    assert [each.headers["id"] for each in messages] == (low + high if config is QUORUM else high + low)
    assert not any(each.delivery_info["redelivered"] for each in messages)
    stage.pod()
    eventually(lambda: aggregator.queue(*COUNTS), [2, 8, 2, 600])


def test_without_the_management_api_depths_and_rates_still_come_and_a_dead_one_is_a_warning(stage):
    plain = stage.aggregator(WITHOUT_API).ready()
    dead = stage.aggregator(f"--management-url=http://{LOOPBACK}:{free_port()}").ready()
    stage.pod().ready()
    eventually(lambda: (plain.queue("slots"), dead.queue("slots")), ([2], [2]))
    stage.send(60, 14)

    for aggregator in (plain, dead):
        eventually(lambda each=aggregator: each.queue(*COUNTS, "estimated"), [2, 8, 4, 700, True])
    eventually(lambda: (plain.queue("publish_rate")[0] or 0) > 0, True)
    assert plain.queue("warnings") == [[]]
    assert "management API" in dead.queue("warnings")[0][0]


def test_tasks_with_an_eta_are_no_load_and_keep_the_worker_that_holds_them(stage):
    aggregator = stage.aggregator()
    stage.pod().ready()
    eventually(aggregator.active, False)

    stage.send(0, 8, countdown=3600)

    eventually(
        lambda: (aggregator.queue("scheduled", "stranded", "load"), aggregator.active()), ([8, 0, 0], True)
    )


@pytest.mark.parametrize("sight", ["api", "amqp", "tap"])
def test_a_worker_whose_prefetch_is_full_of_eta_tasks_is_blocked_and_not_restarted(stage, sight):
    stage.configure(**QUORUM)
    aggregator = stage.aggregator("--stuck-seconds=8", *[WITHOUT_API] * (sight != "api"))
    pod = (stage.tapped_pod if sight == "tap" else stage.pod)("-c 2 --prefetch-multiplier 2").ready()
    stage.send(0, 4, countdown=3600)
    eventually(stage.in_broker, (0, 4))
    stage.send(0, 3)

    eventually(lambda: pod.state() == "stuck" or aggregator.workers("blocked"), [[True]])
    throughout(5, lambda: (pod.probe("livez")[0], aggregator.value()), (200, 250))
    assert "tasks with an ETA" in pod.probe("readyz")[1]
    assert "tasks with an ETA" in aggregator.queue("warnings")[0][0]
    assert "is stuck" not in pod.log("sidecar")


def test_the_tap_gives_a_quorum_queue_its_tasks_back_in_order(stage):
    stage.configure(**QUORUM)
    pod = stage.tapped_pod("-c 1", grace=120).ready()
    stage.send(600)
    stage.wait_for("started", 1)
    waiting = stage.send(0, 3)
    eventually(lambda: pod.tally("reserved"), [3])

    pod.start_drain()

    eventually(stage.broker.queued, 3)
    assert stage.queued_ids() == waiting


@pytest.mark.every_server
def test_tls_an_odd_vhost_a_failover_list_and_the_manuals_permissions(stage):
    rabbit, vhost, user = stage.broker.rabbit, quote(f"a/b {stage.broker.name}", safe=""), stage.broker.name
    manual = (ROOT / "docs/reference/redis-and-rabbitmq.md").read_text()
    permissions = dict(re.findall(r"^(configure|write|read) +(\^.*)", manual, re.MULTILINE))
    rabbit.api("PUT", f"vhosts/{vhost}", {})
    rabbit.api("PUT", f"users/{user}", {"password": "s3cret/é", "tags": "management"})
    rabbit.api("PUT", f"permissions/{vhost}/{user}", permissions)
    rabbit.api("PUT", f"permissions/{vhost}/admin", dict.fromkeys(permissions, ".*"))
    stage.use_broker(stage.broker.url.replace(stage.broker.name, vhost))
    (stage.folder / "password").write_text("s3cret/é\n")
    tls = urlencode(rabbit.tls_options | {"ssl_server_hostname": SERVER_NAME})
    servers = ";".join(f"amqps://{user}@{LOOPBACK}:{port}/{vhost}" for port in (free_port(), rabbit.amqps))
    flags = "--broker-password-file=password", f"--management-url=https://{LOOPBACK}:{rabbit.https}?{tls}"
    aggregator = stage.aggregator(f"--broker-url={servers}?{tls}", *flags)
    unverified = stage.aggregator(f"--broker-url=amqps://{user}@{LOOPBACK}:{rabbit.amqps}/{vhost}", *flags)
    pod = stage.pod()
    stage.send(60, 7)

    eventually(lambda: aggregator.queue(*COUNTS, "warnings"), [2, 5, 0, 350, []])
    eventually(lambda: pod.facts("queues"), [[(["celery"], "celery")]])
    assert (unverified.value(), "ssl_ca_certs" in unverified.log()) == ("UNAVAILABLE", True)
    assert "s3cret" not in aggregator.log() + unverified.log()


@pytest.mark.every_server
def test_a_tapped_worker_drains_over_tls(stage):
    rabbit, names = stage.broker.rabbit, ("ca_certs", "certfile", "keyfile")
    config = LATE | {
        "broker_url": stage.broker.url.replace(str(stage.broker.relay.port), str(rabbit.amqps)),
        "broker_use_ssl": {name: rabbit.tls_options[f"ssl_{name}"] for name in names},
    }
    pod = stage.tapped_pod("-P threads -c 4 --prefetch-multiplier 20", config=config).ready()
    stage.send(0.05, 300)
    stage.wait_for("finished", 20)

    pod.delete()

    assert (pod.worker.returncode, len(pod.tap_lines())) == (0, 1)
    stage.finish_elsewhere()


@pytest.mark.every_server
def test_our_queues_are_exclusive_and_go_with_the_aggregator(stage):
    def ours():
        queues = stage.broker.rabbit.api("GET", f"queues/{stage.broker.name}")
        return [each["exclusive"] for each in queues if each["name"].startswith("headroom.")]

    aggregator = stage.aggregator()
    stage.bare_worker()
    eventually(lambda: (aggregator.queue("slots"), ours()), ([2], [True] * 4))

    stage.processes.kill(aggregator.process)

    eventually(ours, [])


@pytest.mark.every_server
def test_a_queue_that_cannot_be_read_is_an_error_for_it_alone_and_odd_names_stay_text(stage):
    aggregator, odd = stage.aggregator().ready(), "a.b (c)|d/é&+%"
    stage.bare_worker(f"-c 1 -Q '{odd}'")
    stage.send(60, 3, queue=odd)
    with stage.broker.channel() as channel:
        channel.queue_declare("locked", exclusive=True)
        assert [aggregator.value(queue=name) for name in ("locked", "missing", "x" * 300)] == [
            "UNAVAILABLE",
            0,
            0,
        ]
        eventually(lambda: aggregator.value(queue=odd), 300)


def test_a_worker_with_only_one_connection_is_ready(stage):
    stage.pod(f"-P threads -c 1 {QUIET}", config=NO_REMOTE_CONTROL).ready()
    assert stage.broker.has_consumer()


def test_garbage_among_the_events_is_skipped(stage):
    aggregator = stage.aggregator().ready()
    with stage.broker.channel() as channel:
        for body in (b"\xff", b"null", b"[" * 100_000, b"{}".ljust(MAX_EVENT_BYTES + 1)):
            channel.basic_publish(
                Message(body, content_type="application/json"), "celeryev", "worker.heartbeat"
            )

    eventually(lambda: (aggregator.api("queues").get("skipped"), aggregator.value()), ({"event": 4}, 0))


def test_a_parked_task_whose_queue_has_gone_stays_parked(stage):
    aggregator, pod = stage.aggregator(), stage.tapped_pod()
    [task_id] = stage.send(600)
    eventually(lambda: pod.tally("running", "unacknowledged"), [1, 0])
    pod.kill_worker()
    eventually(lambda: stage.parked("task_id"), [[task_id]])
    with stage.broker.channel() as channel:
        channel.queue_delete("celery")

    assert "stay parked" in stage.headroom("parked", "requeue", "--all").stderr
    assert (stage.parked("task_id"), "no queue 'celery'" in aggregator.log()) == ([[task_id]], True)


def test_ordering_is_refused(stage):
    assert stage.headroom("order", "celery", "active").returncode == 0
    aggregator = stage.aggregator().ready()
    eventually(lambda: (aggregator.queue("ordering")[0] or {}).get("set_by"), "the broker")
    assert "needs Celery on a Redis broker" in aggregator.queue("ordering")[0]["warnings"][0]

    refusal = stage.headroom("order", "mail", "shadow")

    assert (refusal.returncode, "needs Celery on a Redis broker" in refusal.stderr) == (1, True)


@pytest.mark.every_server
def test_no_number_of_drains_uses_up_a_delivery_limit_and_with_no_tap_that_is_warned_of(stage):
    stage.configure(**QUORUM)
    with stage.broker.channel() as channel:
        channel.queue_declare("celery", durable=True, auto_delete=False, arguments={"x-queue-type": "quorum"})
    policy = {"pattern": "^celery$", "definition": {"delivery-limit": 2}}
    stage.broker.rabbit.api("PUT", f"policies/{stage.broker.name}/limit", policy)
    # Celery would hold a countdown in its own delay queues, so the tasks wait behind a rate limit.
    limited = {"task_annotations": {"work": {"rate_limit": "1/h"}}}
    stage.send(0, 3)
    for _ in range(4):
        pod = stage.tapped_pod("-c 1", config=limited | {"worker_prefetch_multiplier": 9})
        stage.send(0)
        eventually(lambda pod=pod: (pod.tally("reserved"), stage.broker.queued()), ([3], 0))
        pod.delete()
    aggregator = stage.aggregator()
    stage.pod()
    stage.assert_each_ran_once()
    eventually(lambda: "delivery-limit" in aggregator.diagnoses(), True)


def test_a_drain_that_outlasts_the_heartbeat_timeout_does_not_pass_for_clean(stage):
    gate = stage.folder / "gate"
    aggregator = stage.aggregator()
    pod = stage.pod("-P threads -c 2", config=LATE | {"broker_heartbeat": 2}, grace=120)
    stage.send(str(gate), task="until")
    eventually(lambda: pod.values("ack", "running"), [["late", 1]])

    drain = pod.start_drain()
    eventually(stage.broker.queued, 1)
    time.sleep(1)
    gate.touch()

    assert drain.wait(60) == 0
    assert "1 requeued" in pod.log("drain") and "run twice" in pod.log("drain")
    eventually(lambda: "ran-twice" in aggregator.diagnoses(), True)
    stage.bare_worker()
    eventually(lambda: stage.ledger.balance().duplicated, 1)
