"""What SQS does to Celery, and what Headroom then says."""

import pytest

from tests.support.stage import LATE, eventually

pytestmark = pytest.mark.sqs


@pytest.mark.parametrize("options", [{"countdown": 600}, {}], ids=["eta", "late-ack"])
def test_a_task_that_outlasts_the_visibility_timeout(stage, options):
    stage.broker.create(visibility_timeout=8)
    aggregator = stage.aggregator()
    stage.fitted_pod("-c 1", config=LATE)

    stage.send(600, **options)

    eventually(lambda: "visibility timeout" in aggregator.diagnoses().get("visibility-timeout", ""), True)


def test_a_fifo_queue_with_one_group_gets_no_more_pods(stage):
    stage.broker.create("jobs.fifo")
    stage.configure(task_default_queue="jobs.fifo", **LATE)
    aggregator, trigger = stage.aggregator(), {"queue": "jobs.fifo", "targetWaitSeconds": "5"}
    for _ in range(2):
        stage.fitted_pod("-c 1")

    stage.send(5, 40)

    eventually(lambda: "message group" in aggregator.diagnoses().get("fifo", ""), True)
    assert "rate-limit" not in aggregator.diagnoses()
    eventually(lambda: aggregator.value(**trigger) in (1, 2), True)


def test_a_dead_letter_queue_that_grows(stage):
    stage.broker.create(most_receives=1)
    dead, aggregator = stage.broker.create("dead"), stage.aggregator().ready()
    eventually(lambda: aggregator.value(mode="QueueLength"), 0)
    assert "dead-letters" not in aggregator.diagnoses()

    stage.broker.client.send_message(QueueUrl=dead, MessageBody="x")

    said = "queue celery: its dead-letter queue dead has grown by 1 task in the last hour"
    eventually(lambda: aggregator.diagnoses().get("dead-letters"), said, seconds=60)
