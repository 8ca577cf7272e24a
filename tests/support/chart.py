"""Renders the chart with the real Helm."""

import json

from tests.support.cluster import run
from tests.support.manifests import (
    objects,
)
from tests.support.stage import ROOT

CHART = ROOT / "deploy/chart"


LEAST = {"image": "headroom:1", "redis": {"url": "redis://redis/0"}}


def helm(*arguments, values):
    return run("helm", *arguments, "-n", "headroom", "-f-", stdin=json.dumps(values), check=False)


def rendered(**values):
    return {
        each["kind"]: each for each in objects(helm("template", "headroom", CHART, values=LEAST | values))
    }


WEBHOOK = {"webhook": {"enabled": True}, "workerNamespaces": ["shop"]}


def specs(manifests):
    return {(each["kind"], each["metadata"]["name"]): each.get("spec") for each in manifests}
