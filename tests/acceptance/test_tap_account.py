"""With the tap, a task outlives its child, its worker, its node and a passing fault."""

import json
import signal
import threading
import time

import pytest
import redis

from headroom.local.processes import LOOPBACK, free_port
from tests.support.stage import EVERY_POOL, LATE, celery_version, eventually, throughout

pytestmark = pytest.mark.optional
MIXED = {"APP_LATE_TASK": "1"}


def on_record(client):
    return sum(client.hlen(key) for key in client.keys("headroom:in-flight:*"))


def apart(stage, *flags, options=()):
    """A state Redis of its own: its server, its URL and an aggregator."""
    server = stage.processes.start_redis(port := free_port(), *options)
    url = f"redis://{LOOPBACK}:{port}/0"
    return (
        server,
        url,
        stage.aggregator(*flags, *[f"--broker-url={stage.url}"] * (not stage.on_rabbit), url=url),
    )


@pytest.mark.every_broker
def test_a_vanished_pods_early_ack_tasks_are_parked_and_nothing_runs_again_until_there_is_proof(stage):
    gate = stage.folder / "gate"
    aggregator = stage.aggregator("--requeue-parked=all").ready()
    pod = stage.tapped_pod(env=MIXED).ready()
    [early] = stage.send(str(gate), task="until")
    stage.send(str(gate), task="late_until"), stage.send(0)
    eventually(lambda: on_record(stage.redis), 3)

    pod.vanish()

    eventually(
        lambda: stage.parked("task_id", "why"),
        [[early, "its pod fell silent, and may still be running it"]],
        60,
    )
    throughout(2, stage.broker.queued, 2 * stage.on_rabbit)
    # RabbitMQ has requeued the other two by itself, so there no task waits for proof.
    is_named = pod.name in aggregator.diagnoses().get("vanished", "")
    assert (is_named, aggregator.lost()) == (not stage.on_rabbit, 0)
    assert stage.headroom("parked", "gone", "nobody").returncode == 1
    assert stage.headroom("parked", "gone", pod.name).returncode == 0
    eventually(lambda: (stage.broker.queued(), stage.parked()), (3, []))
    gate.touch()
    stage.finish_elsewhere()


def test_a_pod_that_was_only_cut_off_has_its_entries_withdrawn(stage):
    gate, relay = stage.folder / "gate", stage.relay_to(stage.port)
    aggregator = stage.aggregator("--requeue-parked=all").ready()
    stage.tapped_pod(sidecar=[f"--redis-url=redis://{LOOPBACK}:{relay.port}/1"]).ready()
    stage.send(str(gate), 3, task="until")
    eventually(lambda: on_record(stage.redis), 3)

    relay.cut()
    eventually(lambda: len(stage.parked()), 2, 60)
    eventually(lambda: "unaccounted" in aggregator.diagnoses(), True)
    gate.touch()
    stage.assert_each_ran_once()
    relay.mend()

    eventually(lambda: (stage.parked(), aggregator.incidents(), on_record(stage.redis)), ([], [], 0))
    assert (stage.count("started"), stage.in_broker()) == (3, (0, 0))


def test_short_tasks_are_never_recorded_and_long_ones_cost_no_round_trip(stage):
    _, url, aggregator = apart(stage)
    stage.processes.kill(aggregator.process)
    client = stage.enter_context(redis.Redis.from_url(url))
    stage.tapped_pod("-c 4", sidecar=[f"--redis-url={url}"]).ready()
    for _ in range(20):
        stage.send(0.3)
        throughout(0.1, lambda: client.keys("headroom:in-flight*"), [])

    client.config_resetstat()
    stage.send(5, 4)
    stage.assert_each_ran_once()

    stats = client.info()
    calls = {
        name.removeprefix("cmdstat_"): each["calls"] for name, each in client.info("commandstats").items()
    }
    assert calls["hlen"] >= 1
    assert stats["total_reads_processed"] <= calls["evalsha"] + 2  # Our own two.


