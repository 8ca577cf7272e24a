"""A ScaledObject as Kubernetes has it, with the settings that KEDA does not pass on to a scaler."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from aggregator.model.trigger import Mode

_EXTERNAL = ("external", "external-push")
_PAUSED, _PAUSED_AT = "autoscaling.keda.sh/paused", "autoscaling.keda.sh/paused-replicas"
_KEDAS_MAXIMUM = 100
MALFORMED = (ValueError, TypeError, LookupError, AttributeError)
"""What reading a manifest of another shape raises."""


class ExternalTrigger(NamedTuple):
    """A trigger that asks some scaler over gRPC."""

    pairs: tuple[tuple[str, str], ...]
    metric_type: str

    @property
    def metadata(self) -> dict[str, str]:
        """Its metadata."""
        return dict(self.pairs)

    @property
    def service(self) -> str:
        """The Service that it asks, as NAME.NAMESPACE, or as NAME if its address says no more."""
        host = self.metadata.get("scalerAddress", "").strip().lower().rpartition("/")[2].partition(":")[0]
        return ".".join(host.split(".")[:2])

    def asks(self, host: str, apps: Collection[str]) -> bool:
        """Whether it asks the Service of this host name, or an app's beside it. With none, any Headroom."""
        if not host:
            return "headroom" in self.service or not {"targetWaitSeconds", "queueTargets"}.isdisjoint(
                self.metadata
            )
        name, namespace, *_ = *host.split("."), ""
        return self.service in [f"{each}.{namespace}" for each in (name, *(f"{name}-{app}" for app in apps))]


class ScaledObject(NamedTuple):
    """One ScaledObject."""

    name: str
    """NAMESPACE/NAME."""
    target: str
    """The name of its workload, which is also that of its pool unless the pods say otherwise."""
    least: int = 0
    most: int = _KEDAS_MAXIMUM
    is_paused: bool = False
    created_at: float = 0
    triggers: tuple[ExternalTrigger, ...] = ()
    has_formula: bool = False

    @property
    def namespace(self) -> str:
        """Its namespace, which is also its workload's."""
        return self.name.partition("/")[0]

    def wrong_metric_types(self, trigger: ExternalTrigger, mode: Mode) -> Iterator[str]:
        """What is wrong with a trigger's metricType, if anything, in the form "cause: fix"."""
        right = {Mode.LOAD: "Value", Mode.TARGET_WAIT: "AverageValue"}.get(mode, trigger.metric_type)
        if trigger.metric_type != right and not self.has_formula:
            yield (
                f"the mode {mode} scales wrongly with the metricType {trigger.metric_type}: "
                f"set metricType: {right} on the trigger, beside its metadata"
            )


def scaled_object_of(manifest: Mapping[str, Any]) -> ScaledObject:
    """Read a manifest. Raises one of MALFORMED."""
    metadata, spec = manifest["metadata"], manifest["spec"]
    annotations = metadata.get("annotations") or {}
    created = metadata.get("creationTimestamp")
    triggers = (
        ExternalTrigger(
            tuple((str(key), str(value)) for key, value in (each.get("metadata") or {}).items()),
            str(each.get("metricType") or "AverageValue"),
        )
        for each in spec.get("triggers") or ()
        if each.get("type") in _EXTERNAL
    )
    return ScaledObject(
        f"{metadata.get('namespace', '')}/{metadata.get('name', '')}",
        str(spec["scaleTargetRef"]["name"]),
        int(spec.get("minReplicaCount") or 0),
        int(spec.get("maxReplicaCount") or _KEDAS_MAXIMUM),
        is_paused=str(annotations.get(_PAUSED)).lower() == "true" or _PAUSED_AT in annotations,
        created_at=datetime.fromisoformat(created).timestamp() if created else 0,
        triggers=tuple(triggers),
        has_formula=bool(((spec.get("advanced") or {}).get("scalingModifiers") or {}).get("formula")),
    )
