"""What a killed worker held is restored or parked, and never both."""

import json
import signal
import time

import pytest
from celery import chord

from headroom.local.processes import free_port
from tests.support.stage import EVERY_POOL, LATE, eventually, in_shell, throughout

pytestmark = [pytest.mark.optional, pytest.mark.every_broker]
MIXED = {"APP_LATE_TASK": "1"}


def start_and_kill(stage, pod, started):
    stage.wait_for("started", started)
    pod.kill_worker()


@pytest.mark.parametrize("pool", EVERY_POOL)
def test_after_a_sigkill_late_ack_and_prefetched_tasks_are_restored_and_early_ack_ones_parked(stage, pool):
    gate, slots = stage.folder / "gate", 1 if pool == "solo" else 2
    aggregator = stage.aggregator()
    pod = stage.tapped_pod(f"-P {pool} -c 2", env=MIXED).ready()
    waiting = stage.send(0, countdown=3600)
    [early] = stage.send(str(gate), task="until")
    stage.wait_for("started", 1)
    waiting += stage.send(str(gate), task="late_until") + stage.send(0, 3)
    # Until a message is in `unacked`, a kill can lose it. A solo worker has yet to acknowledge its task.
    usual = {"prefork": (0, 5), "threads": (0, 5), "solo": (4, 2)}.get(pool, (2, 3))
    eventually(stage.in_broker, (0, sum(usual)) if stage.on_rabbit else usual)

    start_and_kill(stage, pod, slots)

    if stage.on_rabbit and pool == "solo":  # So RabbitMQ takes that task back as well.
        eventually(stage.queued_ids, [waiting[0], early, *waiting[1:]])
        eventually(lambda: "died with" in pod.log("sidecar") and stage.redis.exists("headroom:manifests"), 0)
        assert stage.parked() == []
        return
    eventually(stage.in_broker, (5, 0))
    assert stage.queued_ids() == waiting
    parked = [[early, "until", "celery", "its worker was killed"]]
    eventually(lambda: stage.parked("task_id", "name", "queue", "why"), parked)
    eventually(lambda: aggregator.api("queues")["parked"], 1)
    assert str(gate) not in stage.headroom("parked", "list").stdout + pod.log("sidecar")
    eventually(lambda: list(pod.run_dir.glob("tapped/*")), [])

    assert stage.headroom("parked", "requeue", early).stdout == "requeued 1\n"
    assert stage.parked() == []
    gate.touch()
    del stage.ledger.sent[waiting[0]]
    stage.finish_elsewhere()


@pytest.mark.every_celery
@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_tasks_that_the_deadline_cuts_off_are_recovered_though_the_sidecar_dies_too(stage, pool):
    aggregator = stage.aggregator()
    pod = stage.tapped_pod(f"-P {pool} -c 2", env=MIXED, wrap=in_shell, grace=4).ready()
    [early], [late] = stage.send(600), stage.send(600, task="late")
    stage.wait_for("started", 2)
    pod.start_hook()
    eventually(lambda: (pod.drain("outcome")[0] or {}).get("parked"), 1)

    # Past its deadline but still heard from, so alive.
    eventually(stage.in_broker, (0, 1))
    throughout(9, stage.in_broker, (0, 1))
    stage.processes.kill(pod.sidecar)
    pod.kill_worker()

    eventually(stage.queued_ids, [late])
    eventually(lambda: stage.parked("task_id", "why"), [[early, "its pod's grace period ran out"]])
    eventually(stage.in_broker, (1, 0))
    assert [aggregator.pool()["outcome"][fate] for fate in ("requeued", "parked", "cut_off")] == [1, 1, 0]


@pytest.mark.redis_only("RabbitMQ restores them itself")
def test_a_death_waits_on_the_volume_for_the_sidecar_and_in_redis_for_the_aggregator(stage):
    pod = stage.tapped_pod(config=LATE)
    sent = stage.send(600, 3)
    eventually(stage.in_broker, (0, 3))
    stage.processes.kill(pod.sidecar)
    start_and_kill(stage, pod, 2)

    pod.sidecar = pod.start_sidecar()
    eventually(lambda: "died with 3 tasks" in pod.log("sidecar"), True)
    stage.processes.kill(pod.sidecar)
    stage.aggregator(), stage.aggregator()

    eventually(stage.queued_ids, sent)
    throughout(2, stage.in_broker, (3, 0))


@pytest.mark.redis_only("it needs a visibility timeout")
def test_a_task_that_another_worker_has_taken_since_is_left_to_it(stage):
    pod = stage.tapped_pod("-c 1", config=LATE)
    stage.send(600)
    start_and_kill(stage, pod, 1)
    eventually(lambda: "died with 1 tasks" in pod.log("sidecar"), True)
    stage.bare_worker("-c 1", config=LATE | {"broker_transport_options": {"visibility_timeout": 0.1}})
    stage.wait_for("started", 2)

    stage.aggregator()

    eventually(lambda: stage.redis.exists("headroom:manifests"), 0)
    assert (stage.in_broker(), stage.count("started")) == ((0, 1), 2)


