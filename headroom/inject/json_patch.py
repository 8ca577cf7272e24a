"""The difference between two versions of a workload, as a JSON patch."""

from collections.abc import Iterator, Sequence
from typing import Any

from ruamel.yaml.scalarstring import LiteralScalarString

from headroom.inject.documents import Manifest
from headroom.inject.rendering import block
from headroom.inject.workloads import Workload, value_at
from heartbeat.pod_metadata import PREFIX

Operation = dict[str, Any]

_READ_OF_POD = ("securityContext", "terminationGracePeriodSeconds", "resources")
_READ_OF_CONTAINER = ("name", "command", "args", "securityContext", "resources")
"""The keys of a container that the wiring depends on, and that a transformer tests even if unchanged."""


def edits(old: Manifest, new: Manifest) -> list[Operation]:
    """The operations that turn the old manifest into the new."""
    return [each for each in _operations(old, new, "") if each["op"] != "test"]


def transformer(old: Manifest, new: Manifest) -> Manifest:
    """A Kustomize transformer that makes those edits, and fails on a manifest that they no longer suit."""
    workload = Workload(old)
    pod = value_at(old, workload.pod_path)
    at = "/" + "/".join(workload.pod_path)
    tests = [_test(f"{at}/{key}", pod.get(key)) for key in _READ_OF_POD] + [
        _test(f"{at}/containers/{index}/{key}", container.get(key))
        for index, container in enumerate(pod["containers"])
        for key in _READ_OF_CONTAINER
    ]
    tests += [*_tests_of_settings(old, ""), *_tests_of_variables(pod, new, workload)]
    target = {"kind": workload.kind, "name": workload.name.replace(".", r"\.")}
    target |= {"namespace": workload.namespace} if workload.namespace else {}
    return {
        "apiVersion": "builtin",
        "kind": "PatchTransformer",
        "metadata": {
            "name": "-".join(["headroom", workload.kind.lower(), workload.namespace or "any", workload.name])
        },
        "target": target,
        "patch": LiteralScalarString(f"{block([*tests, *_operations(old, new, '')])}\n"),
    }


def _tests_of_settings(value: Any, path: str) -> Iterator[Operation]:
    """A test of each of Headroom's annotations and labels."""
    for key, each in value.items() if isinstance(value, dict) else ():
        at = f"{path}/{_escaped(key)}"
        yield from [_test(at, each)] if str(key).startswith(PREFIX) else _tests_of_settings(each, at)


def _tests_of_variables(pod: Manifest, new: Manifest, workload: Workload) -> Iterator[Operation]:
    """A test of each env that gains a PYTHONPATH. A patch cannot test a list for the lack of one item."""
    for index, (was, now) in enumerate(
        zip(workload.pod.containers, Workload(new).pod.containers, strict=False)
    ):
        if now.variable("PYTHONPATH") and not was.variable("PYTHONPATH"):
            at = "/".join(("", *workload.pod_path, "containers", str(index), "env"))
            yield _test(at, pod["containers"][index].get("env"))


def _escaped(key: object) -> str:
    return str(key).replace("~", "~0").replace("/", "~1")


def _test(path: str, value: Any) -> Operation:
    """A JSON patch test that a path has this value.

    To Kustomize, a test for null is one for a missing key.
    """
    return {"op": "test", "path": path, "value": value}


def _operations(old: Any, new: Any, path: str) -> Iterator[Operation]:
    """The edits, each after a test of what it changes."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            at = f"{path}/{_escaped(key)}"
            if key not in new:
                yield from (_test(at, old[key]), {"op": "remove", "path": at})
            elif key not in old:
                yield from (_test(at, None), {"op": "add", "path": at, "value": new[key]})
            else:
                yield from _operations(old[key], new[key], at)
    elif isinstance(old, list) and isinstance(new, list) and (places := _places(old, new)) is not None:
        kept = dict(zip(places, old, strict=True))
        for index, item in enumerate(new):
            if index not in kept:
                yield {
                    "op": "add",
                    "path": f"{path}/{index if index < max(kept, default=0) else '-'}",
                    "value": item,
                }
            elif item != kept[index]:
                yield _test(f"{path}/{index}/name", item["name"])
                yield from _operations(kept[index], item, f"{path}/{index}")
    else:
        yield from (_test(path, old), {"op": "replace", "path": path, "value": new})


def _places(old: Sequence[Any], new: Sequence[Any]) -> list[int] | None:
    """Where each old item is in the new list, if items have only been added and edited."""
    rest = iter(enumerate(map(_identity, new)))
    places = [next((index for index, each in rest if each == wanted), -1) for wanted in map(_identity, old)]
    return None if -1 in places else places


def _identity(item: Any) -> Any:
    return item.get("name", item) if isinstance(item, dict) else item
