"""`headroom inject`, on manifests as people have them."""

import json
import os
import re
import subprocess

import pytest
import yaml

from headroom.inject.changes import RECORD
from headroom.inject.documents import MAX_BYTES
from sidecar.tap.headroom_tap.container import container_of
from tests.support.forking import headroom
from tests.support.stage import ROOT

SHOP = (ROOT / "tests/manifests/shop.yaml").read_text()
USUAL = ("--image=headroom:1", "--redis-url=redis://redis/0")
SCALED = "--scaled-object=headroom.headroom.svc:6000"
PING = {"exec": {"command": ["celery", "inspect", "ping"]}, "periodSeconds": 60}


def run(manifests, *flags):
    text = manifests if isinstance(manifests, str | bytes) else yaml.safe_dump_all(manifests)
    return headroom("inject", "-", *flags, stdin=text)


def injected(manifests, *flags):
    result = run(manifests, *USUAL, *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout


def removed(text):
    return run(text, "--remove").stdout


def refusal(manifests, *flags):
    result = run(manifests, *USUAL, *flags)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    return result.stderr


def objects(text):
    return [each for each in yaml.safe_load_all(text) if each]


def workload(name="worker", kind="Deployment", annotations=None, pod=None, **container):
    container = {"name": "worker", "image": "app", "command": ["celery", "-A", "app", "worker"]} | container
    spec = {"containers": [container]} | (pod or {})
    return {
        "apiVersion": {"Pod": "v1", "Rollout": "argoproj.io/v1alpha1"}.get(kind, "apps/v1"),
        "kind": kind,
        "metadata": {"name": name} | ({"annotations": annotations} if annotations else {}),
        "spec": spec if kind == "Pod" else {"replicas": 2, "template": {"spec": spec}},
    }


def pod_of(manifest):
    return manifest["spec"] if manifest["kind"] == "Pod" else manifest["spec"]["template"]["spec"]


def wired(manifest, *flags):
    return pod_of(objects(injected([manifest], *flags))[0])


def names_injected(manifests, *flags):
    return [
        each["metadata"]["name"] for each in objects(injected(manifests, *flags)) if "headroom" in str(each)
    ]


def variables(container):
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in container["env"]}


@pytest.mark.parametrize(
    "flags",
    [(), ("--tap", "--image-pythonpath=none", "--no-native", "--no-shell", "--grace-seconds=900", SCALED)],
)
def test_every_line_stays_it_is_idempotent_and_remove_gives_back_the_same_bytes(flags):
    once = injected(SHOP, *flags)

    lines = iter(once.splitlines())
    changed = [line.split()[0] for line in SHOP.splitlines() if line not in once.splitlines()]
    assert changed == (["replicas:", "terminationGracePeriodSeconds:", "value:", "[]"] if flags else ["[]"])
    assert all(line in lines for line in SHOP.splitlines() if line in once.splitlines())
    assert injected(once, *flags) == once
    assert removed(once) == SHOP.replace("volumeMounts:\n          []", "volumeMounts: []")


def test_an_upgrade_gives_what_a_first_run_would_and_keeps_later_edits():
    def edited(text):
        return text.replace("Seconds: 900", "Seconds: 1200").replace("Seconds: 600", "Seconds: 1200")

    old = edited(injected(SHOP, "--image=headroom:0", "--tap", "--grace-seconds=900", SCALED))

    assert objects(injected(old, "--no-native")) == objects(injected(edited(SHOP), "--no-native"))


def test_what_an_earlier_release_injected_is_removed():
    assert objects(removed((ROOT / "tests/stored/injected-1.yaml").read_text())) == objects(SHOP)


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