@pytest.mark.redis_only("only Redis has a list for each priority")
def test_an_aggregator_that_lacks_the_workers_sep_says_so_and_puts_tasks_where_they_are_read(stage):
    gate = stage.folder / "gate"
    stage.configure(broker_transport_options={"sep": ":", "priority_steps": list(range(10))})
    stage.redis.sadd("_kombu.binding.celery", "celery\x06\x16\x06\x16celery")
    aggregator, pod = stage.aggregator(), stage.tapped_pod("-c 1")
    stage.send(str(gate), 2, task="until", priority=5)
    eventually(lambda: pod.tally("running", "reserved"), [1, 1])
    eventually(lambda: "broker" in aggregator.diagnoses(), True)
    pod.kill_worker()
    eventually(lambda: len(stage.parked()), 1)

    assert stage.headroom("parked", "requeue", "--all").stdout == "requeued 1\n"

    gate.touch()
    pod.start_worker()
    stage.assert_each_ran_once()


def test_a_parked_task_that_has_expired_is_not_requeued_to_be_discarded(stage):
    aggregator = stage.aggregator("--requeue-parked=all")
    pod = stage.tapped_pod().ready()
    [task_id] = stage.send(600, expires=3)
    eventually(lambda: pod.tally("running"), [1])
    eventually(lambda: time.time() > stage.ledger.sent[task_id] + 4, True)
    pod.kill_worker()
    eventually(lambda: f"{task_id} is past its `expires`" in aggregator.log(), True)

    assert "1 stay parked, past their `expires`" in stage.headroom("parked", "requeue", "--all").stderr
    assert stage.parked("task_id") == [[task_id]]


@pytest.mark.every_server
def test_chains_chords_priority_and_serializer_survive_a_requeue(stage):
    gate = stage.folder / "gate"
    options = {"global_keyprefix": "app:", "sep": ":", "priority_steps": list(range(10))}
    stage.configure(
        result_backend=stage.url,
        accept_content=["json", "pickle"],
        task_compression="zlib",
        broker_transport_options=options,
    )
    stage.aggregator(f"--transport-options={json.dumps(options)}")
    pod = stage.tapped_pod()
    # A result unsubscribes when it is collected, which may be in a later test, with this Redis gone.
    stage.ledger.app.backend.result_consumer.cancel_for = lambda _: None
    sign = stage.ledger.app.signature
    chained = (sign("until", [str(gate)], priority=7, serializer="pickle") | sign("collect")).delay()
    gathered = chord([sign("until", [str(gate)]), sign("collect", [1])], sign("collect")).delay()
    eventually(lambda: pod.tally("running", "unacknowledged"), [2, 0])
    start_and_kill(stage, pod, 2)
    eventually(lambda: len(stage.parked()), 2)

    assert stage.headroom("parked", "requeue", "--all").stdout == "requeued 2\n"

    if stage.on_rabbit:
        [content_type] = [each.content_type for each in stage.broker.messages() if each.priority == 7]
    else:
        [content_type] = [
            json.loads(text)["content-type"] for text in stage.redis.lrange("app:celery:7", 0, -1)
        ]
    assert content_type == "application/x-python-serialize"
    gate.touch()
    stage.bare_worker()
    eventually(lambda: (chained.result, gathered.result), (str(gate), [str(gate), 1]))


@pytest.mark.redis_only("RabbitMQ always has the state apart, and requeues at the tail")
def test_named_tasks_are_requeued_by_themselves_and_the_rest_on_request_to_another_broker(stage):
    gate, state_port = stage.folder / "gate", free_port()
    stage.processes.start_redis(state_port)
    state = f"redis://127.0.0.1:{state_port}/0"
    stage.aggregator(f"--broker-url={stage.url}", "--requeue-parked=other, unt*", url=state)
    pod = stage.tapped_pod(sidecar=[f"--redis-url={state}"])
    named, [other] = stage.send(str(gate), task="until"), stage.send(600)
    start_and_kill(stage, pod, 2)

    eventually(stage.queued_ids, named)
    eventually(lambda: stage.parked("task_id", url=state), [[other]])
    assert stage.headroom("parked", "requeue", "--all", url=state).stdout == "requeued 1\n"
    assert (stage.queued_ids(), stage.parked(url=state)) == ([other, *named], [])


def test_a_message_past_the_limit_is_listed_and_cannot_be_requeued(stage):
    stage.aggregator()
    pod = stage.tapped_pod()
    small, large = (
        stage.ledger.app.send_task("work", [600, "x" * size * 2**20]).id
        for size in (2, 4)  # Before base64.
    )
    eventually(lambda: pod.tally("running", "unacknowledged"), [2, 0])
    pod.kill_worker()
    eventually(lambda: stage.parked("task_id"), sorted([[small], [large]]))

    result = stage.headroom("parked", "requeue", "--all")

    assert (result.returncode, result.stdout, stage.queued_ids()) == (1, "requeued 1\n", [small])
    assert "too large" in stage.headroom("parked", "list").stdout
    assert stage.headroom("parked", "drop", large).stdout == "dropped 1\n"
    assert stage.redis.exists("headroom:parked", "headroom:parked-messages", "headroom:parked-bytes") == 0


@pytest.mark.every_celery
def test_an_early_ack_task_that_a_cold_shutdown_ends_is_parked(stage):
    stage.aggregator()
    pod = stage.tapped_pod("-c 1").ready()
    [running, *waiting] = stage.send(600, 3)
    eventually(lambda: (stage.count("started"), stage.in_broker()), (1, (0, 2)))

    pod.worker.send_signal(signal.SIGQUIT)

    eventually(lambda: stage.parked("task_id"), [[running]])
    eventually(lambda: (sorted(stage.queued_ids()), stage.in_broker()), (sorted(waiting), (2, 0)))
