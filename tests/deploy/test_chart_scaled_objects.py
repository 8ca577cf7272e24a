"""The chart's ScaledObjects, as the real Helm renders them."""

import pytest

from aggregator.model.trigger import parse_trigger
from tests.support.chart import CHART, LEAST, helm, rendered
from tests.support.manifests import (
    SCALED,
    SHOP,
    injected,
    objects,
)

pytestmark = pytest.mark.deploy


def test_the_chart_and_inject_make_the_same_scaled_object():
    ours = rendered(scaledObjects={"worker": {"queues": ["mail", "on"]}})["ScaledObject"]["spec"]
    assert ours == objects(injected(SHOP, SCALED))[-1]["spec"] | {"cooldownPeriod": 300}

    metadata = {"mode": "Load", "scaleLoadValue": 1000000}
    [trigger] = rendered(scaledObjects={"a": {"metadata": metadata}})["ScaledObject"]["spec"]["triggers"]
    assert (trigger["metricType"], parse_trigger(trigger["metadata"]).scale_load_value) == ("Value", 1000000)


def test_a_fallback_of_zero_is_left_out_since_keda_would_take_a_busy_pool_there():
    assert "fallback" not in rendered(scaledObjects={"a": {"fallbackReplicas": 0}})["ScaledObject"]["spec"]


@pytest.mark.parametrize(("mode", "window", "pods"), [("TargetWait", 30, [7]), ("Load", 300, [])])
def test_only_the_planner_gets_a_short_window_and_its_pods_in_one_step(mode, window, pods):
    scaled = rendered(scaledObjects={"worker": {"maxReplicas": 7, "metadata": {"mode": mode}}})[
        "ScaledObject"
    ]
    behavior = scaled["spec"]["advanced"]["horizontalPodAutoscalerConfig"]["behavior"]
    assert behavior["scaleDown"] == {"stabilizationWindowSeconds": window}
    assert [each["value"] for each in behavior["scaleUp"].get("policies", ())] == pods


def test_a_rollout_is_scaled_with_more_triggers():
    cron = {"type": "cron", "metadata": {"desiredReplicas": "5"}}
    values = {"a": {"kind": "Rollout", "triggers": [cron]}}
    spec = rendered(scaledObjects=values, tls={"secretName": "tls"})["ScaledObject"]["spec"]
    assert (spec["scaleTargetRef"]["apiVersion"], spec["triggers"][1:]) == ("argoproj.io/v1alpha1", [cron])
    assert "authenticationRef" in spec["triggers"][0]


@pytest.mark.parametrize(
    "targets", ["mail=5, mial=9", "mail=0", {"mial": 5}, {"mail": "0"}, {"mail": "1.2.3"}]
)
def test_a_target_that_the_aggregator_would_refuse_is_refused(targets):
    def output(targets):
        scaled = {"worker": {"queues": ["mail, reports", "t-*"], "queueTargets": targets}}
        return helm("template", "headroom", CHART, values=LEAST | {"scaledObjects": scaled})

    assert all("kind: ScaledObject" in output(each) for each in ("mail=0.5 reports=300", {"t-a": "0.5"}))
    assert output(targets).startswith("Error:")


def test_each_queues_target_reaches_the_trigger():
    scaled = rendered(scaledObjects={"worker": {"queueTargets": {"mail": 5, "reports": 300}}})["ScaledObject"]
    assert parse_trigger(scaled["spec"]["triggers"][0]["metadata"]).queue_targets == (
        ("mail", 5),
        ("reports", 300),
    )
