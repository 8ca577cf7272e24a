"""The aggregator's view of SQS: counts, triggers, and what it does when SQS will not tell."""

import json
import time

import pytest

from headroom.local.processes import LOOPBACK
from headroom.local.sqs import sqs_url
from tests.support.stage import LATE, eventually, throughout

pytestmark = pytest.mark.sqs


def counts(aggregator, name="celery"):
    return [
        round(each or 0) for each in aggregator.queue("queued", "reserved", "running", "scheduled", name=name)
    ]


@pytest.mark.parametrize("config", [{}, LATE], ids=["early", "late"])
def test_each_task_counts_once_in_every_mode_and_none_is_received(stage, config):
    stage.broker.create()
    aggregator = stage.aggregator().ready()
    eventually(lambda: aggregator.active(mode="Load"), False)
    pod = stage.tapped_pod(config=config | {"worker_prefetch_multiplier": 2}).ready()
    stage.send(0, countdown=600)
    eventually(lambda: pod.tally("scheduled"), [1])

    stage.send(600, 14)

    # A late-ack task still takes up the prefetch while it runs.
    eventually(lambda: counts(aggregator), [10, 2, 2, 1] if config else [8, 4, 2, 1])
    assert aggregator.queue("estimated") == [True]
    assert aggregator.active(mode="Load") is True
    assert aggregator.value(mode="Load") == 700
    eventually(lambda: aggregator.value(mode="TargetWait", targetWaitSeconds="5") > 1, True)
    for mode in "QueueLength", "MessageRate", "DeliverGetRate", "ExpectedQueueConsumptionTime":
        eventually(lambda mode=mode: type(aggregator.value(mode=mode, value="1")), float)
    calls, began = stage.broker.front.calls.total(), time.monotonic()
    time.sleep(5)
    assert stage.broker.front.calls.total() - calls <= 1.2 * (time.monotonic() - began) + 1
    assert set(stage.broker.front.calls) == {"GetQueueUrl", "GetQueueAttributes"}


@pytest.mark.every_celery
def test_a_pool_wakes_from_zero_and_the_wait_is_from_the_sending(stage):
    stage.broker.options["queue_name_prefix"] = "shop."
    stage.configure(task_default_queue="mail.out")
    stage.broker.create("shop-mail-out")
    aggregator, trigger = stage.aggregator().ready(), {"queue": "mail.out", "targetWaitSeconds": "5"}
    eventually(lambda: aggregator.active(**trigger), False)

    def measured():
        return aggregator.queue("measured_wait", name="mail.out")[0] or {}

    # A producer's first send spends up to a second on its client, which the ledger would count as waiting.
    stage.ledger.app.send_task("work", [0], queue="elsewhere")
    stage.send(0.1, 3)

    eventually(lambda: aggregator.active(**trigger), True)
    time.sleep(3)
    stage.fitted_pod()
    stage.assert_each_ran_once()
    eventually(lambda: measured().get("tasks"), 3)
    assert measured()["p95"] == pytest.approx(max(stage.ledger.waits()), abs=1, rel=0.1)


def test_a_count_that_is_late_orders_no_pods_for_tasks_that_have_started(stage):
    stage.broker.create()
    stage.send(0.05, 40)
    stage.broker.front.lag = 600
    aggregator = stage.aggregator().ready()
    eventually(lambda: aggregator.value(mode="QueueLength"), 40)

    stage.fitted_pod("-c 4")
    stage.assert_each_ran_once()

    eventually(lambda: counts(aggregator), [0, 0, 0, 0], seconds=15)
    throughout(3, lambda: "rate-limit" in aggregator.diagnoses(), False)


@pytest.mark.parametrize("code", ["RequestThrottled", "AccessDenied", "QueueDoesNotExist"])
def test_a_call_that_fails_is_an_error_to_keda_and_never_a_zero(stage, code):
    stage.broker.create()
    stage.send(1, 3)
    aggregator = stage.aggregator().ready()
    eventually(lambda: aggregator.value(mode="QueueLength"), 3)

    stage.broker.front.errors["GetQueueAttributes"] = code

    seen = set()
    eventually(lambda: seen.add(value := aggregator.value(mode="QueueLength")) or value, "UNAVAILABLE")
    assert seen <= {3, "UNAVAILABLE"}
    said = code.replace("QueueDoesNotExist", "no such queue")
    eventually(lambda: said in aggregator.diagnoses().get("unknown-load", ""), True)
    assert ("sqs:GetQueueAttributes" in aggregator.diagnoses().get("permission", "")) == (
        code == "AccessDenied"
    )
    stage.broker.front.errors.clear()
    eventually(lambda: aggregator.value(mode="QueueLength"), 3)
    eventually(lambda: "permission" in aggregator.diagnoses(), False)


def test_predefined_queues_are_read_with_their_own_keys_which_reach_no_log(stage):
    url = stage.broker.create("anything")
    stage.broker.client.send_message(QueueUrl=url, MessageBody="x")
    own = {"url": url, "access_key_id": "OWNKEY", "secret_access_key": "hush-hush"}
    stage.broker.options["predefined_queues"] = {"celery": own}
    aggregator = stage.aggregator().ready()

    eventually(lambda: aggregator.value(mode="QueueLength"), 1)

    assert (stage.broker.front.keys, set(stage.broker.front.calls)) == ({"OWNKEY"}, {"GetQueueAttributes"})
    eventually(lambda: aggregator.value(mode="QueueLength", queue="other"), "UNAVAILABLE")
    assert "not in predefined_queues" in aggregator.diagnoses()["unknown-load"]
    assert "hush" not in aggregator.log() + json.dumps(aggregator.api("queues"))


def test_a_role_is_assumed_with_the_credentials_of_the_environment(stage):
    stage.broker.create()
    stage.send(1, 2)
    stage.broker.options["sts_role_arn"] = "arn:aws:iam::123456789012:role/headroom"
    keys = {
        "AWS_ACCESS_KEY_ID": "BASE",
        "AWS_SECRET_ACCESS_KEY": "x",
        "AWS_ENDPOINT_URL": stage.broker.endpoint,
    }
    aggregator = stage.aggregator(
        f"--broker-url=sqs://{LOOPBACK}:{stage.broker.front.port}", env=keys
    ).ready()

    eventually(lambda: aggregator.value(mode="QueueLength"), 2)

    [key] = stage.broker.front.keys
    assert key.startswith("ASIA")


def test_ordering_is_refused_by_name(stage):
    flags = f"--broker-url={sqs_url(stage.broker.port)}", "--order=celery=active"

    result = stage.headroom("aggregator", *flags)

    assert result.returncode
    assert "ordering needs Celery on a Redis broker" in result.stderr


def test_a_worker_with_no_tap_is_ready_scales_on_the_counts_and_drains(stage):
    stage.broker.create()
    aggregator = stage.aggregator().ready()
    pod = stage.pod().ready()
    throughout(6, pod.state, "ready")

    stage.send(4, 14)

    eventually(lambda: aggregator.value(mode="Load") in (650, 700), True)
    pod.delete()
    assert stage.count("finished") == stage.count("started")
    stage.finish_elsewhere()