def test_files_as_people_save_them_give_the_same():
    manifests, expected = objects(SHOP), objects(injected(SHOP))
    texts = [json.dumps(each, indent="\t") for each in manifests]
    for form in (SHOP.replace("\n", "\r\n").encode("utf-8-sig"), SHOP.encode("utf-16"), SHOP.rstrip()):
        assert injected(form) == injected(SHOP)
    for form in ("\n".join(texts), json.dumps(manifests), "\n---\n".join(map(json.dumps, manifests))):
        assert objects(injected(form)) == expected
    listed = {"apiVersion": "v1", "kind": "List", "items": manifests}
    for form in (json.dumps(listed), yaml.safe_dump(listed)):
        assert objects(injected(form))[0]["items"] == expected
        assert objects(removed(injected(form, SCALED))) == [listed]


@pytest.mark.parametrize("ending", ["\t", " \t ", "\t# why"])
def test_a_tab_after_a_key_or_a_value_is_read_as_a_space_and_kept(ending):
    clean = yaml.safe_dump(workload(args=["-Q", "a b"]))
    tabbed = clean.replace(": ", ":\t").replace("\n", f"{ending}\n")

    assert yaml.load(injected(tabbed), yaml.CSafeLoader) == yaml.safe_load(injected(clean))
    assert removed(injected(tabbed)) == tabbed
    assert "line 3 is not YAML" in refusal("kind: Pod\nmetadata:\n\tname: indented-by-a-tab\n")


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


def test_what_an_anchor_shares_is_changed_for_the_worker_alone():
    text = """
apiVersion: v1
kind: Pod
metadata: {name: both}
spec:
  containers:
    - &app
      name: worker
      args: [celery, worker]
      volumeMounts: &mounts [{name: code, mountPath: /app}]
    - <<: *app
      name: beat
      args: [celery, beat]
    - {name: web, volumeMounts: *mounts}
"""
    worker, *others = pod_of(objects(injected(text))[0])["containers"]
    assert (len(worker["volumeMounts"]), others) == (2, pod_of(objects(text)[0])["containers"][1:])
    assert objects(removed(injected(text))) == objects(text)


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


@pytest.mark.parametrize(
    ("arguments", "flags", "queue"),
    [
        ("-Q mail,on", (), "mail,on"),
        ("-Q mail", ("--queues=a",), "a"),
        ("", (), None),
        ("-X slow", (), None),
        ("--queues=$QUEUES", (), None),
        ("-Q $(QUEUES)", (), None),
    ],
)
def test_the_scaled_object_never_guesses_a_queue(arguments, flags, queue):
    worker = workload(
        kind="StatefulSet", command=["sh", "-c", f"celery -A app worker {arguments} && echo -Q x"]
    )
    statefulset, scaled = objects(injected([worker], SCALED, *flags))
    metadata = scaled["spec"]["triggers"][0]["metadata"]
    assert (metadata.get("queue"), metadata["pool"]) == (queue, "worker")
    assert scaled["spec"]["scaleTargetRef"]["kind"] == "StatefulSet"
    assert scaled["spec"]["advanced"]["restoreToOriginalReplicaCount"] is False
    assert "replicas" not in statefulset["spec"]


@pytest.mark.parametrize("kind", ["HorizontalPodAutoscaler", "ScaledObject"])
def test_another_autoscaler_is_refused_by_name(kind):
    other = {"kind": kind, "metadata": {"name": "old"}, "spec": {"scaleTargetRef": {"name": "worker"}}}
    assert f"{kind}/old" in refusal([workload(), other], SCALED)
    assert objects(injected([workload(), other]))[1] == other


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


def test_it_reads_as_kubernetes_does_and_keeps_what_it_passes_over():
    text = """%YAML 1.1
---
apiVersion: v1
kind: Pod
metadata: {name: odd}
spec:
  securityContext: {runAsUser: 1}
  securityContext: {runAsUser: 2}
  volumes: []  # None yet.
  containers:
    - # The well-known one.
      name: worker
      image: app:1
      image: app:2
      command: [celery, worker, 12:30, =, 2024-01-01]
"""
    once = injected(text, "--tap")
    assert all(
        each in once for each in ("app:1", "app:2", "# None yet.", "12:30, =, 2024-01-01]", "runAsUser: 2\n")
    )
    assert removed(once.replace("12:30", "-Qother")) == text.replace("12:30", "-Qother")
    assert "renamed" in refusal(once.replace("name: worker", "name: main"))


