"""A job that fails, for whatever reason, takes nothing else down."""

import subprocess
import sys
from contextlib import closing

import pytest

from headroom.local.processes import LOOPBACK, free_port
from heartbeat.keys import Keys
from tests.support.stage import Aggregator, eventually, throughout

WITH_A_BUG = """
import sys
from {module} import {owner}
from headroom.cli import main

def crash(*_, **__):
    raise ZeroDivisionError("a bug")

{owner}.{method} = crash
sys.exit(main())
"""


def test_a_failed_read_that_scaling_can_do_without_is_unknown_and_costs_keda_nothing(stage):
    stage.redis.execute_command("ACL SETUSER partial on >pw ~* &* +@all -hlen")
    stage.redis.hset("headroom:parked", "ticket", "{}")
    aggregator = stage.aggregator(url=stage.url.replace("//", "//partial:pw@")).ready()
    kinds = [each["kind"] for each in aggregator.api("diagnoses")["diagnoses"]]
    assert (aggregator.value(), aggregator.api("queues")["parked"], "unread" in kinds) == (0, None, True)
    stage.redis.execute_command("ACL SETUSER partial +hlen")
    eventually(lambda: aggregator.api("queues")["parked"], 1)


def with_a_bug(stage, target, *flags):
    module, owner, method = f"aggregator.{target}".rsplit(".", 2)
    program = (sys.executable, "-c", WITH_A_BUG.format(module=module, owner=owner, method=method))
    aggregator = Aggregator(stage.processes, stage.url, *flags, name="crashing", program=program)
    return stage.enter_context(closing(aggregator))


def crashes(aggregator):
    diagnoses = aggregator.api("diagnoses").get("diagnoses", ())
    return [each["problem"].endswith("a bug") for each in diagnoses if each["kind"] == "crashed"]


@pytest.mark.parametrize(
    ("target", "flags"),
    [
        ("ordering.orderer.Orderer._pass", ["--order=celery=shadow", "--no-ranker"]),
        ("kubernetes.patcher.CostPatcher._review", ["--deletion-cost-namespaces=shop"]),
        ("recovery.recoverer.Recoverer.work", []),
        ("web.dashboard.timelines.Timelines.record", []),
    ],
)
def test_a_bug_in_one_job_is_logged_once_and_diagnosed_while_keda_is_answered(stage, target, flags):
    aggregator = with_a_bug(stage, target, *flags)
    eventually(lambda: (crashes(aggregator), aggregator.value()), ([True], 0))
    throughout(3, lambda: (aggregator.value(), aggregator.keda.spec({}).metricName), (0, "workerLoad"))
    assert aggregator.log().count("has crashed") == 1


def test_a_crash_is_no_longer_diagnosed_once_the_job_is_another_replicas(stage):
    aggregator = with_a_bug(stage, "recovery.recoverer.Recoverer.work")
    eventually(lambda: crashes(aggregator), [True])
    stage.redis.set(Keys("headroom").lease, "another", ex=60)
    eventually(lambda: crashes(aggregator), [])


def test_a_bug_in_sampling_ends_the_process_so_that_it_is_restarted_with_no_state(stage):
    program = WITH_A_BUG.format(module="aggregator.sampling.sampler", owner="Sampler", method="sample")
    ports = [f"--{name}-port={free_port()}" for name in ("grpc", "http")]
    flags = ["aggregator", f"--redis-url={stage.url}", f"--host={LOOPBACK}", *ports]
    ended = subprocess.run(
        [sys.executable, "-c", program, *flags], capture_output=True, text=True, timeout=60
    )
    assert (ended.returncode, "ZeroDivisionError: a bug" in ended.stderr) == (1, True)
