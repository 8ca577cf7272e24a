"""How `headroom inject` wires a pod: its sidecar, probes, hook and tap."""

import os
import re
import subprocess

import pytest

from headroom.inject.changes import RECORD
from sidecar.tap.headroom_tap.container import container_of
from tests.support.forking import headroom
from tests.support.manifests import (
    PING,
    SHOP,
    USUAL,
    injected,
    names_injected,
    objects,
    pod_of,
    refusal,
    removed,
    run,
    variables,
    wired,
    workload,
)
from tests.support.stage import ROOT


def test_it_wires_the_pod_of_the_example():
    example = pod_of(objects((ROOT / "deploy/example/worker.yaml").read_text())[0])
    [sidecar], [worker] = example["initContainers"], example["containers"]
    user = {"securityContext": example["securityContext"], "terminationGracePeriodSeconds": 60}

    pod = wired(workload(pod=user), "--redis-url=redis://redis:6379/0")

    assert variables(pod["initContainers"][0]) == variables(sidecar)
    for key in ("args", "restartPolicy", "startupProbe", "resources", "volumeMounts"):
        assert pod["initContainers"][0][key] == sidecar[key]
    for key in ("readinessProbe", "livenessProbe", "lifecycle"):
        assert pod["containers"][0][key] == worker[key]
    assert (pod["shareProcessNamespace"], pod["volumes"]) == (True, example["volumes"][-1:])


def test_each_of_two_worker_containers_is_drained_and_restarted_by_itself(tmp_path):
    manifest = workload()
    [first] = containers = pod_of(manifest)["containers"]
    containers.append(first | {"name": "second"})

    for each in wired(manifest, "--tap")["containers"]:
        assert "--own-container" in each["lifecycle"]["preStop"]["exec"]["command"]
    script = each["livenessProbe"]["exec"]["command"][-1].replace("/run/headroom", str(tmp_path))

    def passes_beside(*files):
        for name in files:
            (tmp_path / name).touch()
        return not subprocess.call(["/bin/sh", "-c", script])

    assert passes_beside()
    assert passes_beside("stuck", "stuck-another")
    assert not passes_beside(f"stuck-{container_of(os.getpid())}")


def test_a_lone_worker_is_taken_and_several_are_chosen_by_flag_or_annotation():
    beat, hidden = workload("beat", command=["celery", "beat"]), workload("hidden", "Pod", command=["./run"])
    two = [workload("mail", "StatefulSet"), workload("reports"), beat, hidden]
    assert names_injected([two[0], beat, hidden]) == ["mail"]
    assert (
        "StatefulSet/mail, Deployment/reports, each may run a Celery worker: choose with --workload"
        in refusal(two)
    )
    assert "none plainly runs" in refusal([beat, hidden])
    assert "--workload mial is not in the input" in refusal(two, "--workload=mial")
    assert names_injected(two, "--workload=*") == ["mail", "reports"]
    assert names_injected(two, "--workload= pod/Hidden, mail") == ["mail", "hidden"]
    assert names_injected([*two, workload("a", annotations={"celery-headroom/inject": "True"})]) == ["a"]
    opted_out = objects(injected([workload("a", annotations={"celery-headroom/inject": "false"}), two[0]]))
    assert [RECORD in str(each) for each in opted_out] == [False, True]


def test_containers_are_chosen_by_flag_or_annotation():
    containers = {"containers": [{"name": name, "args": ["./run"]} for name in "abc"]}

    def hooked(pod):
        return [each["name"] for each in pod["containers"] if "lifecycle" in each]

    assert "--container" in refusal([workload(pod=containers)], "--workload=worker")
    assert "no container x" in refusal([workload(pod=containers)], "--container=a,x")
    assert hooked(wired(workload(pod=containers), "--container=a,c")) == ["a", "c"]
    assert hooked(wired(workload(pod=containers, annotations={"celery-headroom/containers": "b"}))) == ["b"]


def test_a_users_probe_and_hook_are_kept_unless_told_otherwise():
    own = workload(livenessProbe=PING, lifecycle={"preStop": {"sleep": {"seconds": 5}}})
    [kept] = wired(own, "--grace-seconds=60")["containers"]
    assert (kept["livenessProbe"], "readinessProbe" in kept, "startupProbe" in kept) == (PING, True, False)
    assert kept["lifecycle"]["preStop"]["exec"]["command"][2:] == [
        "--after",
        "30",
        "/run/headroom/bin/sleep",
        "5",
    ]

    assert (pod_of(own)["containers"][0] | {"lifecycle": kept["lifecycle"]}).items() <= kept.items()

    by_http = {"preStop": {"httpGet": {"port": 80}}}
    pod = wired(workload(lifecycle=by_http), "--own-prestop=Keep")
    assert pod["containers"][0]["lifecycle"] == by_http
    assert pod["initContainers"][0]["lifecycle"]["preStop"]["exec"]["command"] == ["headroom", "drain"]

    replaced = injected([own], "--own-probes=replace", "--own-prestop=replace")
    assert not any(word in str(pod_of(objects(replaced)[0])) for word in ("ping", "sleep"))
    assert objects(removed(replaced)) == [own]


