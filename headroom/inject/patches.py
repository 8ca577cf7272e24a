"""The difference between two versions of a workload, as a strategic merge patch."""

from collections.abc import Callable
from typing import Any

from headroom.inject.changes import NAMED_LISTS
from headroom.inject.documents import Manifest
from headroom.inject.workloads import Workload
from heartbeat.errors import UsageError

_WHOLE = ("startupProbe", "readinessProbe", "livenessProbe", "preStop")
"""Keys that are replaced whole, since a merge would give them two handlers."""


def check_patchable(old: Workload, new: Workload, warn: Callable[[str], None]) -> None:
    """Warn of what a patch would hold a copy of. Raises UsageError if Kustomize could not merge it at all."""
    if old.kind == "Rollout":
        raise UsageError(f"{old}: a patch would replace its containers: use --transformer")
    for before, after in zip(old.pod.containers, new.pod.containers, strict=False):
        path = before.variable("PYTHONPATH")
        copies = ["preStop hook"] * ("--after" in str(after.lifecycle))
        copies += ["PYTHONPATH"] * bool(path and path != after.variable("PYTHONPATH"))
        for copy in copies:
            warn(
                f"the patch repeats the {copy} of {before.name}, and once stale would undo edits to it: "
                "use --transformer, which fails instead"
            )


def patch_between(old: Manifest, new: Manifest) -> Manifest:
    """The patch that turns the old manifest into the new."""
    metadata = {key: old["metadata"][key] for key in ("name", "namespace") if old["metadata"].get(key)}
    return {
        "apiVersion": old["apiVersion"],
        "kind": old["kind"],
        "metadata": metadata,
        **_difference(old, new),
    }


def _difference(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    patch: dict[str, Any] = {key: None for key in old if key not in new}
    for key, value in new.items():
        if (before := old.get(key)) == value:
            continue
        if before and key in _WHOLE:
            patch[key] = {"$patch": "replace", **value}
        elif before and key in NAMED_LISTS:
            patch[key] = _items(key, before, value)
        else:
            patch[key] = _difference(before, value) if before and isinstance(value, dict) else value
    return patch


def _items(key: str, old: list[Any], new: list[Any]) -> list[Any]:
    """The patch for a list that merges by name: its changed items.

    Kustomize moves a patch's items to the front. Where order matters, those before them are named too.
    """
    before = {each["name"]: each for each in old}
    changed = [each for each in new if each not in old]
    has_order = key in ("initContainers", "containers") or (key == "env" and "$(" in str(changed))
    return [
        {"name": item["name"], **_difference(before.get(item["name"], {}), item)}
        for item in (new[: new.index(changed[-1]) + 1] if has_order else changed)
    ]
