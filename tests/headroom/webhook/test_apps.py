"""The webhook for several apps: whose settings a pod gets, and what becomes of a team's ScaledObject."""

import json
from copy import deepcopy
from functools import partial

import pytest

from aggregator.model.apps import App
from headroom.webhook.apps import WebhookApps
from headroom.webhook.mutation import decide
from headroom.webhook.scaled_objects import review_of
from headroom.webhook.settings import WebhookSettings
from heartbeat.pod_metadata import APP, INJECT, NOTE

FILE = """
shop: {redis-url: "$(redis:url)", namespaces: [shop, both]}
mail: {redis-url: "redis://mail", redis-password: "$(redis:password)", key-prefix: m, namespaces: [both]}
forum: {redis-url: "redis://forum", kind: sidekiq, namespaces: [both], webhook: {graceSeconds: 900}}
secret: {redis-url: "redis://:s3cret@secret", namespaces: [secret]}
"""
HOST = "headroom.headroom.svc"
APPS = [
    App("shop", namespaces=("shop",)),
    App("big", namespaces=("big",), served_at="headroom-big.headroom.svc:6000"),
]


@pytest.fixture
def made(tmp_path):
    (path := tmp_path / "apps.yaml").write_text(FILE)
    flags = {"image": "h:1", "cert_file": "c", "key_file": "k", "redis_password_secret": "not:theirs"}
    apps = WebhookApps(WebhookSettings(apps=path, **flags))

    def make(namespace, command, **annotations):
        container = {"name": "w", "image": "i", "command": command.split()}
        pod = {
            "kind": "Pod",
            "metadata": {"name": "w", "annotations": annotations},
            "spec": {"containers": [container]},
        }
        return decide(pod, partial(apps.defaults_for, namespace), in_labelled_namespace=True).pod

    return make


@pytest.mark.parametrize(
    ("namespace", "command", "annotations", "app", "own"),
    [
        ("shop", "celery worker", {}, "shop", '"key": "url"'),
        ("both", "sidekiq", {}, "forum", "redis://forum"),
        ("both", "celery worker", {APP: "mail"}, "mail", "redis://mail"),
    ],
)
def test_a_sidecar_gets_only_its_own_apps_settings(made, namespace, command, annotations, app, own):
    pod = made(namespace, command, **annotations)
    marks = '"key": "url"', "redis://forum", "redis://mail", "theirs", "s3cret"
    assert pod["metadata"]["annotations"][APP] == app
    assert [each for each in marks if each in json.dumps(pod)] == [own]
    assert (pod["spec"].get("terminationGracePeriodSeconds") == 900) == (app == "forum")


@pytest.mark.parametrize(
    ("namespace", "annotations", "cause"),
    [
        ("both", {}, f"set {APP} to shop or mail"),
        ("shop", {APP: "mail"}, "no app named 'mail' lists the namespace 'shop'"),
        ("other", {}, "no app lists the namespace"),
        ("secret", {}, "a password would be in every pod's spec"),
    ],
)
def test_a_pod_whose_app_is_in_doubt_is_left_as_it_is_with_a_note(made, namespace, annotations, cause):
    pod = made(namespace, "celery worker", **annotations)
    assert (cause in pod["metadata"]["annotations"][NOTE], pod["spec"].keys()) == (True, {"containers"})
    assert "s3cret" not in json.dumps(pod)
    assert NOTE not in made(namespace, "nginx")["metadata"]["annotations"]


def scaled(trigger=(), spec=(), **metadata):
    metadata = {"scalerAddress": f"{HOST}:6000"} | (metadata or {"targetWaitSeconds": "10"})
    triggers = [{"type": "external-push", "metadata": metadata} | dict(trigger)]
    return {
        "metadata": {"name": "w"},
        "spec": {"scaleTargetRef": {"name": "w"}, "triggers": triggers} | dict(spec),
    }