@pytest.mark.parametrize(
    ("pod", "container", "flags", "user", "warning"),
    [
        ({"runAsUser": 1, "runAsGroup": 2}, {"runAsUser": 3}, (), [3, 2, True], ""),
        ({"runAsUser": 0, "runAsNonRoot": False}, {"capabilities": {"drop": ["ALL"]}}, (), [0, 0, False], ""),
        ({"runAsUser": 0}, {}, (), [0, 0, False], "--tap"),
        ({"runAsUser": 50000}, {}, (), [50000, 0, True], "--user"),
        ({}, {}, (), [0, 0, False], "--user"),
        ({"runAsNonRoot": True}, {}, ("--user=7:8",), [7, 8, True], ""),
        ({"runAsNonRoot": True}, {}, (), [None, None, True], "--user"),
        ({}, {}, ("--tap",), [None, None, True], ""),
        ({"runAsUser": 0}, {}, ("--tap",), [65532, None, True], ""),
        ({}, {}, ("--user=assigned",), [None, None, None], ""),
    ],
)
def test_the_sidecar_runs_as_the_worker_does_with_no_capability(pod, container, flags, user, warning):
    manifest = workload(pod={"securityContext": pod}, securityContext=container)
    result = run([manifest], *USUAL, "--grace-seconds=30", *flags)
    context = pod_of(objects(result.stdout)[0])["initContainers"][0]["securityContext"]
    assert [context.get(key) for key in ("runAsUser", "runAsGroup", "runAsNonRoot")] == user
    assert context["capabilities"] == {"drop": ["ALL"]}
    assert warning in result.stderr if warning else "warning" not in result.stderr


def test_secrets_stay_references_and_a_short_grace_period_or_a_plain_password_is_warned_of():
    flags = "--image=i", "--redis-url-secret=redis:url", "--redis-password-secret=redis:password"
    result = run([workload()], *flags)
    pod = pod_of(objects(result.stdout)[0])
    found = variables(pod["initContainers"][0])
    assert found["HEADROOM_REDIS_URL"] == {"secretKeyRef": {"name": "redis", "key": "url"}}
    [item], mount = pod["volumes"][-1]["secret"]["items"], pod["initContainers"][0]["volumeMounts"][-1]
    assert (item["key"], found["HEADROOM_REDIS_PASSWORD_FILE"]) == (
        "password",
        f"{mount['mountPath']}/{item['path']}",
    )
    assert "grace period is 30 s" in result.stderr

    notes = run([workload()], "--image=i", "--redis-url=redis://:s3cret@host", "--grace-seconds=600").stderr
    assert ("--redis-url-secret" in notes, "s3cret" in notes, "grace period" in notes) == (True, False, False)


def test_the_tap_changes_no_command_or_variable_and_stays_out_of_the_workers_volumes():
    own = workload(
        env=[{"name": "PYTHONPATH", "value": "/a"}], volumeMounts=[{"name": "x", "mountPath": "/usr/lib/"}]
    )
    pod, [before] = wired(own, "--tap"), pod_of(own)["containers"]
    [after] = pod["containers"]
    assert (after["command"], after["env"], "shareProcessNamespace" in pod) == (
        before["command"],
        before["env"],
        False,
    )
    paths = {each["mountPath"] for each in after["volumeMounts"]}
    assert ("/usr/local/lib/python312.zip" in paths, "/usr/lib/python312.zip" in paths) == (True, False)
    assert objects(removed(injected([own], "--tap"))) == [own]


@pytest.mark.parametrize(
    ("container", "flags", "is_shared"),
    [
        ({}, (), True),
        ({}, ("--tap", "--pids=shared"), True),
        ({"command": None, "args": ["celery", "worker"]}, (), False),
        ({"command": None, "args": ["celery", "worker"]}, ("--user=1:1",), True),
        ({"command": ["./start"]}, (), False),
        ({"command": ["/init", "celery", "worker"]}, (), False),
        ({"livenessProbe": PING}, (), True),
        ({"livenessProbe": {"exec": {"command": ["/app/alive"]}}}, (), False),
        ({"args": ["--logfile=/proc/1/fd/1"]}, (), False),
        ({"livenessProbe": {"exec": {"command": ["grep", "celery", "/proc/1/cmdline"]}}}, (), False),
        ({"lifecycle": {"preStop": {"exec": {"command": ["kill", "-s", "TERM", "1"]}}}}, (), False),
    ],
)
def test_pids_are_shared_only_where_that_is_safe_and_otherwise_the_hook_searches(container, flags, is_shared):
    pod = wired(workload(**container), "--workload=worker", *flags)
    hook = pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    assert (pod.get("shareProcessNamespace", False), "--find" in hook) == (is_shared, not is_shared)


def test_given_the_images_pythonpath_the_tap_goes_before_any():
    def path(*flags, **container):
        flags = flags or ["--image-pythonpath=none"]
        return list(variables(wired(workload(**container), "--tap", *flags)["containers"][0]).values())

    source = {"configMapKeyRef": {"name": "app", "key": "path"}}
    assert path(env=[{"name": "PYTHONPATH", "value": "/a:/b"}]) == ["/run/headroom/tap:/a:/b"]
    assert path(env=[{"name": "PYTHONPATH", "valueFrom": source}]) == [
        source,
        "/run/headroom/tap:$(PYTHONPATH_BEFORE_HEADROOM)",
    ]
    hiding = workload(command=["sh", "-c", "PYTHONPATH=. celery worker"])
    assert "hides the tap" in run([hiding], *USUAL, "--tap", "--image-pythonpath=none").stderr
    entrypoint = {"command": None, "args": ["celery", "worker"]}
    assert path("--image-pythonpath=/app", **entrypoint) == ["/run/headroom/tap:/app"]
    assert path("--image-pythonpath=None", **entrypoint) == ["/run/headroom/tap"]


@pytest.mark.parametrize(
    ("flags", "prefetch"), [("", None), ("--tap", "fit"), ("--tap --prefetch=Keep", None)]
)
def test_the_tap_fits_the_prefetch_unless_told_to_keep_it(flags, prefetch):
    result = headroom("inject", "-", *USUAL, *flags.split(), stdin=SHOP)
    assert (result.returncode, re.findall(r"HEADROOM_PREFETCH\W+value: (\w+)", result.stdout)) == (
        0,
        [prefetch] * bool(prefetch),
    )
