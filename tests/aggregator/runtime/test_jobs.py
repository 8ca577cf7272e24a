"""A job that fails, for whatever reason, takes nothing else down."""

import sys
from contextlib import closing

import pytest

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


@pytest.mark.parametrize(
    ("module", "owner", "method", "value"),
    [
        ("aggregator.ordering.orderer", "Orderer", "_pass", 0),
        ("aggregator.kubernetes.patcher", "CostPatcher", "_review", 0),
        ("aggregator.recovery.recoverer", "Recoverer", "work", 0),
        ("aggregator.web.dashboard.timelines", "Timelines", "record", 0),
        ("aggregator.sampling.sampler", "Sampler", "sample", "UNAVAILABLE"),
    ],
)
def test_a_bug_in_one_job_is_logged_once_and_diagnosed_while_keda_is_answered(
    stage, monkeypatch, module, owner, method, value
):
    program = WITH_A_BUG.format(module=module, owner=owner, method=method)
    monkeypatch.setattr("headroom.local.aggregator.HEADROOM", (sys.executable, "-c", program))
    flags = (
        "--order=celery=shadow",
        "--no-ranker",
        *["--deletion-cost-namespaces=shop"] * ("kubernetes" in module),
    )
    aggregator = stage.enter_context(closing(Aggregator(stage.processes, stage.url, *flags, name="crashing")))

    def crashes():
        diagnoses = aggregator.api("diagnoses").get("diagnoses", ())
        return [each["problem"].endswith("a bug") for each in diagnoses if each["kind"] == "crashed"]

    eventually(lambda: (crashes(), aggregator.value()), ([True], value))
    throughout(3, lambda: (aggregator.value(), aggregator.keda.spec({}).metricName), (value, "workerLoad"))
    assert aggregator.log().count("has crashed") == 1


def test_a_failed_read_that_scaling_can_do_without_is_unknown_and_costs_keda_nothing(stage):
    stage.redis.execute_command("ACL SETUSER partial on >pw ~* &* +@all -hlen")
    aggregator = stage.aggregator(url=stage.url.replace("//", "//partial:pw@")).ready()
    kinds = [each["kind"] for each in aggregator.api("diagnoses")["diagnoses"]]
    assert (aggregator.value(), aggregator.api("queues")["parked"], "unread" in kinds) == (0, None, True)
    stage.redis.execute_command("ACL SETUSER partial +hlen")
    eventually(lambda: aggregator.api("queues")["parked"], 0)
