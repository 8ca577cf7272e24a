"""`headroom inject` beside the real Helm and Kustomize."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.chart import specs
from tests.support.cluster import run
from tests.support.manifests import (
    PING,
    SCALED,
    SHOP,
    USUAL,
    injected,
    objects,
    pod_of,
    workload,
)
from tests.support.stage import ROOT

pytestmark = pytest.mark.deploy


def test_inject_is_a_helm_post_renderer(tmp_path, monkeypatch):
    (tmp_path / "shop/templates").mkdir(parents=True)
    (tmp_path / "shop/Chart.yaml").write_text("{apiVersion: v2, name: shop, version: 1.0.0}")
    (tmp_path / "shop/templates/all.yaml").write_text(SHOP)
    monkeypatch.setenv("HELM_DATA_HOME", str(tmp_path / "helm"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    run("helm", "plugin", "install", ROOT / "deploy/helm-plugin")

    flags = (f"--post-renderer-args={each}" for each in (*USUAL, SCALED))
    text = run("helm", "template", tmp_path / "shop", "--post-renderer=headroom", *flags)

    assert specs(objects(text)) == specs(objects(injected(SHOP, SCALED)))


def test_the_patch_gives_through_kustomize_what_inject_gives(tmp_path):
    shop = objects(SHOP)
    pod_of(shop[-1])["containers"][0]["readinessProbe"] = PING
    flags = "--tap", "--own-probes=replace", SCALED
    (tmp_path / "shop.yaml").write_text(yaml.safe_dump_all(shop))
    (tmp_path / "patch.yaml").write_text(
        injected(shop, *flags, "--patch", f"--resources={tmp_path}/scaled.yaml")
    )
    (tmp_path / "kustomization.yaml").write_text(
        "{resources: [shop.yaml, scaled.yaml], patches: [path: patch.yaml]}"
    )

    built = objects(subprocess.check_output(["kubectl", "kustomize", tmp_path], text=True))

    expected = objects(injected(shop, *flags))
    for each in (one for one in (*built, *expected) if one["kind"] == "Deployment"):
        pod_of(each).get("volumes", []).sort(
            key=lambda volume: volume["name"]
        )  # Kustomize puts its own first.
    assert specs(built) == specs(expected)


@pytest.mark.parametrize("kind", ["Deployment", "Rollout"])
def test_transformers_give_what_inject_gives_and_fail_once_stale(tmp_path, kind):
    def build(manifest):
        (tmp_path / "base.yaml").write_text(yaml.safe_dump(manifest))
        return run("kubectl", "kustomize", tmp_path, check=False)

    def base(**container):
        return workload(kind=kind, **{"env": [{"name": "A", "value": "on"}]} | container)

    flags = "--tap", SCALED
    edits = injected([base()], *flags, "--transformer", f"--resources={tmp_path}/made.yaml")
    (tmp_path / "headroom.yaml").write_text(edits)
    (tmp_path / "kustomization.yaml").write_text(
        "{resources: [base.yaml, made.yaml], transformers: [headroom.yaml]}"
    )

    assert specs(objects(build(base(image="app:2")))) == specs(
        objects(injected([base(image="app:2")], *flags))
    )
    for key, value in {"command": ["celery", "worker", "-Qb"], "livenessProbe": PING, "name": "b"}.items():
        stale = base()
        pod_of(stale)["containers"][0][key] = value
        assert f"containers/0/{key} failed" in build(stale)
