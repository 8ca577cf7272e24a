"""The ScaledObject and the PodDisruptionBudget for a workload."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any

from aggregator.model.trigger import is_among
from aggregator.simulation.autoscaler import SCALE_DOWN_SECONDS
from headroom.inject.changes import RECORD
from headroom.inject.documents import Manifest
from headroom.inject.guards import scheduler_problem
from headroom.inject.settings import InjectSettings
from headroom.inject.workloads import Container, Workload, value_at, workload_ref
from heartbeat.errors import UsageError
from heartbeat.pod_metadata import PREFIX
from sidecar.celery.command_line import reading_of

_MAX_NAME = 54
"""The longest name of a ScaledObject. KEDA puts keda-hpa- before it, and that must fit in a label."""
_DECLARED = f"{PREFIX}triggers"
"""On a ScaledObject: its triggers that came from the settings, and so are not kept on the next run."""
FIRST_COOLDOWN_SECONDS = 300
"""KEDA would otherwise take a new, idle workload to zero at once."""
_FAILURES_BORNE = 6
"""Failed calls before KEDA falls back, which outlasts a failover of Redis or a restart of the aggregator."""
_FALLBACK_PODS = 1
"""The fewest pods while the aggregator gives no answers. A second could be a second beat."""
_AUTOSCALERS = ("ScaledObject", "HorizontalPodAutoscaler")


def scaled_object(
    workload: Workload,
    workers: Sequence[Container],
    settings: InjectSettings,
    warn: Callable[[str], None],
    *,
    pool: str,
    target: Manifest,
    kept: Sequence[Any],
) -> Manifest:
    """A ScaledObject for a workload's `target`, in the mode TargetWait and with the `kept` triggers too."""
    if problem := scheduler_problem(workload.pod):
        raise UsageError(f"{workload} cannot be scaled: {problem}")
    if workload.kind == "Pod":
        raise UsageError(f"{workload} cannot be scaled: make it a Deployment, or leave out --scaled-object")
    if not (queues := settings.queues or _named_queues(workers)):
        warn("its command names no queue, and nor does --queues: the trigger will learn them from its pods")
    for spaced in (each for each in queues if each != each.strip()):
        warn(
            f"its worker consumes {spaced!r}, and not {spaced.strip()!r}: take that space out of its command"
        )
    queues = tuple(each.strip() for each in queues)  # As the aggregator will read them.
    if workload.kind == "StatefulSet":
        warn("a StatefulSet always scales in from its last pod, busy or not. That pod is still drained")
    # One run may be for several workloads, each of which has only some of the queues.
    own = [each for each in settings.queue_targets if not queues or is_among(each[0], queues)]
    if unused := [name for name, seconds in settings.queue_targets if (name, seconds) not in own]:
        warn(f"--queue-targets names {', '.join(unused)}, but its queues are {', '.join(queues)}")
    targets = ",".join(f"{name}={seconds:.10g}" for name, seconds in own)
    authentication = settings.scaler_authentication
    trigger = {
        "type": "external-push",
        "metricType": "AverageValue",
        "metadata": {
            "scalerAddress": settings.scaled_object,
            "mode": "TargetWait",
            **({"queue": ",".join(queues)} if queues else {}),
            **({"app": settings.app} if settings.app else {}),
            "pool": pool,
            "targetWaitSeconds": f"{settings.target_wait:g}",
            **({"queueTargets": targets} if targets else {}),
        },
        **({"authenticationRef": {"name": authentication}} if authentication else {}),
    }
    return {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "metadata": _metadata(
            workload, {_DECLARED: json.dumps(settings.triggers)} if settings.triggers else {}
        ),
        "spec": {
            "scaleTargetRef": {
                "apiVersion": target["apiVersion"],
                "kind": target["kind"],
                "name": str(target["metadata"]["name"]),
            },
            "minReplicaCount": settings.min_replicas,
            "maxReplicaCount": settings.max_replicas,
            "initialCooldownPeriod": FIRST_COOLDOWN_SECONDS,
            "fallback": fallback(settings.min_replicas, settings.max_replicas),
            "advanced": {
                # Deleting it leaves the pods that there are, whatever there were when it was made.
                "restoreToOriginalReplicaCount": False,
                "horizontalPodAutoscalerConfig": {"behavior": behaviour(settings.max_replicas)},
            },
            "triggers": [
                trigger,
                *settings.triggers,
                *(each for each in kept if each not in settings.triggers),
            ],
        },
    }


