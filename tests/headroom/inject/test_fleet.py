"""`headroom inject` on a fleet: each workload's own settings, and the guards."""

import json

import pytest

from tests.support.manifests import (
    SCALED,
    USUAL,
    injected,
    objects,
    pod_of,
    refusal,
    removed,
    run,
    variables,
    wired,
    workload,
)

CRON = {"type": "cron", "metadata": {"timezone": "UTC", "start": "0 9 * * *", "desiredReplicas": "5"}}


def ours(**settings):
    return {f"celery-headroom/{name.replace('_', '-')}": value for name, value in settings.items()}


def notes(*manifests, flags=()):
    result = run(manifests, *USUAL, *flags)
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_annotations_win_over_flags_for_their_workload_alone():
    own = ours(tap=" Off", grace_seconds=900, queues="a, b", pool="'p'", target_wait="3", max_replicas="40")
    flags = "--workload=*", "--tap", "--prefetch=fit", "--grace-seconds=60", SCALED
    one, scaled, other, _ = objects(injected([workload("a", annotations=own), workload("b")], *flags))
    found = [variables(pod_of(each)["initContainers"][0]) for each in (one, other)]
    names = "PREFETCH", "GRACE_SECONDS", "QUEUES", "POOL"
    assert [[each.get(f"HEADROOM_{name}") for name in names] for each in found] == [
        [None, "900", "a,b", "p"],
        ["fit", "60", None, "b"],
    ]
    trigger = scaled["spec"]["triggers"][0]["metadata"]
    assert (trigger["targetWaitSeconds"], trigger["pool"], scaled["spec"]["maxReplicaCount"]) == (
        "3",
        "p",
        40,
    )


@pytest.mark.parametrize(
    "key", ["celery-headroom/grace-second", "celery-headroom/Grace-Seconds", "celery_headroom/grace-seconds"]
)
def test_a_misspelt_annotation_is_named(key):
    assert (
        f"{key} is not one of Headroom's annotations: did you mean celery-headroom/grace-seconds?"
        in notes(workload(annotations={key: "60", "prometheus.io/port": "1"}))
    )


@pytest.mark.parametrize("own", [ours(grace_seconds="10m"), ours(sidecar_cpu="lots"), ours(triggers="cron")])
def test_a_wrong_value_is_refused_by_its_annotation(own):
    assert f"Deployment/worker: {next(iter(own))} should be" in refusal([workload(annotations=own)])


@pytest.mark.parametrize(
    ("resources", "own", "requests", "limits"),
    [
        (
            {"limits": {"cpu": 1, "memory": "1Gi"}, "requests": {"cpu": "1000m"}},
            {},
            ["100m", "128Mi"],
            ["100m", "128Mi"],
        ),
        (
            {"limits": {"cpu": 1, "memory": "1Gi"}},
            ours(sidecar_cpu="0.2"),
            ["0.2", "128Mi"],
            ["0.2", "128Mi"],
        ),
        (
            {"limits": {"cpu": 1, "memory": "1Gi"}, "requests": {"memory": "1G"}},
            {},
            ["5m", "64Mi"],
            ["500m", "128Mi"],
        ),
        ({"limits": {"cpu": "200m"}}, {}, ["5m", "64Mi"], ["200m", "128Mi"]),
        ({}, ours(sidecar_memory="256Mi"), ["5m", "256Mi"], ["256Mi"]),
        ({}, ours(sidecar_memory_limit="60Mi"), ["5m", "60Mi"], ["60Mi"]),
    ],
)
def test_the_sidecar_keeps_a_pod_guaranteed_and_has_each_limit_that_the_worker_has(
    resources, own, requests, limits
):
    pod = wired(workload(annotations=own, resources=resources), "--tap", "--no-native")
    for added in (pod["initContainers"][0], pod["containers"][1]):
        assert [list(each.values()) for each in added["resources"].values()] == [requests, limits]


