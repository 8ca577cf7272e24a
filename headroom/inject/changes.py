"""Edits to a manifest that are noted in it, so that they can be undone."""

import json
from copy import deepcopy
from typing import Any

from headroom.inject.documents import Manifest
from heartbeat.errors import UsageError

RECORD = "celery-headroom/injected"
"""Stored data: a list of changes in the order made. Each has a path `at`, and what it `was`, if anything."""

Path = tuple[str, ...]
"""The steps to a value in a manifest. Within a list, a step is an item's name."""

_ABSENT: Any = object()
NAMED_LISTS = ("initContainers", "containers", "env", "volumes", "volumeMounts", "imagePullSecrets")


class Changes:
    """Edits one manifest, and notes each edit."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._made: list[dict[str, Any]] = []

    def put(self, path: Path, value: Any, *, before: str | None = None) -> None:
        """Set a value, making any parent that is missing."""
        if (parent := _find(self._manifest, path[:-1])) in (_ABSENT, None):
            parent = [] if path[-2] in NAMED_LISTS else {}
            self.put(path[:-1], parent, before="containers" if path[-2] == "initContainers" else None)
        if (old := _child(parent, path[-1])) != value:
            # A plain value that has been edited since is the user's, and so is a parent that has been filled.
            is_plain = not (value and isinstance(value, dict | list))
            self._note(path, old, {"set": deepcopy(value)} if is_plain else {})
            _set(parent, path[-1], value, _steps(parent).index(before) if before else len(parent))

    def add_all(self, path: Path, items: list[dict[str, Any]]) -> None:
        """Add to a list several items that share a new name."""
        if items:
            self.put(path, items[0])
            _find(self._manifest, path[:-1]).extend(items[1:])

    def drop(self, path: Path) -> None:
        """Remove a value, if it is there."""
        parent = _find(self._manifest, path[:-1])
        if (old := _child(parent, path[-1])) is not _ABSENT:
            self._note(path, old, {"position": _steps(parent).index(path[-1])})
            _delete(parent, path[-1])

    def leave_record(self) -> None:
        """Write the notes into the manifest's annotation."""
        if self._manifest["metadata"].get("annotations") is None:
            self.put(("metadata", "annotations"), {})
        self._manifest["metadata"]["annotations"][RECORD] = json.dumps(
            self._made, separators=(",", ":"), default=str
        )

    def _note(self, path: Path, old: Any, more: dict[str, Any]) -> None:
        self._made.append({"at": "/".join(path)} | ({} if old is _ABSENT else {"was": old}) | more)


def is_injected(manifest: Manifest) -> bool:
    """Whether a manifest has the annotation in which `inject` records its edits."""
    return _find(manifest, ("metadata", "annotations", RECORD)) is not _ABSENT


def undo(manifest: Manifest, *, name: str) -> list[Path]:
    """Undo the edits that a manifest's annotation notes. Returns the paths that had been changed."""
    paths = []
    try:
        for change in reversed(json.loads(manifest["metadata"]["annotations"].pop(RECORD))):
            paths.append(path := tuple(change["at"].split("/")))
            parent = _find(manifest, path[:-1])
            current = _child(parent, path[-1])
            if not isinstance(parent, dict | list) or change.get("set", current) != current:
                continue
            if prefix := change.get("prefix"):  # Words that were put in front of a command.
                if current is not _ABSENT and current[: len(prefix)] == prefix:
                    del current[: len(prefix)]
            elif "was" in change:
                _set(parent, path[-1], change["was"], change.get("position", len(parent)))
            elif current is not _ABSENT:
                _delete(parent, path[-1])
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise UsageError(f"{name} has a damaged {RECORD} annotation: start from the original") from None
    return paths


def _steps(parent: Any) -> list[Any]:
    return list(parent) if isinstance(parent, dict) else [each.get("name") for each in parent]


def _child(parent: Any, step: str) -> Any:
    if isinstance(parent, list):
        return next((each for each in reversed(parent) if each.get("name") == step), _ABSENT)
    return parent.get(step, _ABSENT) if isinstance(parent, dict) else _ABSENT


def _find(value: Any, path: Path) -> Any:
    return _find(_child(value, path[0]), path[1:]) if path else value


def _set(parent: Any, step: str, value: Any, position: int) -> None:
    if isinstance(parent, list):
        if (old := _child(parent, step)) is _ABSENT:
            parent.insert(position, value)
        else:
            parent[parent.index(old)] = value
    elif step in parent:
        parent[step] = value
    else:
        later = {key: parent.pop(key) for key in list(parent)[position:]}
        parent.update({step: value} | later)


def _delete(parent: Any, step: str) -> None:
    if isinstance(parent, list):
        parent[:] = [each for each in parent if each.get("name") != step]
    else:
        del parent[step]
