"""The chart's aggregator and its values, as the real Helm renders them."""

import subprocess
from pathlib import Path

import pytest
import yaml

from aggregator.settings import AggregatorSettings
from tests.support.chart import CHART, LEAST, WEBHOOK, helm, rendered
from tests.support.manifests import (
    objects,
    pod_of,
    variables,
)
from tests.support.stage import ROOT

pytestmark = pytest.mark.deploy


def test_the_least_values_give_two_replicas_a_budget_and_no_rights():
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=LEAST)
    kinds = rendered()
    assert kinds.keys() == {"Deployment", "Service", "PodDisruptionBudget", "ServiceAccount", "Job"}
    assert kinds["Deployment"]["spec"]["replicas"] == 2
    assert pod_of(kinds["Deployment"])["automountServiceAccountToken"] is False


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": ""}, "set image"),
        ({"redis": {}}, "set redis.url"),
        ({"redis": {"url": "redis:6379"}}, "should be a URL"),
        ({"redis": {"urlKey": "url"}}, "redis.secretName is required"),
        ({"broker": {"url": "amqp://rabbit", "passwordKey": "password"}}, "broker.secretName is required"),
        ({"tls": {"mutual": True}}, "tls.secretName"),
        ({"webhook": {"enabled": True}}, "workerNamespaces"),
        ({"replica": 3}, "replica"),
        ({"scaledObjects": {"a": {"maxReplicaCount": 3}}}, "maxReplicaCount"),
        ({"scaledObjects": {"a": {"minReplicas": 11}}}, "above maxReplicas"),
    ],
)
def test_a_wrong_value_is_named(values, cause):
    output = helm("template", "headroom", CHART, values=LEAST | values)
    assert output.startswith("Error") and cause in output


@pytest.mark.parametrize(
    ("login", "is_plain"), [("me:s3cret@", True), ("me:$(PASSWORD)@", False), ("", False)]
)
def test_a_password_in_a_url_is_warned_of(login, is_plain):
    values = LEAST | {"redis": {"url": f"redis://{login}redis:6379/0"}}
    notes = helm("install", "headroom", CHART, "--dry-run=client", values=values).partition("NOTES:")[2]
    assert ("headroom inject" in notes, "Warning" in notes) == (True, is_plain)


def test_credentials_come_as_a_url_or_as_separate_keys_and_every_variable_is_a_setting():
    parts = {"secretName": "rabbit", "hostKey": "host", "usernameKey": "user", "passwordKey": "password"}
    pod = pod_of(
        rendered(
            redis={"secretName": "redis", "urlKey": "url"},
            broker=parts
            | {"url": "amqp://$(BROKER_USERNAME)@$(BROKER_HOST)", "managementUrl": "http://rabbit"},
            transportOptions={"visibility_timeout": 7200},
            tls={"secretName": "tls", "mutual": True},
            deletionCost={"namespaces": ["a", "b"]},
        )["Deployment"]
    )
    found = variables(pod["containers"][0])
    assert found["HEADROOM_REDIS_URL"] == {"secretKeyRef": {"name": "redis", "key": "url"}}
    assert list(found)[1:4] == ["BROKER_HOST", "BROKER_USERNAME", "HEADROOM_BROKER_URL"]
    mounts = {Path(each["mountPath"]) for each in pod["containers"][0]["volumeMounts"]}
    assert {Path(path).parent for name, path in found.items() if name.endswith("_FILE")} == mounts
    ours = {name.removeprefix("HEADROOM_").lower() for name in found if name.startswith("HEADROOM_")}
    assert ours <= AggregatorSettings.model_fields.keys()


def test_a_network_policy_admits_only_those_named():
    policy = rendered(networkPolicy={"enabled": True})["NetworkPolicy"]["spec"]
    callers = {rule["ports"][0]["port"]: rule["from"] for rule in policy["ingress"]}
    assert (len(callers["grpc"]), callers["http"]) == (1, [{"podSelector": policy["podSelector"]}])
    policy = rendered(networkPolicy={"enabled": True, "egress": [{"ports": [{"port": 6379}]}]})[
        "NetworkPolicy"
    ]["spec"]
    assert (policy["policyTypes"], len(policy["egress"])) == (["Ingress", "Egress"], 3)


def test_the_service_monitor_finds_the_http_port():
    kinds = rendered(serviceMonitor={"enabled": True, "labels": {"release": "prometheus"}})
    monitor, service = kinds["ServiceMonitor"], kinds["Service"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"


def test_no_mesh_keeps_an_uninstall_hook_from_ending():
    text = helm("template", "headroom", CHART, values=LEAST | WEBHOOK)
    pods = [each["spec"]["template"] for each in objects(text) if each["kind"] == "Job"]
    assert [each["metadata"]["annotations"]["sidecar.istio.io/inject"] for each in pods] == ["false"] * 2


def test_the_chart_can_install_the_alerts_and_open_the_api():
    kinds = rendered(prometheusRule={"enabled": True}, exposeApi=True)
    assert kinds["PrometheusRule"]["spec"] == yaml.safe_load(
        (ROOT / "deploy/monitoring/alerts.yaml").read_text()
    )
    assert variables(pod_of(kinds["Deployment"])["containers"][0])["HEADROOM_EXPOSE_API"] == "true"


def test_a_released_chart_has_its_image_as_the_default(tmp_path):
    subprocess.run(
        ["sh", ROOT / "scripts/package-chart.sh", "place/headroom:1@sha256:a"], cwd=tmp_path, check=True
    )
    text = helm("template", *tmp_path.glob("*.tgz"), values={"redis": LEAST["redis"]} | WEBHOOK)
    assert text.count("place/headroom:1@sha256:a") == 6