def test_with_messages_off_no_argument_reaches_redis_and_the_loss_is_named(stage):
    _, url, aggregator = apart(stage)
    client = stage.enter_context(redis.Redis.from_url(url))
    pod = stage.tapped_pod("-c 1", sidecar=[f"--redis-url={url}", "--no-keep-messages"]).ready()
    [early, held] = stage.send(600, 2)
    eventually(lambda: on_record(client), 2)
    assert client.keys("*messages*") == []

    pod.kill_worker()

    eventually(lambda: aggregator.incidents("lost", "task_id", "name"), [[1, early, "work"]])
    eventually(stage.queued_ids, [held])
    assert client.keys("*messages*") == []


@pytest.mark.every_celery
@pytest.mark.every_broker
@pytest.mark.parametrize(
    "config", [{}, LATE, LATE | {"task_reject_on_worker_lost": True}], ids=["early", "late", "reject"]
)
def test_the_task_of_a_child_that_is_killed_alone_is_parked_unless_celery_requeues_it(stage, config):
    gate, is_requeued = stage.folder / "gate", len(config) == 2
    aggregator, pod = stage.aggregator(), stage.tapped_pod("-c 1", config=config).ready()
    [task_id] = stage.send(str(gate), task="until")
    eventually(lambda: pod.tally("running"), [1])

    pod.children()[0].kill()

    if is_requeued:
        stage.wait_for("started", 2)
    else:
        eventually(
            lambda: stage.parked("task_id", "why"),
            [[task_id, "its pool process died, as when it runs out of memory"]],
        )
        assert stage.headroom("parked", "requeue", "--all").stdout == "requeued 1\n"
    gate.touch()
    stage.assert_each_ran_once()
    assert (stage.parked(), aggregator.lost(), pod.state()) == ([], 0, "ready")


def test_a_redis_that_refuses_writes_as_a_drain_starts_costs_no_task(stage):
    stage.aggregator()
    pod = stage.tapped_pod("-c 1", grace=8).ready()
    [running, *held] = stage.send(600, 3)
    eventually(lambda: pod.tally("running", "reserved"), [1, 2])
    stage.redis.config_set("maxmemory", 1)
    threading.Timer(2, stage.redis.config_set, ["maxmemory", 0]).start()

    pod.delete()

    eventually(lambda: (stage.parked("task_id"), stage.queued_ids()), ([[running]], held))
    assert "switched off" not in pod.log("worker")


def test_odd_ids_names_and_tags_cost_neither_their_tasks_nor_the_others(stage):
    stage.aggregator()
    stage.ledger.app.send_task("nothing", [0], task_id="a\udcffb")
    stage.ledger.app.send_task("no\udcffsuch", [0])
    stage.ledger.app.send_task("work", [600], task_id="a, b")
    held = stage.send(0, 2)
    text = json.loads(stage.redis.lindex("celery", 0))
    text["properties"]["delivery_tag"] = "é" * 200
    stage.redis.lset("celery", 0, json.dumps(text))
    pod = stage.tapped_pod("-c 1")
    eventually(lambda: pod.tally("running", "reserved", "started"), [1, 2, 2])

    pod.kill_worker()

    eventually(lambda: (stage.parked("task_id"), stage.queued_ids()), ([["a, b"]], held))
    stage.redis.config_set("maxmemory", 1)
    assert stage.headroom("parked", "drop", "a, b").stdout == "dropped 1\n"


