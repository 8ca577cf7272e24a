"""The chart's webhook, as the real Helm renders it."""

import json
from argparse import ArgumentParser

import pytest

from headroom.flags import read_settings
from headroom.webhook.settings import WebhookSettings
from tests.support.chart import CHART, LEAST, WEBHOOK, helm, rendered, specs
from tests.support.forking import headroom
from tests.support.manifests import (
    objects,
    pod_of,
    variables,
    workload,
)

pytestmark = pytest.mark.deploy


def test_the_webhook_renders_the_same_twice_never_blocks_and_spares_two_namespaces():
    values = LEAST | WEBHOOK | {"workerNamespaces": ["*"]}
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=values)
    first, second = (helm("template", "headroom", CHART, values=values) for _ in "ab")
    assert first == second
    found = {(each["kind"], each["metadata"]["name"]): each for each in objects(first)}
    for hook in found["MutatingWebhookConfiguration", "headroom-webhook.headroom"]["webhooks"]:
        assert (hook["failurePolicy"], hook["sideEffects"], hook["timeoutSeconds"]) == ("Ignore", "None", 3)
        if hook["rules"][0]["resources"] == ["pods"]:
            assert hook["namespaceSelector"]["matchExpressions"][0]["values"] == ["kube-system", "headroom"]
    webhook = found["Deployment", "headroom-webhook"]["spec"]
    aggregators = found["Service", "headroom"]["spec"]["selector"].items()
    assert (webhook["replicas"], aggregators <= webhook["template"]["metadata"]["labels"].items()) == (
        2,
        False,
    )
    assert found["ClusterRole", "headroom.headroom.workers"]["rules"][0]["verbs"] == ["list", "patch"]


@pytest.mark.parametrize(("version", "is_native"), [("1.28.9-eks-1", False), ("1.29.0-gke.1", True)])
def test_the_webhook_adds_native_sidecars_only_where_kubernetes_has_them(version, is_native):
    text = helm("template", "headroom", CHART, f"--kube-version={version}", values=LEAST | WEBHOOK)
    [webhook] = specs(objects(text))["Deployment", "headroom-webhook"]["template"]["spec"]["containers"]
    assert ("--no-native" not in webhook["args"]) == is_native


def test_the_webhook_gets_references_to_secrets_and_no_password():
    def settings(**values):
        manifests = objects(helm("template", "headroom", CHART, values=LEAST | WEBHOOK | values))
        [container] = (pod_of(each)["containers"][0] for each in manifests if "--cert-file" in str(each))
        return read_settings(WebhookSettings, ArgumentParser(), container["args"][1:])

    found = settings(redis={"secretName": "redis", "urlKey": "url", "passwordKey": "word"}, keyPrefix="a")
    assert (found.redis_url_secret, found.redis_password_secret) == (("redis", "url"), ("redis", "word"))
    assert (found.key_prefix, found.grace_seconds, found.self_signed) == ("a", 600, "headroom-webhook")
    assert settings(webhook={"enabled": True, "certManager": True}).self_signed == ""
    assert "webhook.redisUrl" in helm(
        "template", CHART, values=LEAST | WEBHOOK | {"redis": {"url": "redis://:a@b"}}
    )


def test_a_release_is_asked_only_about_its_own_namespaces():
    for hook in rendered(**WEBHOOK)["MutatingWebhookConfiguration"]["webhooks"]:
        own = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": ["shop"]}
        assert own in hook["namespaceSelector"]["matchExpressions"]


def test_with_cert_manager_the_webhook_may_only_list_limit_ranges_and_get_workloads():
    values = LEAST | WEBHOOK | {"webhook": {"enabled": True, "certManager": True}}
    found = objects(helm("template", "headroom", CHART, values=values))
    kinds = {each["kind"]: each for each in found}
    roles = [
        each["rules"] for each in found if each["kind"] == "Role" and "webhook" in each["metadata"]["name"]
    ]
    assert kinds.keys() & {"Secret", "ClusterRole"} == set()
    assert roles == [
        [
            {"apiGroups": [""], "resources": ["limitranges"], "verbs": ["list"]},
            {"apiGroups": ["apps"], "resources": ["deployments", "statefulsets"], "verbs": ["get"]},
        ]
    ]
    assert kinds["Certificate"]["spec"]["dnsNames"] == ["headroom-webhook.headroom.svc"]


@pytest.mark.parametrize(
    ("namespace", "verdict"),
    [("shop", "the sidecar\n"), ("billing", "left alone"), ("headroom", "left alone")],
)
def test_a_preview_in_the_webhooks_pod_has_its_flags_and_its_namespaces(namespace, verdict):
    values = {
        "workerNamespaces": ["shop", "headroom"],
        "webhook": {"enabled": True, "extraArgs": ["--no-tap"]},
    }
    made = objects(helm("template", "headroom", CHART, values=LEAST | values))
    [webhook] = specs(made)["Deployment", "headroom-webhook"]["template"]["spec"]["containers"]
    worker = workload(command=["celery", "worker"])
    worker["metadata"]["namespace"] = namespace
    shown = headroom("preview", "-", stdin=json.dumps(worker), **variables(webhook))
    assert (verdict in shown.stdout, "rollout restart" in shown.stdout) == (True, namespace == "shop")
