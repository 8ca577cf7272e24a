"""The stand-in for SQS itself, on which every ledger of this tier rests."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest

from headroom.local.processes import Processes
from tests.support.sqs import SqsAccount

pytestmark = pytest.mark.sqs


def test_polls_at_the_same_moment_get_each_message_once(tmp_path, monkeypatch):
    # Its threads take turns as they would on a busy machine.
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.setswitchinterval(1e-5)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Processes(tmp_path) as processes, closing(SqsAccount(processes)) as account:
        client = account.client

        def receive_all(url):
            bodies = []
            while batch := client.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get("Messages"):
                bodies += [int(each["Body"]) for each in batch]
            return bodies

        for queue in range(12):
            url = account.create(f"queue-{queue}")
            for first in range(0, 100, 10):
                entries = [{"Id": str(each), "MessageBody": str(each)} for each in range(first, first + 10)]
                client.send_message_batch(QueueUrl=url, Entries=entries)
            with ThreadPoolExecutor(5) as pollers:
                received = [body for bodies in pollers.map(receive_all, [url] * 5) for body in bodies]
            assert sorted(received) == list(range(100))


def test_a_long_poll_behind_a_fifo_group_that_is_in_flight_holds_up_no_other_call(tmp_path):
    with Processes(tmp_path) as processes, closing(SqsAccount(processes)) as account:
        client, url = account.client, account.create("jobs.fifo")

        def send(group, body):
            client.send_message(
                QueueUrl=url, MessageBody=body, MessageGroupId=group, MessageDeduplicationId=body
            )

        send("a", "in flight")
        send("a", "behind it")
        client.receive_message(QueueUrl=url)
        with ThreadPoolExecutor(1) as pollers:
            poll = pollers.submit(client.receive_message, QueueUrl=url, WaitTimeSeconds=20)
            wait([poll], timeout=1)  # Nothing shows that the poll has begun.
            send("b", "of another group")
            assert [each["Body"] for each in poll.result().get("Messages", [])] == ["of another group"]
