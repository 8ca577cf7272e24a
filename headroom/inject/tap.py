"""How a worker loads the tap, with no change to its command or its variables.

Python always has PREFIX/lib/pythonXY.zip on its module path, though hardly any installation has that file.
A folder that is mounted there is searched for `sitecustomize` like any other.
"""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from headroom.inject.changes import Changes, Path
from headroom.inject.sidecar import RUN_DIR, TAP_VOLUME
from headroom.inject.workloads import Container
from sidecar.run_dir import TAP

_LIBRARIES = ("/usr/local/lib", "/usr/lib", "/usr/lib64", "/usr/python/lib")
"""Where Python is in Docker's images, in Debian and Alpine, in Red Hat, and in Airflow's."""
_ARCHIVES = [f"{folder}/python3{minor}.zip" for folder in _LIBRARIES for minor in range(8, 16)]
_TAP = f"{RUN_DIR}/{TAP}"
_OWN_PATH = "PYTHONPATH_BEFORE_HEADROOM"
_SETS_PATH = re.compile(r"\bPYTHONPATH=(?!\S*\$[({]?PYTHONPATH)")


def load_tap(worker: Container, at: Path, changes: Changes, image_pythonpath: str | None) -> None:
    """Mount the tap where Python looks by itself or, given the image's PYTHONPATH, put it on that."""
    if image_pythonpath is None:
        paths = [each for each in _ARCHIVES if not _is_in_a_volume(each, worker)]
    else:
        paths = [_TAP]
    changes.add_all(
        (*at, "volumeMounts", TAP_VOLUME), [{"name": TAP_VOLUME, "mountPath": each} for each in paths]
    )
    if image_pythonpath is not None:
        _extend_path(worker, at, changes, "" if image_pythonpath.lower() == "none" else image_pythonpath)


def tap_problems(worker: Container, image_pythonpath: str | None) -> Iterator[str]:
    """Why the tap would not load, where the manifest shows that."""
    if image_pythonpath is not None:
        if _SETS_PATH.search(" ".join((*worker.command, *worker.args))):
            yield f"the command of {worker.name} sets PYTHONPATH, which hides the tap: move that to its env"
    elif _is_in_a_volume(_ARCHIVES[0], worker):
        yield f"{worker.name} has a volume over {_LIBRARIES[0]}, which hides the tap: set --image-pythonpath"


def _is_in_a_volume(path: str, worker: Container) -> bool:
    """Whether a mount there would make a folder in a volume of the worker's, which may be read-only."""
    return any(PurePosixPath(path).is_relative_to(each.mount_path or "-") for each in worker.volume_mounts)


def _extend_path(worker: Container, at: Path, changes: Changes, in_image: str) -> None:
    own, variable = worker.variable("PYTHONPATH"), (*at, "env", "PYTHONPATH")
    if own and own.value_from:
        changes.put(
            (*at, "env", _OWN_PATH), {"name": _OWN_PATH, "valueFrom": own.value_from}, before="PYTHONPATH"
        )
        changes.put(variable, {"name": "PYTHONPATH", "value": _after_tap(f"$({_OWN_PATH})")})
    elif own:
        changes.put((*variable, "value"), _after_tap(own.value or ""))
    else:
        changes.put(variable, {"name": "PYTHONPATH", "value": _after_tap(in_image)})


def _after_tap(path: str) -> str:
    others = [each for each in path.split(":") if each != _TAP] if path else []
    return ":".join([_TAP, *others])