def fallback(least: int, most: int) -> dict[str, Any]:
    """The fallback for a pool of this size: while the aggregator gives no answers, it keeps its pods."""
    replicas = min(max(_FALLBACK_PODS, least), most)
    return {"failureThreshold": _FAILURES_BORNE, "replicas": replicas, "behavior": "currentReplicasIfHigher"}


def behaviour(most: int) -> dict[str, Any]:
    """The HPA's behaviour for TargetWait, which does its own holding, and needs all its pods at once."""
    at_once = {"type": "Pods", "value": most, "periodSeconds": 15}
    return {
        "scaleUp": {"stabilizationWindowSeconds": 0, "policies": [at_once]},
        "scaleDown": {"stabilizationWindowSeconds": SCALE_DOWN_SECONDS},
    }


def scales(manifest: Manifest, target: Manifest) -> bool:
    """Whether a manifest is a ScaledObject or an HPA for this target."""
    ref = value_at(manifest, ("spec", "scaleTargetRef"))
    return manifest.get("kind") in _AUTOSCALERS and isinstance(ref, dict) and _refers(manifest, ref, target)


def scale_target(workload: Workload, manifests: Sequence[Manifest]) -> Manifest:
    """What sets the number of a workload's pods: itself, or the Rollout that uses its template."""
    rollouts = (each for each in manifests if _refers(each, workload_ref(each), workload.manifest))
    return next(rollouts, workload.manifest)


def users_triggers(scaler: Manifest) -> list[Any]:
    """The triggers that have been added to a ScaledObject since `inject` wrote it."""
    triggers, declared = list(scaler["spec"].get("triggers") or ()), []
    with suppress(KeyError, TypeError, ValueError):
        declared = list(json.loads(scaler["metadata"]["annotations"][_DECLARED]))
    if ours := next(filter(_is_headrooms, triggers), None):
        triggers.remove(ours)
    return [each for each in triggers if each not in declared]


def disruption_budget(workload: Workload, target: Manifest, pods: str) -> Manifest:
    """A PodDisruptionBudget that lets this many of a workload's pods be evicted at once."""
    if not (selector := target["spec"].get("selector") or workload.manifest["spec"].get("selector")):
        raise UsageError(
            f"{workload} has no selector, and so can have no budget: leave out --max-unavailable"
        )
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": _metadata(workload, {}),
        "spec": {
            "maxUnavailable": int(pods) if pods.isdigit() else pods,
            # While the broker is away no worker is ready, and that must not hold up a node's drain.
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
            "selector": selector,
        },
    }


def is_budget_of(manifest: Manifest, workload: Workload) -> bool:
    """Whether a manifest has the kind and name of the budget that `inject` writes for a workload."""
    ref = {"kind": "PodDisruptionBudget", "name": _short(workload.name)}
    return _refers(workload.manifest, ref, manifest)


def _refers(source: Manifest, ref: dict[str, Any], target: Manifest) -> bool:
    namespaces = {each["metadata"].get("namespace") or None for each in (source, target)} - {None}
    named = ref.get("kind") or "Deployment", str(ref.get("name"))
    return named == (target.get("kind"), str(target["metadata"]["name"])) and len(namespaces) < 2


def _is_headrooms(trigger: Any) -> bool:
    metadata = trigger.get("metadata") if isinstance(trigger, dict) else None
    return isinstance(metadata, dict) and {"scalerAddress", "pool"} <= metadata.keys()


def _metadata(workload: Workload, annotations: dict[str, str]) -> dict[str, Any]:
    return {
        "name": _short(workload.name),
        **({"namespace": workload.namespace} if workload.namespace else {}),
        "annotations": {RECORD: "[]", **annotations},
    }


def _named_queues(workers: Sequence[Container]) -> tuple[str, ...]:
    """The workers' queues, if every command spells them out. Otherwise a variable or a file has them."""
    facts = [reading_of(each, hostname="").queues for worker in workers for each in worker.launches]
    lists = [each.value if each.observed else None for each in facts]
    lists += [each.queues for worker in workers for each in worker.sidekiqs]
    queues = tuple(dict.fromkeys(queue for each in lists for queue in each or ()))
    is_plain = all(lists) and set("$`{").isdisjoint("".join(queues))
    return queues if is_plain and all(worker.kinds for worker in workers) else ()


def _short(name: str) -> str:
    return (
        name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 8]}{sha256(name.encode()).hexdigest()[:8]}"
    )