def test_what_is_absent_is_filled_in_once_and_nothing_that_was_written_changes():
    down = {"scaleDown": {"stabilizationWindowSeconds": 120}}
    written = scaled(
        spec={"minReplicaCount": 2, "advanced": {"horizontalPodAutoscalerConfig": {"behavior": down}}}
    )
    filled, problems, _ = review_of(deepcopy(written), None, "shop", APPS, HOST)
    behaviour = filled["spec"]["advanced"]["horizontalPodAutoscalerConfig"]["behavior"]
    assert (problems, filled["spec"]["fallback"]["replicas"], filled["spec"]["triggers"]) == (
        [],
        2,
        written["spec"]["triggers"],
    )
    assert (behaviour["scaleDown"], behaviour["scaleUp"]["stabilizationWindowSeconds"]) == (
        down["scaleDown"],
        0,
    )
    assert review_of(filled, None, "shop", APPS, HOST).manifest == filled


def test_what_was_filled_in_follows_an_edit_unless_that_edit_sets_it():
    def edited(old, **spec):
        return review_of(old | {"spec": old["spec"] | spec}, old, "shop", APPS, HOST).manifest

    first = review_of(scaled(spec={"minReplicaCount": 5}), None, "shop", APPS, HOST).manifest
    assert edited(first, minReplicaCount=0)["spec"]["fallback"]["replicas"] == 1
    own = edited(first, fallback={"failureThreshold": 3, "replicas": 7})
    assert edited(own, minReplicaCount=0)["spec"]["fallback"]["replicas"] == 7
    copied = first | {"spec": first["spec"] | {"fallback": {"replicas": 20}}}
    made = review_of(copied, None, "shop", APPS, HOST).manifest
    assert edited(made, pollingInterval=5)["spec"]["fallback"] == {"replicas": 20}
    with_cpu = edited(first, triggers=[*first["spec"]["triggers"], {"type": "cpu"}])
    assert with_cpu["spec"]["advanced"]["horizontalPodAutoscalerConfig"]["behavior"] == {}


def test_a_queue_from_a_variable_leaves_the_mode_known():
    review = review_of(scaled(queueFromEnv="Q", targetWaitSeconds="10"), None, "shop", APPS, HOST)
    assert (review.problems, "advanced" in review.manifest["spec"]) == ([], True)


def test_a_load_trigger_keeps_the_hpas_own_window():
    review = review_of(scaled({"metricType": "Value"}, mode="Load"), None, "shop", APPS, HOST)
    assert (review.problems, "advanced" in review.manifest["spec"]) == ([], False)


@pytest.mark.parametrize(
    ("manifest", "namespace", "fix"),
    [
        (scaled(mode="Load"), "shop", "set metricType: Value"),
        (scaled({"metricType": "Value"}), "shop", "set metricType: AverageValue"),
        (scaled(queueFromEnv="Q", mode="Load"), "shop", "set metricType: Value"),
        (scaled(targetWaitSecond="10"), "shop", "did you mean targetWaitSeconds"),
        (scaled(queueFromEnv="Q", targetWait="10"), "shop", "did you mean targetWaitSeconds"),
        (scaled(spec={"fallback": {"replicas": 0}}), "shop", "give it 1"),
        (scaled(app="big", targetWaitSeconds="1"), "shop", "no app named 'big'"),
        (scaled(), "big", "set scalerAddress to headroom-big.headroom.svc:6000"),
    ],
)
def test_what_would_scale_wrongly_is_refused_with_the_fix_but_never_holds_up_keda(manifest, namespace, fix):
    [problem] = review_of(manifest, None, namespace, APPS, HOST).problems
    assert fix in problem
    assert review_of(manifest, deepcopy(manifest), namespace, APPS, HOST) is None
    for metadata in ({"deletionTimestamp": "2026-01-01T00:00:00Z"}, {"annotations": {INJECT: "false"}}):
        assert review_of(manifest | {"metadata": metadata}, None, namespace, APPS, HOST) is None


def test_another_scalers_trigger_is_left_alone():
    assert review_of(scaled(scalerAddress="headroom.elsewhere.svc:6000"), None, "shop", APPS, HOST) is None
