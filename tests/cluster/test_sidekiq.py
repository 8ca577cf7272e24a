"""Sidekiq's drain, under a real kubelet."""

import json

import pytest

from tests.support.stage import eventually

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]


@pytest.mark.parametrize(
    ("key", "fate"), [("command", "requeued"), ("args", "unknown")], ids=["seen", "unseen"]
)
def test_a_job_that_fits_finishes_and_one_that_does_not_is_back_in_its_queue_once(namespace, key, fate):
    send, listed = namespace.send_job, namespace.listed
    namespace.install_chart(kind="sidekiq")
    worker = namespace.plain_sidekiq("-c 3 -t 2", key)
    namespace.apply(namespace.injected(worker, "--kind=sidekiq", "--grace-seconds=25"))
    namespace.roll_out(), namespace.roll_out("deployment/headroom")
    pod = namespace.only_pod()
    eventually(
        lambda: [each["pod"] for each in namespace.ask("api('headroom', 'workers')")["workers"]], [pod]
    )
    send("long", 600), send("short", 12)
    eventually(lambda: len(listed("started")), 2)

    namespace.kubectl("scale", "deployment/worker", "--replicas=0")
    eventually(lambda: "Received TSTP" in namespace.kubectl("logs", pod, "-c", "worker"), True)
    send("late", 0)
    namespace.kubectl("wait", "--for=delete", f"pod/{pod}", "--timeout=60s")

    queued = [json.loads(each)["jid"] for each in listed("queue:default")]
    assert (listed("finished"), queued) == (["short"], ["late", "long"])
    eventually(lambda: [each["outcome"][fate] for each in namespace.drains("headroom")], [1])