def test_a_space_that_celery_would_keep_in_a_queues_name_is_named_and_its_target_is_kept():
    worker = workload(command=["celery", "-A", "app", "worker", "--queues=mail, reports"])
    result = run([worker], *USUAL, SCALED, "--queue-targets=mail=5,reports=300")
    metadata = objects(result.stdout)[1]["spec"]["triggers"][0]["metadata"]
    assert (metadata["queue"], metadata["queueTargets"]) == ("mail,reports", "mail=5,reports=300")
    assert "consumes ' reports', and not 'reports'" in result.stderr


def test_a_scaling_flag_with_no_scaled_object_is_warned_of():
    assert "no use for --max-replicas" in run([workload()], *USUAL, "--max-replicas=50").stderr
    assert (
        "no use for" not in run([workload()], *USUAL, "--max-replicas=50", "--scaled-object=it:6000").stderr
    )


def test_namesakes_get_pools_of_their_own_and_a_long_name_is_cut_for_keda():
    twins = [workload("w" * 63) for _ in "ab"]
    for namespace, each in zip("ab", twins, strict=True):
        each["metadata"]["namespace"] = namespace
    scaled = objects(injected(twins, "--workload=*", SCALED))[1::2]
    assert [each["spec"]["triggers"][0]["metadata"]["pool"][:3] for each in scaled] == ["a/w", "b/w"]
    assert len(scaled[0]["metadata"]["name"]) == 54
    scaled[0]["spec"]["triggers"].append({"type": "cron"})
    assert "a trigger of yours" in refusal([objects(injected(twins[:1], SCALED))[0], scaled[0]])


def bomb(levels=30):
    return "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(levels))


def merge_bomb():
    return "a0: &a0 {x: y}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))


@pytest.mark.parametrize(
    ("manifests", "cause"),
    [
        (lambda: SHOP + "---\n" + bomb(), "aliases"),
        (lambda: SHOP + "---\n" + merge_bomb(), "aliases"),
        (lambda: f"---\n{bomb(4)}" * 100, "aliases"),
        (lambda: "a: &a [*a]", "aliases"),
        (lambda: "#" * (MAX_BYTES + 1), "over 16 MiB"),
        (lambda: "[" * 100_000, "nested"),
        (lambda: "a: " + "[" * 100_000, "nested"),
        (lambda: "", "no Deployment"),
        (lambda: b"caf\xe9: 1", "UTF-8"),
        (lambda: "---\n---\na: b\n  password: s3cret", "line 4"),
        (lambda: "name: {{ .Values.name }}\n{{- end }}", "render it first"),
        (lambda: [workload(env={"a": "s3cret"})], "containers.0.env has the wrong type"),
        (lambda: [workload(pod={"containers": None})], "containers is missing"),
        (lambda: [workload(pod={"hostPID": True})], "hostPID"),
        (
            lambda: [workload(volumeMounts=[{"name": "a", "mountPath": "/var/run", "readOnly": True}])],
            "in the way",
        ),
        (lambda: [workload(ports=[{"containerPort": 8790}])], "--port"),
        (lambda: [workload(annotations={RECORD: "{"})], "damaged"),
        ((ROOT / "deploy/example/worker.yaml").read_text, "did not add"),
    ],
)
def test_what_cannot_be_done_is_one_line_with_its_cause(manifests, cause):
    message = refusal(manifests())
    assert (cause in message, "s3cret" in message) == (True, False), message


@pytest.mark.parametrize(
    ("flags", "prefetch"), [("", None), ("--tap", "fit"), ("--tap --prefetch=Keep", None)]
)
def test_the_tap_fits_the_prefetch_unless_told_to_keep_it(flags, prefetch):
    result = headroom("inject", "-", *USUAL, *flags.split(), stdin=SHOP)
    assert (result.returncode, re.findall(r"HEADROOM_PREFETCH\W+value: (\w+)", result.stdout)) == (
        0,
        [prefetch] * bool(prefetch),
    )
