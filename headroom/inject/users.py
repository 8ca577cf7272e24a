"""Whom the sidecar runs as."""

from collections.abc import Callable, Sequence
from typing import Any

from headroom.inject.settings import ASSIGNED, InjectSettings
from headroom.inject.workloads import Container, PodSpec, Security

_IMAGES_USER = 65532
_ADVICE = "give what `id` shows in that container as --user UID:GID"


def own_user(pod: PodSpec, workers: Sequence[Container], settings: InjectSettings) -> dict[str, Any]:
    """The sidecar's user where PIDs are separate: the worker's if that is known, but never root."""
    if settings.user == ASSIGNED:
        return {}
    user, group = _ids(_security(pod, workers[0]), settings)
    if user:
        return {"runAsUser": user, **({} if group is None else {"runAsGroup": group}), "runAsNonRoot": True}
    return {
        **({"runAsUser": _IMAGES_USER} if pod.security_context.run_as_user == 0 else {}),
        "runAsNonRoot": True,
    }


def workers_user(
    pod: PodSpec, workers: Sequence[Container], settings: InjectSettings, warn: Callable[[str], None]
) -> dict[str, Any]:
    """The sidecar's user where PIDs are shared: the worker's, since it can look inside no other's."""
    worker = _security(pod, workers[0])
    user, group = _ids(worker, settings)
    if settings.user == ASSIGNED or (user is None and worker.run_as_non_root):
        if not (settings.user or settings.tap):
            warn(f"only its image names the worker's user, so the sidecar cannot look inside: {_ADVICE}")
        return own_user(pod, workers, settings)
    if any(_ids(_security(pod, each), settings) != (user, group) for each in workers):
        warn("its workers run as different users, so the sidecar can look inside only the first")
    if user is None:
        warn(f"it sets no runAsUser, so the sidecar runs as root. If the image has another user, {_ADVICE}")
    elif user and group is None:
        warn(f"it sets no runAsGroup, so the sidecar gets group 0. If the image has another, {_ADVICE}")
    return {"runAsUser": user or 0, "runAsGroup": group or 0, "runAsNonRoot": bool(user)}


def _security(pod: PodSpec, worker: Container) -> Security:
    given = (each.security_context.model_dump(exclude_none=True) for each in (pod, worker))
    return Security.model_construct(**next(given) | next(given))


def _ids(worker: Security, settings: InjectSettings) -> tuple[int | None, int | None]:
    """Its user and group: the manifest's, which override the image's, or else those of --user."""
    user, _, group = settings.user.removeprefix(ASSIGNED).partition(":")
    return (
        int(user) if worker.run_as_user is None and user else worker.run_as_user,
        int(group) if worker.run_as_group is None and group else worker.run_as_group,
    )
