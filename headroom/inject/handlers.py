"""The probes and the preStop hook of a worker's container. None needs anything of its image.

A container's **siblings** are the pod's other containers with workers. Its restart must leave them at work.
"""

from typing import Any

from headroom.inject.pids import exec_of
from headroom.inject.settings import InjectSettings
from headroom.inject.sidecar import RUN_DIR
from headroom.inject.workloads import Container
from sidecar.run_dir import HOOK, SHELL

_PROBE_SECONDS = 2
"""Between probes of the sidecar: one heartbeat."""
_EXEC_SECONDS = 30
"""The time that the liveness probe has. It is ample, since on a starved node a timeout would be a restart."""
_SHELL = f"{RUN_DIR}/{SHELL}"
_POD_IS_LIVE = f"test ! -e {RUN_DIR}/stuck"
_CONTAINER_IS_LIVE = f"{_POD_IS_LIVE} || {{ read -r id _ </proc/self/mountinfo; {_POD_IS_LIVE}-$id; }}"
"""Passes beside a stuck worker in another container. `headroom_tap/container.py` explains the id."""


def probes(settings: InjectSettings, *, has_siblings: bool) -> dict[str, dict[str, Any] | None]:
    """By its key, each probe or None. Only the sidecar's verdict restarts the worker, never its absence."""
    liveness = {
        "exec": {"command": [_SHELL, "-c", _CONTAINER_IS_LIVE if has_siblings else _POD_IS_LIVE]},
        "timeoutSeconds": _EXEC_SECONDS,
    }
    return {
        "startupProbe": None,
        "readinessProbe": {
            "httpGet": {"path": "/readyz", "port": settings.port},
            "periodSeconds": _PROBE_SECONDS,
            "timeoutSeconds": _PROBE_SECONDS,
        },
        "livenessProbe": liveness if settings.shell else None,
    }


def hook(
    worker: Container, settings: InjectSettings, *, is_seen: bool, has_siblings: bool, head_start: int
) -> dict[str, Any] | None:
    """The hook, which gives the worker's own a head start. None if that has to stay as it is."""
    own = worker.lifecycle.get("preStop") if settings.own_prestop == "keep" else None
    if not settings.shell:
        return None if own else {"httpGet": {"path": "/drained", "port": settings.port}}
    command = [_SHELL, f"{RUN_DIR}/{HOOK}", *["--own-container"] * has_siblings, *["--find"] * (not is_seen)]
    if not own:
        return {"exec": {"command": command}}
    first = _command_of(own) if isinstance(own, dict) else []
    return {"exec": {"command": [*command, "--after", str(head_start), *first]}} if first else None


def _command_of(own: dict[str, Any]) -> list[str]:
    if isinstance(sleep := own.get("sleep"), dict):
        return [f"{RUN_DIR}/bin/sleep", str(sleep.get("seconds", 0))]
    return exec_of(own)
