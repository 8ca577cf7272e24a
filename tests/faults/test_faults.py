"""Each fault is done to a fleet under load. Fleet holds the promises."""

import json
import signal
import time
from random import Random

import pytest

from headroom.local.processes import LOOPBACK
from heartbeat.keys import Keys
from tests.support.fleet import STEADY, STEADY_PLAN, Fleet
from tests.support.rabbit import RabbitServer
from tests.support.redis_setups import SentinelGroup
from tests.support.stage import QUIET, Stage, eventually, throughout

pytestmark = [pytest.mark.faults, pytest.mark.timeout(300)]

LONG_SECONDS = 12
"""Past the age at which a heartbeat is stale, and a worker stuck."""


def errors_came(fleet):
    return all(any(each.value is None for each in answers) for answers in fleet.answers.values())


def workers_are_back(fleet):
    """Celery waits up to 32 s between its tries, and until then the fault has not ended."""
    eventually(lambda: [pod.state() for pod in fleet.pods], ["ready"] * 3)
    eventually(lambda: any([None] in each.workers("pod") for each in fleet.aggregators), True)


def test_redis_killed(stage):
    options = "--appendonly", "yes", "--appendfsync", "always"
    stage.stop_redis()
    stage.restart_redis(*options)
    fleet = Fleet(stage)
    with fleet.between_tasks():
        stage.stop_redis()
    time.sleep(4)
    stage.restart_redis(*options)
    workers_are_back(fleet)

    fleet.assert_well_within(10)
    fleet.assert_no_harm(may_repeat=True)
    assert errors_came(fleet)


def test_redis_flushed(stage):
    fleet = Fleet(stage)
    with fleet.between_tasks():
        flushed, flushed_at = set(stage.ledger.sent), time.monotonic()
        stage.redis.flushall()
        stage.redis.script_flush()
        fleet.assert_well_within(10)
        assert all(each.value(**STEADY) <= 200 for each in fleet.aggregators)
        fleet.send_backlog()

    eventually(lambda: [each.value(**STEADY) >= 2500 for each in fleet.aggregators], [True] * 2)
    eventually(lambda: [each.value(**STEADY_PLAN) >= fleet.plan for each in fleet.aggregators], [True] * 2)
    fleet.emptied_between = flushed_at, time.monotonic()
    time.sleep(3)
    fleet.assert_no_harm(excused=flushed)


def test_redis_frozen(stage):
    fleet = Fleet(stage)
    stage.server.send_signal(signal.SIGSTOP)
    time.sleep(LONG_SECONDS)
    stage.server.send_signal(signal.SIGCONT)

    fleet.assert_well_within(10)
    fleet.assert_no_harm()
    assert errors_came(fleet)


def test_the_state_redis_out_of_memory(stage):
    state_url, state = stage.another_redis()
    fleet = Fleet(stage, f"--broker-url={stage.url}", url=state_url)
    state.config_set("maxmemory", 1)
    time.sleep(LONG_SECONDS + 15)  # Past the doubt about workers that vanish.
    state.config_set("maxmemory", 0)

    fleet.assert_well_within(10)
    fleet.assert_no_harm()
    assert all("out of memory" in each.log() for each in fleet.aggregators)


def test_the_master_freezes_and_sentinel_fails_over(stage):
    group = SentinelGroup(stage)
    options = group.transport_options | {"socket_timeout": 3, "socket_connect_timeout": 3}
    stage.use_broker(group.celery_url, broker_transport_options=options, broker_use_ssl=group.celery_ssl)
    fleet = Fleet(stage, "--stuck-seconds=60", url=group.url)
    with fleet.between_tasks():
        assert group.is_replicated()
        group.processes[group.master].send_signal(signal.SIGSTOP)
        frozen_at = time.monotonic()
        eventually(lambda: errors_came(fleet) and all(each.api("queues") for each in fleet.aggregators), True)
        assert group.named_master() == group.replica
        stage.processes.kill(group.processes[group.master])  # Only now do Celery's workers leave it.
        fleet.assert_well_within(frozen_at + 30 - time.monotonic())

    fleet.assert_no_harm(may_repeat=True)


def test_our_connections_to_redis_fall_into_a_black_hole(stage):
    relay = stage.relay_to(stage.port)
    fleet = Fleet(stage, url=f"redis://{LOOPBACK}:{relay.port}/1")
    relay.swallow()
    time.sleep(LONG_SECONDS)
    relay.mend()

    fleet.assert_well_within(10)
    fleet.assert_no_harm()
    assert errors_came(fleet)


def test_each_aggregator_killed_in_turn(stage):
    fleet = Fleet(stage)
    for is_holder in (True, False):
        [victim] = [each for each in fleet.aggregators if (each is fleet.holder()) is is_holder]
        fleet.kill(victim)
        [survivor], killed_at = fleet.aggregators, time.monotonic()
        eventually(lambda each=survivor: "holds the lease" in each.log(), True, 10)
        fleet.add_aggregator()
        fleet.assert_well_within(10)
        assert all(each.value is not None for each in fleet.answers[survivor] if each.at > killed_at)

    fleet.assert_no_harm()


