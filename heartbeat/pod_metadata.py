"""The labels and annotations that the webhook and the aggregator both read on a pod."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict
from pydantic.alias_generators import to_camel

PREFIX = "celery-headroom/"
INJECT = f"{PREFIX}inject"
STATUS = f"{PREFIX}status"
"""What the webhook did with a pod."""
INJECTED, SKIPPED = "injected", "skipped"
NOTE = f"{PREFIX}note"
"""The webhook's warnings, which no person sees when a controller makes the pod."""
LEFT_OUT = f"{PREFIX}left-out"
"""What an injected pod has not been given, and why."""
KIND, DEFAULT_KIND = f"{PREFIX}kind", "celery"
"""The kind of a pod's workers, by which each aggregator in a namespace knows its own pods."""
APP = f"{PREFIX}app"
"""The app that a pod belongs to, where a release has several."""
YES, NO = ("true", "yes", "on", "enabled"), ("false", "no", "off", "disabled")

_HASH_LABELS = ("pod-template-hash", "rollouts-pod-template-hash")
"""What a Deployment and an Argo Rollout add to the names of their ReplicaSets."""
_Strings = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]


class Owner(BaseModel):
    """An item of a pod's ownerReferences."""

    kind: str = ""
    name: str = ""


class PodMetadata(BaseModel):
    """A pod's metadata, as Kubernetes gives it."""

    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: _Strings = {}
    annotations: _Strings = {}
    owner_references: list[Owner] | None = None

    @property
    def owner(self) -> Owner:
        """What made the pod. A bare pod's is empty."""
        return self.owner_references[0] if self.owner_references else Owner()

    @property
    def workload(self) -> str:
        """The name of its Deployment, Rollout, StatefulSet or the like, or else its own."""
        name = self.owner.name or self.generate_name.rstrip("-") or self.name
        suffix = next((f"-{self.labels[key]}" for key in _HASH_LABELS if key in self.labels), "")
        return name.removesuffix(suffix)

    @property
    def asks_for_injection(self) -> bool:
        """Whether its own annotation, or else its own label, says to inject it."""
        return self._inject in YES

    @property
    def has_opted_out(self) -> bool:
        """Whether its own annotation, or else its own label, says not to inject it."""
        return self._inject in NO

    @property
    def _inject(self) -> str:
        return str((self.labels | self.annotations).get(INJECT)).strip().lower()
