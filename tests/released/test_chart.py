"""Every value of a released chart still exists, and still reaches what is rendered."""

import json
import re
import shutil
import subprocess
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
import yaml

from tests.released.installs import NEW
from tests.released.shapes import fields, gone, nodes

pytestmark = pytest.mark.released

VALUES = list(yaml.safe_load_all(Path(__file__).with_name("chart_values.yaml").read_text()))
LEAST = {"image": "headroom:1", "redis": {"url": "redis://redis/0"}}
MARK = re.compile(r"set-[a-z-]+|\b7\d\d(?!\d)|\b(?:Never|StatefulSet|Value|tlsClientCert|replace|sidekiq)\b")
"""What those values leave in a manifest."""


def chart(install):
    return install.source / "deploy/chart"


def schema_paths(install):
    """Each value that the schema names, and each choice that it has."""
    schema = json.loads((chart(install) / "values.schema.json").read_text())

    def walk(node, path):
        if "$ref" in node:
            node = reduce(getitem, node["$ref"].split("/")[1:], schema)
        yield from (f"{path} = {choice}" for choice in node.get("enum", ()))
        for name, child in node.get("properties", {}).items():
            yield f"{path}.{name}"
            yield from walk(child, f"{path}.{name}")
        if isinstance(others := node.get("additionalProperties"), dict):
            yield from walk(others, f"{path}.*")

    return set(walk(schema, ""))


def rendered(folder, values):
    command = ["helm", "template", "headroom", folder, "-n", "headroom", "-f-"]
    result = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    found = filter(None, yaml.safe_load_all(result.stdout))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in found}


def marks(manifests):
    """Each object, and each place in it that a value has reached."""
    return set(manifests) | {
        f"{path} has {mark}"
        for path, value in nodes(manifests)
        if isinstance(value, str | int)
        for mark in MARK.findall(str(value))
    }


def test_every_value_is_still_in_the_defaults_and_in_the_schema(release):
    old, new = (yaml.safe_load((chart(each) / "values.yaml").read_text()) for each in (release, NEW))
    assert gone(fields(old), fields(new)) == []
    assert gone(schema_paths(release), schema_paths(NEW)) == []


def test_every_value_still_reaches_the_same_place(release):
    tried = {path.replace(".set-own", ".*") for each in VALUES for path, _ in nodes(each)}
    assert gone((path for path in schema_paths(release) if " = " not in path), tried) == []
    for values in VALUES:
        old, new = (rendered(chart(each), values) for each in (release, NEW))
        assert gone(marks(old), marks(new)) == []
        assert ("PodDisruptionBudget" in str(list(new))) == values["podDisruptionBudget"]


def test_an_upgrade_that_reuses_the_released_values_renders_and_keeps_the_selector(release, tmp_path):
    """With --reuse-values, Helm takes the old chart's defaults in place of the new one's."""
    reused = shutil.copytree(chart(NEW), tmp_path / "chart")
    shutil.copy(chart(release) / "values.yaml", reused)

    old, new = rendered(chart(release), LEAST), rendered(reused, LEAST)

    assert gone(old, new) == []
    assert new["Deployment/headroom"]["spec"]["selector"] == old["Deployment/headroom"]["spec"]["selector"]