def test_sidecars_killed(stage):
    fleet = Fleet(stage)
    for pod in fleet.pods:
        stage.processes.kill(pod.sidecar)
    time.sleep(LONG_SECONDS)
    for pod in fleet.pods:
        pod.sidecar = pod.start_sidecar()
    workers_are_back(fleet)

    fleet.assert_well_within(10)
    fleet.assert_no_harm()


def test_skewed_clocks(stage):
    def skewed(seconds):
        folder = stage.folder / f"skew{seconds}"
        folder.mkdir()
        (folder / "sitecustomize.py").write_text(
            f"import time\ntime.time = lambda real=time.time: real() + {seconds}"
        )
        return {"PYTHONPATH": str(folder)}

    # Much more, and Celery's own workers would restore each other's tasks.
    fleet = Fleet(stage, envs=[skewed(seconds) for seconds in (900, -900, 300)])
    time.sleep(LONG_SECONDS)

    assert abs(stage.ledger.entries("finished")[-1].at - time.time()) > 200
    fleet.assert_no_harm()
    assert not any(each.value is None for answers in fleet.answers.values() for each in answers)


def test_garbage_in_our_keys_a_queue_and_the_heartbeat_channel_and_a_newer_heartbeat(stage):
    fleet, keys, random = Fleet(stage), Keys("headroom"), Random(1)
    junk = [b"", b"\xff\xfe", b"null", b"[]", b'{"version": 1}', b"[" * 100_000, random.randbytes(2**21)]
    newer = json.dumps({"version": 2, "pool": "steady", "state": "ready", "crew": []})
    hashes = [key for key, kind in keys.types().items() if kind == "hash"]

    def litter(text):
        for key in hashes:
            for field in [*stage.redis.hkeys(key), "junk"]:
                stage.redis.hset(key, field, text)
        stage.redis.hset(keys.heartbeats, "newer", newer)
        stage.redis.zadd(keys.seen, {"junk": float("inf"), "newer": time.time(), b"\xff": time.time()})
        stage.redis.set(keys.lease, text)
        for key in stage.redis.keys(f"{keys.answers}:*"):
            stage.redis.set(key, text)
        stage.redis.lpush("steady", text)
        stage.redis.publish("/1.celeryev/worker.heartbeat", text)

    for text in junk:
        litter(text)
        time.sleep(1)
    for key, kind in keys.types().items():
        mistype = stage.redis.pipeline().delete(key)
        (mistype.set if kind == "list" else mistype.rpush)(key, "junk").execute()

    fleet.assert_well_within(10)
    assert all(
        {"event", "message", "record"} <= each.api("queues")["skipped"].keys() for each in fleet.aggregators
    )
    for text in junk:
        stage.redis.lrem("steady", 0, text)  # It would end a worker.
    fleet.assert_no_harm()
    assert [pod.status()["redis"] for pod in fleet.pods] == ["ok"] * 3


@pytest.fixture
def own_rabbit(stage):
    server = RabbitServer(stage.processes)
    (stage.folder / "on-rabbit").mkdir()
    with Stage(stage.folder / "on-rabbit", server.rabbit, type(stage.processes)) as on_rabbit:
        yield on_rabbit, server
    on_rabbit.show_logs()


def test_rabbitmq_restarted_and_then_behind_a_black_hole(own_rabbit):
    stage, server = own_rabbit
    relay = stage.relay_to(server.rabbit.amqp)
    fleet = Fleet(
        stage, f"--broker-url={stage.broker.url.replace(str(stage.broker.relay.port), str(relay.port))}"
    )
    server.stop()
    server.start()
    workers_are_back(fleet)
    fleet.assert_well_within(10)
    assert errors_came(fleet)

    relay.swallow()
    time.sleep(LONG_SECONDS)
    assert [each.value(**STEADY) for each in fleet.aggregators] == ["UNAVAILABLE"] * 2
    relay.mend()

    fleet.assert_well_within(10)
    fleet.assert_no_harm(may_repeat=True)
    assert not any("Traceback" in each.log() for each in fleet.aggregators)


def test_rabbitmq_in_alarm_blocks_our_question_and_not_our_answers(own_rabbit):
    stage, server = own_rabbit
    aggregator = stage.aggregator().ready()
    stage.send(600, 30)
    server.sound_alarm()

    pod = stage.pod(f"-c 2 {QUIET}").ready()

    eventually(lambda: "cannot ask the workers" in aggregator.log(), True)
    eventually(aggregator.value, 1500)
    throughout(8, lambda: (aggregator.value(), pod.state()), (1500, "ready"))
    server.sound_alarm(on=False)