@pytest.mark.parametrize(("sidecar_waits", "grace"), [(True, 16), (False, 16), (False, 4)])
def test_a_record_that_comes_back_from_a_snapshot_runs_nothing_twice(stage, sidecar_waits, grace):
    gate, options = stage.folder / "gate", ("--dbfilename", "state.rdb")
    server, url, aggregator = apart(stage, "--requeue-parked=all", options=options)
    client = stage.enter_context(redis.Redis.from_url(url))
    pod = stage.tapped_pod("-c 4", sidecar=[f"--redis-url={url}"], grace=grace).ready()
    aggregator.ready()
    stage.send(str(gate), 4, task="until")
    stage.wait_for("started", 4)
    pod.sidecar.terminate()
    eventually(lambda: (client.hlen("headroom:manifests"), on_record(client)), (1, 4))
    client.save()
    stage.processes.kill(server)
    gate.touch()
    assert pod.worker.wait(30) == 0
    eventually(lambda: "cannot read Redis" in aggregator.log(), True)
    time.sleep(2) if sidecar_waits else stage.processes.kill(pod.sidecar)

    stage.processes.start_redis(client.connection_pool.connection_kwargs["port"], *options)

    eventually(lambda: on_record(client), 0, 60)
    whys = [why for [why] in stage.parked("why", url=url)]
    assert whys == ["its worker is gone, and may have finished it after its record stopped"] * 4 * (
        not sidecar_waits
    )
    throughout(2, stage.in_broker, (0, 0))
    assert not aggregator.lost()


@pytest.mark.parametrize("pool", [each for each in EVERY_POOL if each.values[0] in ("prefork", "threads")])
def test_tasks_that_finish_while_the_broker_is_frozen_are_not_restored(stage, pool):
    gate, relay = stage.folder / "gate", stage.relay_to(stage.port)
    stage.aggregator()
    config = LATE | {"broker_url": f"redis://{LOOPBACK}:{relay.port}/1"}
    pod = stage.tapped_pod(f"-P {pool} -c 3", config=config).ready()
    stage.send(3), stage.send(str(gate), 2, task="until")
    stage.wait_for("started", 3)
    relay.swallow()
    stage.wait_for("finished", 1)  # The worker now hangs in that task's acknowledgement.
    time.sleep(1)
    gate.touch()
    eventually(lambda: (stage.count("finished"), pod.tally("running")), (3, [0]))

    pod.kill_worker()

    eventually(stage.in_broker, (0, 0))


def test_a_volume_that_is_full_for_a_moment_does_not_cost_the_journal(stage):
    full, own = stage.folder / "full", stage.folder / "own"
    own.mkdir()
    (own / "sitecustomize.py").write_text(
        "import os; device, pwrite = os.open('/dev/full', os.O_WRONLY), os.pwrite\n"
        f"os.pwrite = lambda file, *rest: pwrite(device if os.path.exists({str(full)!r}) else file, *rest)"
    )
    aggregator = stage.aggregator()
    pod = stage.tapped_pod(env={"PYTHONPATH": str(own)}).ready()
    [before] = stage.send(600)
    eventually(lambda: pod.tally("running"), [1])
    full.touch()
    [during, held] = stage.send(600, 2)
    stage.wait_for("started", 2)
    eventually(stage.in_broker, (0, 1))  # The main process hears of a start later, and then acknowledges it.
    full.unlink()
    eventually(lambda: pod.tally("running", "reserved"), [2, 1])

    pod.kill_worker()

    eventually(lambda: (stage.parked("task_id"), stage.queued_ids()), ([[before]], [held]))
    eventually(lambda: aggregator.incidents("task_id", "lost"), [[during, 1]])


def test_a_tap_that_switches_off_is_a_diagnosis_with_its_cause_for_as_long_as_its_worker_lives(stage):
    (own := stage.folder / "own").mkdir()
    (own / "sitecustomize.py").write_text(
        "import celery; celery.VERSION, celery.__version__ = (6, 0, 0), '6.0'"
    )
    aggregator, pod = stage.aggregator(), stage.tapped_pod(env={"PYTHONPATH": str(own)})
    eventually(lambda: "Celery 6.0 is not a release" in aggregator.diagnoses().get("tap-off", ""), True)
    assert (pod.start_drain().wait(30), "up to 1 unknown" in pod.log("drain")) == (0, True)
    pod.kill_worker()
    eventually(lambda: aggregator.diagnoses().keys() & {"tap-off", "unaccounted"}, {"unaccounted"})


