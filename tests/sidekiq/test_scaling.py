"""Counts, waits and plans of real Sidekiq processes."""

import json
import re
import time

import pytest

from tests.support.forking import headroom
from tests.support.stage import ROOT, eventually

pytestmark = pytest.mark.sidekiq


def test_load_waits_and_figures_by_class_match_the_ledger_and_we_never_join_processes(fleet):
    aggregator = fleet.aggregator().ready()
    fleet.sidekiq("-c 4").ready()
    eventually(lambda: (aggregator.value(), aggregator.active(), aggregator.diagnoses()), (0, False, {}))
    fleet.send(2, 30, task="Wrapper", wrapped="MailJob")
    eventually(lambda: 600 <= aggregator.value() <= 750, True)
    fleet.assert_each_ran_once()

    eventually(
        lambda: [(each["name"], each["started"] >= 26) for each in aggregator.api("tasks")["tasks"]][:1],
        [("MailJob", True)],
    )
    eventually(lambda: (aggregator.queue("measured_wait", name="default")[0] or {}).get("tasks"), 30)
    [measured], cuts = (
        aggregator.queue("measured_wait", name="default"),
        sorted(fleet.ledger.waits()),
    )
    assert (measured["p50"], measured["p95"]) == pytest.approx((cuts[14], cuts[28]), abs=1)
    assert (measured["estimated"], fleet.redis.scard("processes")) == (False, 1)


def test_jobs_that_are_never_seen_in_a_list_count_in_the_rates_and_the_plan(fleet):
    aggregator, plan = fleet.aggregator().ready(), {"targetWaitSeconds": "10"}
    fleet.sidekiq("-c 4").ready()
    aggregator.value(**plan)
    ends_at = time.monotonic() + 45
    while time.monotonic() < ends_at:
        fleet.send(0.05)
        time.sleep(0.2)
    assert aggregator.value(mode="DeliverGetRate", value="1") == pytest.approx(5, rel=0.4)
    assert aggregator.value(mode="MessageRate", value="1") == pytest.approx(5, rel=0.4)
    assert (aggregator.value(**plan), aggregator.active()) == (1, True)


def test_due_jobs_wake_a_pool_at_zero_and_a_retry_is_counted_under_its_queue(fleet):
    aggregator = fleet.aggregator().ready()
    fleet.send(0, 3, countdown=9000)
    eventually(lambda: (aggregator.active(), aggregator.queue("scheduled", name="default")), (False, [3]))
    fleet.send(0, 2, countdown=-1, queue="mail", task="Failing")
    eventually(lambda: (aggregator.value(queue="mail"), aggregator.active()), (200, False))
    pod = fleet.sidekiq("-q mail")
    eventually(lambda: fleet.redis.zcard("retry"), 2, seconds=60)
    pod.delete()
    eventually(lambda: (aggregator.queue("slots", name="mail"), aggregator.value(queue="mail")), ([0], 200))


def test_the_demo_scales_out_and_back_and_loses_nothing():
    result = headroom("demo", "--kind=sidekiq")
    assert (result.returncode, "Back at zero" in result.stdout) == (0, True), result.stdout + result.stderr


def test_each_capsule_has_its_own_threads_where_sidekiq_tells_them(fleet):
    aggregator = fleet.aggregator()
    fleet.sidekiq("-c 3", env={"APP_CAPSULE": "1"}).ready()
    eventually(lambda: fleet.redis.scard("processes"), 1)
    info = json.loads(fleet.redis.hget(fleet.redis.srandmember("processes"), "info"))
    expected = 3 if "capsules" in info or "single" not in info["queues"] else 4
    eventually(lambda: aggregator.queue("slots", name="default"), [expected])


def test_it_works_under_the_documented_acl(fleet):
    rules = re.search(
        r"```acl sidekiq\n(.*?)```", (ROOT / "docs/how-to/scale-sidekiq.md").read_text(), re.DOTALL
    )[1]
    fleet.redis.execute_command("ACL", "SETUSER", "reader", "on", ">word", *rules.split())
    aggregator = fleet.aggregator(f"--broker-url={fleet.url.replace('//', '//reader:word@')}")
    pod = fleet.sidekiq("-c 1").ready()
    fleet.send(0), fleet.send(600, 2), fleet.send(0, countdown=9000)
    eventually(lambda: aggregator.queue("running", "queued", "scheduled", name="default"), [1, 1, 1])
    eventually(lambda: len(fleet.redis.keys("*:work*")), 1)
    fleet.processes.kill(pod.worker)
    eventually(lambda: len(fleet.parked("name")), 1)
    assert (fleet.headroom("parked", "requeue", "--all").returncode, fleet.queued()) == (0, 2)
    assert fleet.redis.acl_log() == []


@pytest.mark.parametrize("key", ["cron_jobs:default", "sidekiq-scheduler:next_times"])
def test_a_pool_keeps_a_pod_while_the_app_has_a_schedule(fleet, key):
    aggregator, plan = fleet.aggregator().ready(), {"targetWaitSeconds": "10"}
    eventually(lambda: (aggregator.active(**plan), aggregator.value(**plan)), (False, 0))
    fleet.redis.hset(key, "nightly", "soon")
    eventually(lambda: (aggregator.active(**plan), aggregator.value(**plan)), (True, 1))
    assert "periodic jobs" in str(aggregator.api("queues"))