@pytest.mark.parametrize(
    "manifest",
    [
        workload(command=["celery", "worker", "-B"]),
        workload(command=["celery", "worker", "-EBl", "info"]),
        workload(command=["sh", "-c", "echo up # it's logged\ncelery -A app beat &\ncelery -A app worker"]),
        workload(command=["sh", "-c", "[ $# = 0 ] && echo 'no #1'; celery -A app \\\n worker -B"]),
        workload(command=["sh", "-c", "celery -A app beat & exec celery -A app worker"]),
        workload(pod={"initContainers": [{"name": "clock", "args": ["celery", "-A", "worker", "beat"]}]}),
    ],
)
def test_a_pod_with_beat_is_wired_with_a_warning_and_never_scaled(manifest):
    assert "none would at zero" in notes(manifest)
    assert "cannot be scaled" in refusal([manifest], SCALED)


def test_one_node_name_for_all_replicas_is_warned_of():
    assert "fixed hostname" in notes(workload(pod={"hostname": "worker"}))
    assert "-n has no %h" in notes(workload(args=["-n", "a@b"]))
    assert "node name" not in notes(workload(args=["-n", "a@$(POD)"])) + notes(workload(args=["-n", "a@%n"]))


def test_a_worker_in_any_other_kind_is_named():
    template = workload()["spec"]
    job = {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledJob",
        "metadata": {"name": "j"},
        "spec": {"jobTargetRef": template},
    }
    assert "ScaledJob/j runs a worker, and a ScaledJob is not supported" in (message := refusal([job]))
    assert "grace period" in message
    assert "DaemonSet/d runs a worker" in notes(workload(), workload("d", "DaemonSet"))


def test_a_rollout_is_wired_and_scaled_with_its_own_template_or_a_deployments():
    rollout, scaled = objects(text := injected([workload(kind="Rollout")], SCALED))
    target = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "worker"}
    assert (scaled["spec"]["scaleTargetRef"], "initContainers" in pod_of(rollout)) == (target, True)
    assert objects(removed(text)) == [workload(kind="Rollout")]
    assert "--transformer" in refusal([workload(kind="Rollout")], "--patch")

    referring = workload(kind="Rollout") | {"spec": {"workloadRef": {"kind": "Deployment", "name": "d"}}}
    deployment, scaled, _ = objects(text := injected([workload("d"), referring], SCALED))
    assert (scaled["spec"]["scaleTargetRef"], deployment["spec"]["replicas"]) == (target, 2)
    assert injected(text, SCALED) == text


def test_a_plain_patch_says_what_it_would_undo():
    own = workload(lifecycle={"preStop": {"exec": {"command": ["goodbye"]}}})
    assert "repeats the preStop hook of worker" in notes(own, flags=("--patch",))
    assert "repeats" not in notes(workload(), flags=("--patch",))


def test_other_triggers_are_declared_or_kept_and_a_declared_one_can_be_taken_away(tmp_path):
    declared = workload(annotations=ours(triggers="- {type: cpu, metadata: {value: '80'}}"))
    deployment, scaled = objects(injected([declared], SCALED))
    scaled["spec"]["triggers"].insert(0, CRON)

    def types(*manifests):
        return [each["type"] for each in objects(injected(manifests, SCALED))[1]["spec"]["triggers"]]

    assert types(deployment, scaled) == ["external-push", "cpu", "cron"]
    del deployment["metadata"]["annotations"]["celery-headroom/triggers"]
    assert types(deployment, scaled) == ["external-push", "cron"]

    (made := tmp_path / "made.yaml").write_text(json.dumps(scaled))
    injected([workload()], SCALED, "--transformer", f"--resources={made}")
    assert objects(made.read_text())[0]["spec"]["triggers"][1:] == [CRON]


@pytest.mark.parametrize(
    "content", [workload(), {"kind": "ConfigMap", "metadata": {"name": "mine"}}, {"resources": ["base"]}]
)
def test_the_file_of_resources_is_not_written_over_anything_else(tmp_path, content):
    (path := tmp_path / "mine.yaml").write_text(text := json.dumps(content))
    assert "name a file of its own" in refusal([workload()], SCALED, "--transformer", f"--resources={path}")
    assert path.read_text() == text


