"""Sidekiq's drain, under a real kubelet."""

import json
import os

import pytest

from tests.support.stage import eventually

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]

APP = """
class Work
  include Sidekiq::Worker

  def perform(seconds)
    Sidekiq.redis { |redis| redis.rpush("started", jid) }
    sleep seconds
    Sidekiq.redis { |redis| redis.rpush("finished", jid) }
  end
end
"""


@pytest.mark.parametrize(
    ("key", "fate"), [("command", "requeued"), ("args", "unknown")], ids=["seen", "unseen"]
)
def test_a_job_that_fits_finishes_and_one_that_does_not_is_back_in_its_queue_once(namespace, key, fate):
    def send(jid, seconds):
        job = json.dumps({"class": "Work", "args": [seconds], "queue": "default", "jid": jid})
        namespace.ask(f"ledger.lpush('queue:default', {job!r})")

    def listed(key):
        return namespace.ask(
            f"[each if isinstance(each, str) else each.decode() for each in ledger.lrange({key!r}, 0, -1)]"
        )

    namespace.install_chart(kind="sidekiq")
    namespace.kubectl("create", "configmap", "ruby", f"--from-literal=app.rb={APP}")
    worker = namespace.plain_worker("")
    spec = worker["spec"]["template"]["spec"]
    spec["volumes"][0]["configMap"]["name"] = "ruby"
    spec["containers"][0] |= {
        "image": os.environ["HEADROOM_TEST_SIDEKIQ_IMAGE"],
        "command": None,
        key: ["sh", "-c", "sidekiq -r ./app.rb -c 3 -t 2; echo stopped"],
        "env": [{"name": "REDIS_URL", "value": namespace.redis_url}],
    }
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
