"""Workloads' manifests, and `headroom inject` run on them."""

import yaml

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
