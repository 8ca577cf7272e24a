"""The ScaledObject for a workload."""

from collections.abc import Callable, Sequence
from hashlib import sha256

from headroom.autoscaler import SCALE_DOWN_SECONDS
from headroom.inject.changes import RECORD
from headroom.inject.documents import Manifest
from headroom.inject.settings import InjectSettings
from headroom.inject.workloads import Container, Workload
from heartbeat.errors import UsageError
from sidecar.celery.command_line import reading_of

_MAX_NAME = 54
"""KEDA puts keda-hpa- before it, and that must fit in a label."""
_AUTOSCALERS = ("ScaledObject", "HorizontalPodAutoscaler")


def scaled_object(
    workload: Workload,
    workers: Sequence[Container],
    settings: InjectSettings,
    warn: Callable[[str], None],
    *,
    pool: str,
) -> Manifest:
    """A ScaledObject that scales a workload in the mode TargetWait."""
    if workload.kind == "Pod":
        raise UsageError(f"{workload} cannot be scaled: make it a Deployment, or leave out --scaled-object")
    if not (queues := settings.queues or _named_queues(workers)):
        warn("its command names no queue, and nor does --queues: the trigger will learn them from its pods")
    if workload.kind == "StatefulSet":
        warn("a StatefulSet always scales in from its last pod, busy or not. That pod is still drained")
    authentication = settings.scaler_authentication
    trigger = {
        "type": "external-push",
        "metricType": "AverageValue",
        "metadata": {
            "scalerAddress": settings.scaled_object,
            "mode": "TargetWait",
            **({"queue": ",".join(queues)} if queues else {}),
            "pool": pool,
            "targetWaitSeconds": f"{settings.target_wait:g}",
        },
        **({"authenticationRef": {"name": authentication}} if authentication else {}),
    }
    # The planner does its own holding, and a forecast needs all of its pods at once.
    at_once = {"type": "Pods", "value": settings.max_replicas, "periodSeconds": 15}
    behaviour = {
        "scaleUp": {"stabilizationWindowSeconds": 0, "policies": [at_once]},
        "scaleDown": {"stabilizationWindowSeconds": SCALE_DOWN_SECONDS},
    }
    return {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "metadata": {
            "name": _short(workload.name),
            **({"namespace": workload.namespace} if workload.namespace else {}),
            "annotations": {RECORD: "[]"},
        },
        "spec": {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": workload.kind, "name": workload.name},
            "minReplicaCount": settings.min_replicas,
            "maxReplicaCount": settings.max_replicas,
            "initialCooldownPeriod": 300,  # Otherwise KEDA takes a new, idle workload to zero at once.
            "fallback": {
                "failureThreshold": 6,
                "replicas": min(max(2, settings.min_replicas), settings.max_replicas),
                "behavior": "currentReplicasIfHigher",
            },
            "advanced": {
                "restoreToOriginalReplicaCount": True,
                "horizontalPodAutoscalerConfig": {"behavior": behaviour},
            },
            "triggers": [trigger],
        },
    }


def scales(manifest: Manifest, workload: Workload) -> bool:
    """Whether a manifest is a ScaledObject or an HPA that targets this workload."""
    spec, namespace = manifest.get("spec"), manifest["metadata"].get("namespace")
    target = spec.get("scaleTargetRef") if isinstance(spec, dict) else None
    return (
        manifest.get("kind") in _AUTOSCALERS
        and isinstance(target, dict)
        and (target.get("kind") or "Deployment", str(target.get("name"))) == (workload.kind, workload.name)
        and (not (namespace and workload.namespace) or namespace == workload.namespace)
    )


def _named_queues(workers: Sequence[Container]) -> tuple[str, ...]:
    """The workers' queues, if every -Q spells them out. Otherwise they come from a variable or a file."""
    facts = [reading_of(each, hostname="").queues for worker in workers for each in worker.launches]
    queues = tuple(dict.fromkeys(queue for fact in facts for queue in fact.value or ()))
    is_plain = all(fact.observed for fact in facts) and set("$`{").isdisjoint("".join(queues))
    return queues if is_plain and all(worker.launches for worker in workers) else ()


def _short(name: str) -> str:
    return (
        name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 8]}{sha256(name.encode()).hexdigest()[:8]}"
    )
