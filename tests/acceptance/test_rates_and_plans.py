"""Rates and TargetWait, with real workers and no task events."""

import subprocess
import time
from functools import partial

import pytest

from headroom.local.processes import HEADROOM
from tests.support.stage import LATE, QUIET, eventually, throughout
from tests.support.traffic import Traffic

pytestmark = pytest.mark.every_broker

WAIT = {"mode": "TargetWait", "targetWaitSeconds": "5"}


@pytest.mark.slow
def test_rates_match_the_ledger_through_a_scale_in_a_restart_and_a_purge(stage):
    aggregator = stage.aggregator("--watch=purged=5")
    leaving, _ = stage.pod("-c 2 -Q quick"), stage.pod("-c 2 -Q quick", config=LATE)
    stage.pod("-P threads -c 500 -Q slow")
    eventually(lambda: [aggregator.queue("slots", name=name) for name in ("quick", "slow")], [[4], [500]])
    aggregator.ready()
    streams = {"quick": (12, 0.05), "slow": (4, 60), "purged": (4, 0)}
    traffic = {
        name: stage.enter_context(Traffic(stage.ledger, *each, queue=name)) for name, each in streams.items()
    }

    began_at = time.time()
    time.sleep(8)
    leaving.delete()
    stage.pod("-c 2 -Q quick")
    stage.broker.purge("purged")
    time.sleep(max(0, began_at + (42 if stage.on_rabbit else 33) - time.time()))

    def error(name):
        modes = "MessageRate", "DeliverGetRate"
        measured = [aggregator.value(queue=name, mode=mode, value="1") for mode in modes]
        true = traffic[name].true_rates(30)
        return None if measured == pytest.approx(true, rel=0.1) else (name, measured, true)

    # RabbitMQ's own rate is a sixth low while one of its reports, each of 5 s, is late. The next mends it.
    for name in traffic:
        eventually(partial(error, name), None, seconds=8 * stage.on_rabbit)
    assert aggregator.queue("rates_estimated", name="quick") == [False]


@pytest.mark.slow
def test_target_wait_is_the_same_from_both_replicas_and_across_a_restart(stage):
    first = stage.aggregator().ready()
    second = stage.aggregator().ready()
    eventually(lambda: (second.value(**WAIT), second.active(**WAIT)), (0, False))
    assert second.keda.spec(WAIT).targetSize == 1

    stage.send(600, 12)
    eventually(lambda: second.value(**WAIT) in range(1, 5), True)
    gate = stage.folder / "gate"
    pod = stage.pod("-c 2 --prefetch-multiplier 1", env={"APP_IMPORT_GATE": str(gate)})
    eventually(lambda: [each.pool().get("pods") for each in (first, second)], [{"starting": 1}] * 2)
    gate.touch()
    eventually(lambda: second.api("queues")["triggers"][0]["plan"]["assumed"], [])
    stage.processes.kill(first.process)
    status = subprocess.check_output([*HEADROOM, "status", f"--url=127.0.0.1:{second.http_port}"], text=True)
    assert "pods, because" in status

    # With its inputs fixed, the plan is too.
    given = WAIT | {"taskSeconds": "600", "arrivalRate": "0", "burstSlots": "0"}
    eventually(lambda: second.value(**given), 5)
    learned = second.api("queues")["triggers"][0]["plan"]["task_seconds"]
    stage.processes.kill(second.process)
    third, fourth = stage.aggregator().ready(), stage.aggregator().ready()
    throughout(5, lambda: (third.value(**given), fourth.value(**given)), (5, 5))
    plans = [each["plan"] for each in third.api("queues")["triggers"]]
    assert min(plan["task_seconds"] for plan in plans) >= learned

    pod.worker.kill()
    eventually(lambda: third.queue("slots"), [0])
    assert {each["plan"]["slots_per_pod"] for each in third.api("queues")["triggers"]} == {2}


def test_with_heartbeats_off_only_the_broker_can_tell_rates_and_target_wait_needs_the_task_duration(stage):
    aggregator = stage.aggregator()
    stage.pod(f"-c 2 -Q a,b {QUIET}").ready()
    eventually(lambda: aggregator.queue("slots", "rates_estimated", name="a"), [2, True])
    stage.send(60, 40, queue="a")

    eventually(lambda: aggregator.value(queue="a", mode="QueueLength"), 38)
    rate = pytest.approx(40 / 30, abs=0.01) if stage.on_rabbit else "FAILED_PRECONDITION"
    eventually(lambda: aggregator.value(queue="a", mode="MessageRate", value="1"), rate)
    assert aggregator.value(queue="a", **WAIT) == "FAILED_PRECONDITION"
    assert aggregator.active(queue="a", **WAIT) is True
    eventually(lambda: aggregator.value(pool="pod", taskSeconds="60", **WAIT) in range(15, 25), True)
