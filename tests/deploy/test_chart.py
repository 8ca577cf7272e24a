"""The chart, as the real Helm renders it."""

import json
import subprocess
from argparse import ArgumentParser
from pathlib import Path

import pytest
import yaml

from aggregator.apps_file import read_apps
from aggregator.model.trigger import parse_trigger
from aggregator.settings import AggregatorSettings, ProcessSettings
from headroom.flags import read_settings
from headroom.inject.settings import FleetSettings
from headroom.webhook.settings import WebhookSettings
from tests.support.cluster import run
from tests.support.forking import headroom
from tests.support.manifests import (
    SCALED,
    SHOP,
    injected,
    objects,
    pod_of,
    variables,
    workload,
)
from tests.support.stage import ROOT

pytestmark = pytest.mark.deploy

CHART = ROOT / "deploy/chart"
LEAST = {"image": "headroom:1", "redis": {"url": "redis://redis/0"}}


def helm(*arguments, values):
    return run("helm", *arguments, "-n", "headroom", "-f-", stdin=json.dumps(values), check=False)


def rendered(**values):
    return {
        each["kind"]: each for each in objects(helm("template", "headroom", CHART, values=LEAST | values))
    }


def specs(manifests):
    return {(each["kind"], each["metadata"]["name"]): each.get("spec") for each in manifests}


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


def test_the_chart_and_inject_make_the_same_scaled_object():
    ours = rendered(scaledObjects={"worker": {"queues": ["mail", "on"]}})["ScaledObject"]["spec"]
    assert ours == objects(injected(SHOP, SCALED))[-1]["spec"] | {"cooldownPeriod": 300}

    metadata = {"mode": "Load", "scaleLoadValue": 1000000}
    [trigger] = rendered(scaledObjects={"a": {"metadata": metadata}})["ScaledObject"]["spec"]["triggers"]
    assert (trigger["metricType"], parse_trigger(trigger["metadata"]).scale_load_value) == ("Value", 1000000)


def test_a_fallback_of_zero_is_left_out_since_keda_would_take_a_busy_pool_there():
    assert "fallback" not in rendered(scaledObjects={"a": {"fallbackReplicas": 0}})["ScaledObject"]["spec"]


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


@pytest.mark.parametrize(("mode", "window", "pods"), [("TargetWait", 30, [7]), ("Load", 300, [])])
def test_only_the_planner_gets_a_short_window_and_its_pods_in_one_step(mode, window, pods):
    scaled = rendered(scaledObjects={"worker": {"maxReplicas": 7, "metadata": {"mode": mode}}})[
        "ScaledObject"
    ]
    behavior = scaled["spec"]["advanced"]["horizontalPodAutoscalerConfig"]["behavior"]
    assert behavior["scaleDown"] == {"stabilizationWindowSeconds": window}
    assert [each["value"] for each in behavior["scaleUp"].get("policies", ())] == pods


WEBHOOK = {"webhook": {"enabled": True}, "workerNamespaces": ["shop"]}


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


def test_no_mesh_keeps_an_uninstall_hook_from_ending():
    text = helm("template", "headroom", CHART, values=LEAST | WEBHOOK)
    pods = [each["spec"]["template"] for each in objects(text) if each["kind"] == "Job"]
    assert [each["metadata"]["annotations"]["sidecar.istio.io/inject"] for each in pods] == ["false"] * 2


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


def test_the_chart_can_install_the_alerts_and_open_the_api():
    kinds = rendered(prometheusRule={"enabled": True}, exposeApi=True)
    assert kinds["PrometheusRule"]["spec"] == yaml.safe_load(
        (ROOT / "deploy/monitoring/alerts.yaml").read_text()
    )
    assert variables(pod_of(kinds["Deployment"])["containers"][0])["HEADROOM_EXPOSE_API"] == "true"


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


def test_a_rollout_is_scaled_with_more_triggers():
    cron = {"type": "cron", "metadata": {"desiredReplicas": "5"}}
    values = {"a": {"kind": "Rollout", "triggers": [cron]}}
    spec = rendered(scaledObjects=values, tls={"secretName": "tls"})["ScaledObject"]["spec"]
    assert (spec["scaleTargetRef"]["apiVersion"], spec["triggers"][1:]) == ("argoproj.io/v1alpha1", [cron])
    assert "authenticationRef" in spec["triggers"][0]


def test_a_released_chart_has_its_image_as_the_default(tmp_path):
    subprocess.run(
        ["sh", ROOT / "scripts/package-chart.sh", "place/headroom:1@sha256:a"], cwd=tmp_path, check=True
    )
    text = helm("template", *tmp_path.glob("*.tgz"), values={"redis": LEAST["redis"]} | WEBHOOK)
    assert text.count("place/headroom:1@sha256:a") == 6


APPS = {
    "shop": {"namespaces": ["shop"], "redis": {"secretName": "redis", "urlKey": "url"}},
    "forum": {
        "namespaces": ["forum", "shop"],
        "kind": "sidekiq",
        "redis": {
            "url": "redis://$(REDIS_HOST)/0",
            "secretName": "redis",
            "hostKey": "host",
            "passwordKey": "pw",
        },
        "webhook": {"redisUrl": "redis://redis/0"},
        "flags": {"stuck-seconds": 600},
    },
}


