"""The containers and the volumes that are added to a pod."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from headroom.inject.settings import InjectSettings
from headroom.inject.workloads import Container
from heartbeat.settings import ENV_PREFIX
from sidecar.run_dir import DEFAULT_PORT, LAID_OUT, TAP
from sidecar.tap.headroom_tap import POD_RUN_DIR

NAME = "headroom"
PREPARE = "headroom-prepare"
TAP_VOLUME = "headroom-tap"
_PASSWORD_VOLUME = "headroom-redis"
NAMES = frozenset({NAME, PREPARE, TAP_VOLUME, _PASSWORD_VOLUME})
RUN_DIR = POD_RUN_DIR
_PASSWORD_FOLDER = "/etc/headroom/redis"
_START_SECONDS = 120
"""The time that the sidecar has to start, which covers the least CPU limit on a busy node."""


def sidecar(
    settings: InjectSettings,
    *,
    pool: str,
    user: Mapping[str, Any],
    resources: Mapping[str, Any],
    grace_seconds: int,
    mounts: Sequence[dict[str, Any]],
    drains_itself: bool,
    runs_beat: bool,
    workers: Sequence[Container],
) -> dict[str, Any]:
    """The sidecar's container."""
    container = _container(NAME, ["sidecar"], settings, user, resources)
    container["volumeMounts"] += mounts
    if settings.redis_password_secret:
        container["volumeMounts"] += [
            {"name": _PASSWORD_VOLUME, "mountPath": _PASSWORD_FOLDER, "readOnly": True}
        ]
    return {
        **container,
        **({"restartPolicy": "Always"} if settings.native else {}),
        "env": _variables(settings, pool, grace_seconds, runs_beat=runs_beat) + _resources_of(workers),
        # No liveness probe: the kubelet would end the sidecar with SIGTERM, which starts a drain.
        "startupProbe": {
            # Not by HTTP, which Istio sends through a proxy that may start later.
            "exec": {"command": ["sh", "-c", f"test -e {RUN_DIR}/{LAID_OUT}"]},
            "periodSeconds": 1,
            "failureThreshold": _START_SECONDS,
        },
        **({"lifecycle": {"preStop": {"exec": {"command": ["headroom", "drain"]}}}} if drains_itself else {}),
    }


def preparer(
    settings: InjectSettings, *, user: Mapping[str, Any], resources: Mapping[str, Any]
) -> dict[str, Any]:
    """The init container that puts the hook and the tap in place, beside an ordinary sidecar."""
    arguments = ["prepare", f"--run-dir={RUN_DIR}", *["--prefetch=fit"] * settings.fits]
    return _container(PREPARE, arguments, settings, user, resources)


def volumes(settings: InjectSettings) -> list[dict[str, Any]]:
    """The pod's new volumes. None is on disk, since the cluster autoscaler would leave such a node alone."""
    sizes = {NAME: "64Mi", TAP_VOLUME: "4Mi"} if settings.tap else {NAME: "16Mi"}
    found: list[dict[str, Any]] = [
        {"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": size}} for name, size in sizes.items()
    ]
    if secret := settings.redis_password_secret:  # As a file, which the kubelet updates when it is rotated.
        source = {"secretName": secret.name, "items": [{"key": secret.key, "path": "password"}]}
        found.append({"name": _PASSWORD_VOLUME, "secret": source})
    return found


def make_secrets_optional(pod: dict[str, Any], settings: InjectSettings) -> None:
    """Keep a Secret that has not reached a wired pod's namespace from holding up its worker."""
    variables = pod["initContainers" if settings.native else "containers"][-1]["env"]
    sources = [each.get("valueFrom", {}).get("secretKeyRef") for each in variables]
    sources += [each["secret"] for each in pod["volumes"] if each["name"] == _PASSWORD_VOLUME]
    for source in filter(None, sources):
        source["optional"] = True
    for name, secret in {
        "URL": settings.redis_url_secret,
        "PASSWORD": settings.redis_password_secret,
    }.items():
        if secret:
            variables.append({"name": f"{ENV_PREFIX}REDIS_{name}_SECRET", "value": ":".join(secret)})