def test_the_file_of_resources_keeps_those_of_the_workloads_that_are_not_named(tmp_path):
    made = tmp_path / "made.yaml"
    for name in ("mail", "reports", "mail"):
        flags = f"--workload={name}", "--transformer", f"--resources={made}"
        injected([workload("mail"), workload("reports")], SCALED, *flags)
    assert [each["metadata"]["name"] for each in objects(made.read_text())] == ["reports", "mail"]


@pytest.mark.parametrize("value", ["!s3cret", "*s3cret", "!a!s3cret"])
def test_a_password_that_yaml_cannot_read_is_not_shown(value):
    message = refusal(f"kind: Secret\nstringData:\n  password: {value}\n")
    assert ("needs quotes" in message, "s3cret" in message) == (True, False)


def test_a_pull_secret_that_is_no_object_is_refused_in_one_line():
    manifest = workload(pod={"imagePullSecrets": ["registry"]})
    assert "imagePullSecrets" in refusal([manifest], "--image-pull-secrets=ours")


@pytest.mark.parametrize("unset", [{}, {"name": None}])
def test_a_pull_secret_that_a_chart_left_unset_stays_as_it_is(unset):
    once = injected([manifest := workload(pod={"imagePullSecrets": [unset]})], "--image-pull-secrets=ours")
    assert pod_of(objects(once)[0])["imagePullSecrets"] == [unset, {"name": "ours"}]
    assert objects(removed(once)) == [manifest]


def test_a_password_in_the_url_is_warned_of_whatever_its_case():
    assert "password will be in the manifest" in notes(
        workload(), flags=["--redis-url=redis://r/0?PASSWORD=x"]
    )


def test_a_disruption_budget_is_added_once_and_removed():
    manifest = workload()
    manifest["spec"]["selector"] = {"matchLabels": {"app": "worker"}}
    _, budget = objects(text := injected([manifest], "--max-unavailable=1"))
    assert (budget["spec"]["maxUnavailable"], budget["spec"]["selector"]) == (1, manifest["spec"]["selector"])
    assert (injected(text, "--max-unavailable=1"), objects(removed(text))) == (text, [manifest])
    assert "not 0" in refusal([manifest], "--max-unavailable=0")


def test_sidekiq_is_named_until_its_kind_is_given_and_then_scaled_on_its_queues():
    command = ["bundle", "exec", "sidekiq", "-q", "mail,2", "-q", "default", "-t", "60"]
    assert "needs --kind sidekiq" in refusal([workload(command=command)])
    assert "has no tap" in refusal([workload(command=command)], "--kind=sidekiq", "--tap")
    assert "--grace-seconds to 63" in notes(workload(command=command), flags=["--kind=Sidekiq"])
    deployment, scaled = objects(
        injected([workload(command=command, annotations=ours(kind="sidekiq"))], "--tap", SCALED)
    )
    assert variables(pod_of(deployment)["initContainers"][0])["HEADROOM_KIND"] == "sidekiq"
    assert scaled["spec"]["triggers"][0]["metadata"]["queue"] == "mail,default"


def test_pull_secrets_join_the_pods_own():
    pod = wired(workload(pod={"imagePullSecrets": [{"name": "own"}]}), "--image-pull-secrets=own,ours")
    assert pod["imagePullSecrets"] == [{"name": "own"}, {"name": "ours"}]


@pytest.mark.parametrize(
    ("own", "flags", "seconds"),
    [
        (None, [SCALED], 600),
        (30, [SCALED], 600),
        (45, [SCALED], 45),
        (None, [SCALED, "--grace-seconds=20"], 20),
        (30, [], 30),
    ],
)
def test_scaling_does_not_leave_a_pod_with_kubernetes_default_grace_period(own, flags, seconds):
    manifest = workload()
    pod_of(manifest).update({"terminationGracePeriodSeconds": own} if own else {})

    pod = pod_of(objects(run([manifest], *USUAL, *flags).stdout)[0])

    told = variables(pod["initContainers"][0])["HEADROOM_GRACE_SECONDS"]
    assert (pod["terminationGracePeriodSeconds"], told) == (seconds, str(seconds))