@pytest.mark.every_celery
@pytest.mark.every_broker
@pytest.mark.parametrize("when", ["while-held", "at-zero"])
def test_a_revoked_task_stays_revoked_across_a_scale_to_zero(stage, when):
    [revoked], kept = stage.send(0, countdown=12), stage.send(0, countdown=13)
    if when == "while-held":  # With no aggregator.
        pod = stage.tapped_pod(config={"worker_enable_remote_control": True})
        eventually(lambda: pod.tally("scheduled"), [2])
        stage.ledger.app.control.revoke(revoked, reply=True, limit=1, timeout=30)
        pod.delete()
    else:
        stage.aggregator().ready()
        stage.ledger.app.control.revoke(revoked)
        eventually(lambda: stage.redis.zcard("headroom:revoked"), 1)

    stage.tapped_pod("-c 1")

    stage.wait_for("finished", 1)
    eventually(stage.in_broker, (0, 0))
    assert [each.task_id for each in stage.ledger.entries("started")] == kept


@pytest.mark.parametrize("seconds", [0, 600], ids=["in-turn", "at-once"])
def test_an_id_that_runs_twice_is_flagged_and_a_retry_is_not(stage, seconds):
    aggregator = stage.aggregator().ready()
    stage.tapped_pod("-c 3").ready()
    stage.send(0, 3, task="twice", kwargs={"countdown": 0})
    stage.wait_for("finished", 3)
    for _ in range(2):
        stage.ledger.app.send_task("work", [seconds], task_id="again")
    eventually(lambda: aggregator.incidents("task_id", "repeated"), [["again", 1]])
    assert "again" in aggregator.diagnoses()["ran-twice"]


@pytest.mark.every_celery
@pytest.mark.parametrize("config", [{}, LATE], ids=["early", "late"])
@pytest.mark.parametrize("pool", ["gevent", "solo"])
def test_a_task_that_a_cold_shutdown_ends_is_kept_once(stage, pool, config):
    if pool == "solo" and celery_version() < (5, 7):
        pytest.skip("before 5.7, a cold shutdown does not stop a busy solo worker")
    stage.aggregator()
    pod = stage.tapped_pod(f"-P {pool} -c 1", config=config).ready()
    sent = stage.send(600)
    eventually(lambda: pod.tally("running"), [1])

    pod.worker.send_signal(signal.SIGQUIT)

    pod.worker.wait(60)
    eventually(lambda: list(pod.run_dir.glob("tapped/*")) or on_record(stage.redis), 0)
    assert (stage.queued_ids() + [task_id for [task_id] in stage.parked("task_id")], stage.broker.held()) == (
        sent,
        0,
    )


def test_a_pod_that_ends_while_redis_is_full_keeps_the_record_that_it_had(stage):
    _, url, _ = apart(stage)
    client = stage.enter_context(redis.Redis.from_url(url))
    pod = stage.tapped_pod(sidecar=[f"--redis-url={url}"], grace=120).ready()
    sent = stage.send(600)
    eventually(lambda: on_record(client), 1)
    client.config_set("maxmemory", 1)
    stage.processes.kill(pod.sidecar)
    pod.sidecar = pod.start_sidecar()
    pod.ready().start_drain()
    eventually(pod.state, "draining")
    time.sleep(1)
    pod.vanish()
    client.config_set("maxmemory", 0)
    eventually(lambda: stage.parked("task_id", url=url), [sent], 60)


def test_a_task_whose_child_dies_after_its_success_is_stored_is_not_parked(stage):
    stage.configure(result_backend=stage.url)
    pod = stage.tapped_pod("-c 1").ready()
    stage.send(0, task="die_afterwards")

    eventually(lambda: pod.tally("outcomes"), [{"succeeded": 1}])
    assert stage.parked() == []