def of_apps(**changes):
    values = {
        "image": "headroom:1",
        "apps": APPS | changes,
        "webhook": {"enabled": True},
        "networkPolicy": {"enabled": True},
    }
    return {
        (each["kind"], each["metadata"]["name"]): each
        for each in objects(helm("template", "headroom", CHART, values=values))
    }


def test_apps_share_the_aggregators_and_their_secrets_stay_in_their_own_namespaces(tmp_path):
    made = of_apps()
    assert sorted(name for kind, name in made if kind == "Deployment") == ["headroom", "headroom-webhook"]
    (path := tmp_path / "apps.yaml").write_text(made["ConfigMap", "headroom"]["data"]["apps.yaml"])
    forum, shop = read_apps(path).values()
    assert (shop.flags["redis_url"], shop.secret_namespace) == ("$(redis:url)", "shop")
    assert (forum.flags["redis_url"], forum.flags["redis_password"]) == (
        "redis://$(redis:host)/0",
        "$(redis:pw)",
    )
    role = made["Role", "headroom.headroom.secrets.forum"]
    assert (role["metadata"]["namespace"], role["rules"][0]["resourceNames"], role["rules"][0]["verbs"]) == (
        "forum",
        ["redis"],
        ["get"],
    )
    assert not [name for kind, name in made if kind == "ClusterRole" and "webhook" not in name]


def test_adding_an_app_restarts_no_aggregator_and_one_value_gives_it_its_own_at_the_same_address():
    new = {"namespaces": ["big"], "redis": {"url": "redis://big"}}
    before, shared, apart = of_apps(), of_apps(big=new), of_apps(big=new | {"dedicated": True})
    assert (
        shared["Deployment", "headroom"]
        == before["Deployment", "headroom"]
        != apart["Deployment", "headroom"]
    )
    for made, name in ((shared, "headroom"), (apart, "headroom-big")):
        assert (
            made["Service", "headroom-big"]["spec"]["selector"]
            == made["Deployment", name]["spec"]["selector"]["matchLabels"]
        )
    assert {"Deployment", "Service", "PodDisruptionBudget", "NetworkPolicy"} == {
        kind for kind, name in apart if name == "headroom-big"
    }


def test_apps_beside_the_values_for_one_app_are_refused():
    assert "move those values under one of them" in helm(
        "template", "headroom", CHART, values=LEAST | {"apps": APPS}
    )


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


def with_app(**app):
    values = {"image": "headroom:1", "apps": APPS | {"new": {"namespaces": ["shop"]} | app}}
    return helm("template", "headroom", CHART, values=values)


@pytest.mark.parametrize(
    ("app", "cause"),
    [
        ({"redis": {"url": "redis://:s3cret@new"}}, "would be readable in a ConfigMap"),
        ({"broker": {"url": "amqp://me:$s3cret@rabbit"}}, "would be readable in a ConfigMap"),
        ({"transportOptions": {"sentinel_kwargs": {"password": "s3cret"}}}, "readable in a ConfigMap"),
        ({"flags": {"redisPassword": 1234}}, "would be readable in a ConfigMap"),
        ({"flags": {"log-level": "debug"}}, "apps.new.flags has no key log-level"),
        ({"webhook": {"extraArgs": ["--no-tap"]}}, "apps.new.webhook has no key extraArgs"),
        ({"redis": APPS["shop"]["redis"], "dedicated": True}, "the same Redis and keyPrefix"),
    ],
)
def test_an_app_that_would_leak_a_password_or_stop_the_others_is_refused(app, cause):
    output = with_app(**{"redis": {"url": "redis://new"}} | app)
    assert (output.startswith("Error"), cause in output, "s3cret" in output) == (True, True, False)


def test_the_chart_knows_just_the_keys_that_an_app_may_have():
    def known(part):
        output = with_app(redis={"url": "redis://new"}, **{part: {"wrong": 1}})
        return set(output.partition("Its keys are: ")[2].splitlines()[0].replace("-", "_").split())

    assert known("flags") == AggregatorSettings.model_fields.keys() - ProcessSettings.model_fields.keys()
    assert known("webhook") == {*FleetSettings.model_fields, "tap"}


def test_an_apps_flags_win_and_each_secret_that_they_name_may_be_read(tmp_path):
    flags = {"keyPrefix": "mine", "transport-options": "$(sqs:options)", "ask-workers": False}
    flags["broker-url"] = "amqp://$(redis:user):$(redis:pw)@$(redis:host)"
    made = of_apps(shop=APPS["shop"] | {"flags": flags})
    (path := tmp_path / "apps.yaml").write_text(made["ConfigMap", "headroom"]["data"]["apps.yaml"])
    found = read_apps(path)["shop"].flags
    assert (found["key_prefix"], found["ask_workers"]) == ("mine", "False")
    assert made["Role", "headroom.headroom.secrets.shop"]["rules"][0]["resourceNames"] == ["redis", "sqs"]


def test_a_scaled_object_goes_to_the_app_that_names_its_namespace_with_only_strings_in_its_triggers():
    apps = {"shop": APPS["shop"], "rest": {"namespaces": ["*"], "redis": {"url": "redis://rest"}}}
    scaled = {"namespace": "shop", "triggers": [{"type": "cron", "metadata": {"desiredReplicas": 3}}]}
    ours, cron = rendered(redis={}, apps=apps, scaledObjects={"w": scaled})["ScaledObject"]["spec"][
        "triggers"
    ]
    assert (ours["metadata"]["app"], cron["metadata"]) == ("shop", {"desiredReplicas": "3"})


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
