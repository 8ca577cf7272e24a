"""The containers and the volume that are added to a pod."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from headroom.inject.settings import InjectSettings
from heartbeat.settings import ENV_PREFIX
from sidecar.run_dir import DEFAULT_PORT

NAME = "headroom"
PREPARE = "headroom-prepare"
RUN_DIR = "/run/headroom"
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
) -> dict[str, Any]:
    """The sidecar's container."""
    container = _container(NAME, ["sidecar"], settings, user, resources)
    container["volumeMounts"] += mounts
    return {
        **container,
        **({"restartPolicy": "Always"} if settings.native else {}),
        "env": _variables(settings, pool, grace_seconds),
        # No liveness probe: the kubelet would end the sidecar with SIGTERM, which starts a drain.
        "startupProbe": {
            "httpGet": {"path": "/healthz", "port": settings.port},
            "periodSeconds": 1,
            "failureThreshold": _START_SECONDS,
        },
        **({"lifecycle": {"preStop": {"exec": {"command": ["headroom", "drain"]}}}} if drains_itself else {}),
    }


def preparer(
    settings: InjectSettings, *, user: Mapping[str, Any], resources: Mapping[str, Any]
) -> dict[str, Any]:
    """The init container that puts the tap in place, beside a sidecar that is not a native one."""
    arguments = ["prepare", f"--run-dir={RUN_DIR}", *["--prefetch=fit"] * settings.fits]
    return _container(PREPARE, arguments, settings, user, resources)


def volume(settings: InjectSettings) -> dict[str, Any]:
    """The shared volume.

    It is in memory, since the cluster autoscaler leaves a node with one on disk alone.
    """
    return {"name": NAME, "emptyDir": {"medium": "Memory", "sizeLimit": "64Mi" if settings.tap else "16Mi"}}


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
        "volumeMounts": [{"name": NAME, "mountPath": RUN_DIR}],
        "securityContext": {
            **user,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


def _variables(settings: InjectSettings, pool: str, grace_seconds: int) -> list[dict[str, Any]]:
    plain = {
        "KIND": settings.kind != "celery" and settings.kind,
        "SIDEKIQ_TIMEOUT": settings.sidekiq_timeout is not None and str(settings.sidekiq_timeout),
        "REDIS_URL": settings.plain_url,
        "TRANSPORT_OPTIONS": settings.transport_options and json.dumps(settings.transport_options),
        "KEY_PREFIX": settings.key_prefix,
        "RUN_DIR": RUN_DIR,
        "PORT": settings.port != DEFAULT_PORT and str(settings.port),
        "POOL": pool,
        "QUEUES": ",".join(settings.queues),
        "GRACE_SECONDS": str(grace_seconds),
        "PREFETCH": settings.fits and "fit",
        "KEEP_MESSAGES": not settings.keep_messages and "false",
    }
    secrets = {"REDIS_URL": settings.redis_url_secret, "REDIS_PASSWORD": settings.redis_password_secret}
    sources = {name: {"secretKeyRef": secret._asdict()} for name, secret in secrets.items() if secret} | {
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
