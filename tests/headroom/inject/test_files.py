"""`headroom inject` reads manifests as people save them, and changes only its own lines."""

import json

import pytest
import yaml

from headroom.inject.changes import RECORD
from headroom.inject.documents import MAX_BYTES
from tests.support.manifests import (
    SCALED,
    SHOP,
    injected,
    objects,
    pod_of,
    refusal,
    removed,
    workload,
)
from tests.support.stage import ROOT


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
