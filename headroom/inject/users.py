"""Whom the sidecar runs as. It can see into, and signal, only processes of its own user and group."""

from collections.abc import Callable, Sequence
from typing import Any

from headroom.inject.settings import ASSIGNED, InjectSettings
from headroom.inject.workloads import Container, Security, Workload
from heartbeat.errors import UsageError

_ADVICE = "give what `id` shows in that container as --user UID:GID"


def sidecar_user(
    workload: Workload, workers: Sequence[Container], settings: InjectSettings, warn: Callable[[str], None]
) -> dict[str, Any]:
    """The part of the sidecar's securityContext that gives it the workers' user and group."""
    if settings.user == ASSIGNED:
        return {}
    pod = workload.pod.security_context.model_dump(exclude_none=True)
    first, *others = (pod | each.security_context.model_dump(exclude_none=True) for each in workers)
    if any(each.get(key) != first.get(key) for each in others for key in ("run_as_user", "run_as_group")):
        raise UsageError(f"{workload}: its workers run as different users: give them one runAsUser and group")
    worker = Security.model_construct(**first)
    told_user, _, told_group = settings.user.partition(":")
    user = _either(worker.run_as_user, told_user)
    group = _either(worker.run_as_group, told_group)
    if user is None and worker.run_as_non_root and settings.tap:
        return {"runAsNonRoot": True}  # The tap works across users, so the sidecar keeps its image's.
    if user is None and worker.run_as_non_root:
        raise UsageError(f"{workload}: only the image says whom its worker runs as: {_ADVICE}")
    if user is None:
        warn(f"it sets no runAsUser, so the sidecar runs as root. If the image has another user, {_ADVICE}")
    elif user and group is None:
        warn(f"it sets no runAsGroup, so the sidecar gets group 0. If the image has another, {_ADVICE}")
    return {"runAsUser": user or 0, "runAsGroup": group or 0, "runAsNonRoot": bool(user)}


def _either(in_manifest: int | None, told: str) -> int | None:
    """A user or group id: the manifest's if it has one, which overrides the image's, or else --user's."""
    return int(told) if in_manifest is None and told else in_manifest
