"""The chart with several apps, as the real Helm renders it."""

import pytest

from aggregator.apps_file import read_apps
from aggregator.settings import AggregatorSettings, ProcessSettings
from headroom.inject.settings import FleetSettings
from tests.support.chart import CHART, LEAST, helm, rendered
from tests.support.manifests import (
    objects,
)

pytestmark = pytest.mark.deploy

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