def secrets_of(wired: Mapping[str, Any], before: Mapping[str, Any]) -> list[str]:
    """The Secrets that the webhook has made a pod refer to."""
    [added] = (
        each for each in (*wired.get("initContainers", ()), *wired["containers"]) if each["name"] == NAME
    )
    names = [each["value"].partition(":")[0] for each in added["env"] if each["name"].endswith("_SECRET")]
    pulls = (
        each
        for each in wired.get("imagePullSecrets") or ()
        if each not in (before.get("imagePullSecrets") or ())
    )
    return list(dict.fromkeys([*names, *(each["name"] for each in pulls)]))


def _container(
    name: str,
    arguments: list[str],
    settings: InjectSettings,
    user: Mapping[str, Any],
    resources: Mapping[str, Any],
) -> dict[str, Any]:
    return {
        "name": name,
        "image": settings.image,
        "args": arguments,
        "resources": dict(resources),
        "volumeMounts": [
            {"name": NAME, "mountPath": RUN_DIR},
            *[{"name": TAP_VOLUME, "mountPath": f"{RUN_DIR}/{TAP}"}] * settings.tap,
        ],
        "securityContext": {
            **user,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


def _variables(
    settings: InjectSettings, pool: str, grace_seconds: int, *, runs_beat: bool
) -> list[dict[str, Any]]:
    plain = {
        "KIND": settings.kind != "celery" and settings.kind,
        "SIDEKIQ_TIMEOUT": settings.sidekiq_timeout is not None and str(settings.sidekiq_timeout),
        "REDIS_URL": settings.plain_url,
        "REDIS_PASSWORD_FILE": settings.redis_password_secret and f"{_PASSWORD_FOLDER}/password",
        "TRANSPORT_OPTIONS": settings.transport_options and json.dumps(settings.transport_options),
        "KEY_PREFIX": settings.key_prefix,
        "RUN_DIR": RUN_DIR,
        "PORT": settings.port != DEFAULT_PORT and str(settings.port),
        "POOL": pool,
        "QUEUES": ",".join(settings.queues),
        "GRACE_SECONDS": str(grace_seconds),
        "PREFETCH": settings.fits and "fit",
        "KEEP_MESSAGES": not settings.keep_messages and "false",
        "RUNS_BEAT": runs_beat and "true",
    }
    secret = settings.redis_url_secret
    sources = ({"REDIS_URL": {"secretKeyRef": secret._asdict()}} if secret else {}) | {
        f"POD_{field.upper()}": {"fieldRef": {"fieldPath": f"metadata.{field}"}}
        for field in ("name", "namespace", "uid")
    }
    return [
        # Kubernetes would expand $(NAME), and make one $ of two.
        *(
            {"name": ENV_PREFIX + name, "value": text.replace("$", "$$")}
            for name, text in plain.items()
            if text
        ),
        *({"name": ENV_PREFIX + name, "valueFrom": source} for name, source in sources.items()),
    ]


def _resources_of(workers: Sequence[Container]) -> list[dict[str, Any]]:
    """Variables with the requests and limits that a lone worker's container has, as the pod is really made.

    For a limit that is not set, Kubernetes would give the node's size.
    """
    return [
        {
            "name": f"{ENV_PREFIX}WORKER_{name}_{bound}".upper(),
            "valueFrom": {
                "resourceFieldRef": {
                    "containerName": each.name,
                    "resource": f"{bound}s.{name}",
                    "divisor": unit,
                }
            },
        }
        for each in workers
        for name, unit in (("memory", "1"), ("cpu", "1m"))
        for bound, given in (
            ("request", each.resources.requests | each.resources.limits),
            ("limit", each.resources.limits),
        )
        if name in given and len(workers) == 1
    ]
