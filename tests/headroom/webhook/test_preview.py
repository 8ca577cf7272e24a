"""`headroom preview`, and the workers of public charts."""

import json

import pytest
import yaml

from heartbeat.pod_metadata import INJECT
from tests.support.forking import headroom
from tests.support.manifests import PING, workload

KILLS = {"preStop": {"exec": {"command": ["/bin/bash", "-c", "pkill -f 'sidekiq'"]}}}
FROM = {"envFrom": [{"secretRef": {"name": "app"}}]}
GROOMER = {"name": "worker-log-groomer", "args": ["bash", "/clean-logs"]}
CHARTS = {
    "paperless": ("celery", ["/usr/local/bin/celery"], ["--app", "paperless", "worker"], {}),
    "saleor": ("celery", ["celery"], ["--app=saleor", "worker", "-E"], {"livenessProbe": PING}),
    "openedx": ("celery", None, ["celery", "--app=lms.celery", "worker"], {}),
    "defectdojo": ("celery", ["/entrypoint-celery-worker.sh"], None, FROM),
    "sentry": ("celery", ["sentry"], ["run", "worker"], {"livenessProbe": PING}),
    "authentik": ("celery", None, ["worker"], FROM | {"startupProbe": PING}),
    "airflow": ("celery", None, ["bash", "-c", "exec \\\nairflow celery worker"], {}),
    "superset": ("celery", ["/bin/sh", "-c", ". /app/bootstrap.sh; celery --app=superset worker"], None, {}),
    "mastodon": ("sidekiq", ["bundle", "exec", "sidekiq", "-c", "25"], None, FROM),
    "chatwoot": ("sidekiq", None, ["bundle", "exec", "sidekiq", "-C", "config/sidekiq.yml"], FROM),
    "gitlab": ("sidekiq", None, None, {"name": "sidekiq", "lifecycle": KILLS}),
}


def run(manifests, *flags):
    return headroom("preview", "-", *flags, stdin=yaml.safe_dump_all(manifests))


def previewed(manifests, *flags):
    result = run(manifests, "--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def labelled(manifest, **labels):
    template = manifest["spec"]["template"] | {"metadata": {"labels": labels}}
    return manifest | {"spec": {"template": template}}


@pytest.mark.parametrize("name", CHARTS)
def test_a_public_charts_worker_is_wired_by_one_label_and_never_passed_over_in_silence(name):
    kind, command, args, own = CHARTS[name]
    manifest = workload(name, command=command, args=args)
    containers = manifest["spec"]["template"]["spec"]["containers"]
    containers[0] |= {"name": "main"} | own
    containers += [GROOMER] * (name == "airflow")
    [asked], [unasked] = (
        previewed([each], f"--kind={kind}") for each in (labelled(manifest, **{INJECT: "true"}), manifest)
    )
    assert (asked["sidecar"], asked["tap"]) == (True, kind == "celery")
    assert unasked["sidecar"] or "it may run a worker" in unasked["notes"][0]


def test_it_names_all_that_a_pod_needs_at_once():
    needy = workload(
        command=["./worker"], ports=[{"containerPort": 8790}], pod={"hostNetwork": True, "hostPID": True}
    )
    [found] = previewed([needy])
    assert found.keys() == {"workload", "sidecar", "tap", "notes"}
    assert (found["workload"], found["sidecar"], found["tap"]) == ("Deployment/worker", False, False)
    causes = "may run a worker", "host's network", "port 8790", "hostPID"
    assert [cause in note for cause, note in zip(causes, found["notes"], strict=True)] == [True] * 4


def test_from_kubectl_get_it_restarts_each_worker_once_and_never_the_broker():
    def in_shop(manifest, owner=None, **labels):
        owners = {"ownerReferences": [dict(zip(("kind", "name"), owner, strict=True))]} if owner else {}
        return manifest | {
            "metadata": manifest["metadata"] | {"namespace": "shop", "labels": labels} | owners
        }

    hashed = {"pod-template-hash": "7d9c"}
    items = [
        in_shop(workload("mail")),
        in_shop(workload("mail-7d9c", "ReplicaSet"), ("Deployment", "mail"), **hashed),
        *(
            in_shop(workload(f"mail-7d9c-{each}", "Pod"), ("ReplicaSet", "mail-7d9c"), **hashed)
            for each in "ab"
        ),
        *(in_shop(workload(f"reports-{each}", "Pod"), ("StatefulSet", "reports")) for each in "01"),
        in_shop(workload("redis", "StatefulSet", command=["redis-server"])),
        in_shop(workload("once", "Job")),
    ]
    given = [{"apiVersion": "v1", "kind": "List", "items": items}]
    found = previewed(given, "--redis-url-secret=redis:url", "--cert-file=a")
    assert {each["workload"]: each["sidecar"] for each in found} == {
        "Deployment/mail": True,
        "StatefulSet/reports": True,
        "StatefulSet/redis": False,
        "Job/once": False,
    }
    assert "its namespace needs the Secret redis" in found[0]["notes"]
    assert run(given).stdout.endswith(
        "\nkubectl -n shop rollout restart deployment/mail statefulset/reports\n"
    )


def test_a_label_that_no_pod_would_have_is_named():
    [found] = previewed([workload(command=["./run"], annotations={INJECT: "true"})])
    assert (found["sidecar"], f"move {INJECT} to the pod template" in found["notes"][-1]) == (False, True)


@pytest.mark.parametrize(
    ("manifests", "cause"),
    [
        ([workload() | {"kind": None}], "no workload"),
        ([workload(env=7)], "Deployment/worker is not valid"),
        ([workload() | {"metadata": {"name": "a", "namespace": ["b"]}}], "metadata.namespace"),
    ],
)
def test_bad_input_is_one_line(manifests, cause):
    result = run(manifests)
    assert (result.returncode, result.stderr.count("\n"), cause in result.stderr) == (2, 1, True)


def test_with_a_file_of_apps_it_says_what_the_webhook_does(tmp_path):
    (path := tmp_path / "apps.yaml").write_text('shop: {redis-url: "$(redis:url)", namespaces: [shop]}')
    [shown] = previewed([workload(command=["celery", "worker"])], f"--apps={path}")
    assert (shown["sidecar"], shown["tap"]) == (True, True)
