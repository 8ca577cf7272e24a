"""The flags of `headroom inject`."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator
from pydantic_settings import NoDecode

from aggregator.model.trigger import Duration, QueueNumbers
from headroom.inject.documents import parse
from headroom.inject.resources import Quantity
from heartbeat.errors import UsageError
from heartbeat.kinds import KINDS, KindName
from heartbeat.readings import Name
from heartbeat.redis_address import EXAMPLE, SCHEMES
from heartbeat.settings import (
    CommandSettings,
    FromJson,
    KeepMessages,
    Lowered,
    Names,
    Port,
    Prefetch,
    SidekiqTimeout,
)
from heartbeat.urls import split_url
from sidecar.run_dir import DEFAULT_PORT

ASSIGNED = "assigned"
_OBJECT_NAME = r"[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?"
_LARGEST_ID = 2**31 - 1
"""Of a user or group, as Kubernetes has it."""
FOR_SCALED_OBJECT = {
    "target_wait",
    "queue_targets",
    "min_replicas",
    "max_replicas",
    "scaler_authentication",
    "triggers",
}

Verdict = Annotated[Literal["keep", "replace"], Lowered]


class SecretKey(NamedTuple):
    """One key of a Secret."""

    name: str
    key: str


def _secret_key(text: Any) -> Any:
    if not isinstance(text, str):
        return text
    if not (found := re.fullmatch(rf"({_OBJECT_NAME})\s*[:/]\s*([\w.-]{{1,253}})", text, re.ASCII)):
        raise ValueError("should name a Secret and one of its keys, like redis:url")
    return found.groups()


FromSecret = Annotated[SecretKey | None, NoDecode, BeforeValidator(_secret_key)]


def _triggers(text: Any) -> Any:
    if not isinstance(text, str):
        return text
    try:
        found = parse(text, most_values=len(text) + 1)[0] or []
    except UsageError:
        found = None
    triggers = found if isinstance(found, list) else [found]
    if not all(isinstance(each, dict) and "type" in each for each in triggers):
        raise ValueError("should be KEDA's triggers in YAML or JSON, like [{type: cron, metadata: {...}}]")
    return triggers


class FleetSettings(CommandSettings):
    """The flags that `inject` and `webhook` share."""

    kind: KindName = Field("celery", description="the kind of workers: celery or sidekiq")
    image: str = Field("", description="Headroom's image, for the sidecar")
    image_pull_secrets: Names = Field(
        (), description="Secrets to add to the pod's imagePullSecrets, with commas"
    )
    sidekiq_timeout: SidekiqTimeout = None
    transport_options: Annotated[dict[str, Any], NoDecode, FromJson] = Field(
        {},
        description="Celery's broker_transport_options, as JSON, which the sidecar needs for a sentinel:// "
        "URL",
    )
    redis_url: SecretStr | None = Field(
        None, description="URL of the state Redis, which holds Headroom's state"
    )
    redis_url_secret: FromSecret = Field(
        None, description="SECRET:KEY holding the state Redis's URL; wins over --redis-url"
    )
    redis_password_secret: FromSecret = Field(
        None, description="SECRET:KEY holding the state Redis's password, which is mounted as a file"
    )
    key_prefix: Name = Field(
        "", description="prefix of Headroom's keys in Redis, if the aggregator has a --key-prefix"
    )
    mount: Names = Field(
        (), description="the worker's volumes to mount in the sidecar too, as for a CA; with commas"
    )

    own_probes: Verdict = Field("keep", description="keep or replace the probes that the worker already has")
    own_prestop: Verdict = Field(
        "keep", description="keep or replace the preStop hook that the worker already has"
    )
    user: Annotated[str, Lowered] = Field(
        "",
        description="UID:GID of a worker whose user only its image sets, so that PIDs can be shared; or "
        f"{ASSIGNED}, as on OpenShift",
    )
    grace_seconds: int | None = Field(
        None,
        ge=1,
        le=30 * 86400,
        description="the terminationGracePeriodSeconds to set, which should outlast the longest task "
        "(default: the pod's own, or with --scaled-object 600 in place of 30)",
    )
    prefetch: Prefetch | None = Field(
        None,
        description="fit makes a tapped worker fetch only what it is about to start; keep leaves Celery's "
        "prefetch (default with the tap: fit)",
    )
    keep_messages: KeepMessages = True
    image_pythonpath: str | None = Field(
        None, description="to load the tap into a Python outside /usr: the image's own PYTHONPATH, or none"
    )
    pids: Annotated[Literal["shared", "separate"] | None, Lowered] = Field(
        None,
        description="the pod's PID namespace: shared or separate (default: shared only with no tap, and "
        "where that is safe)",
    )
    native: bool = Field(True, description="run the sidecar as a native one, which needs Kubernetes 1.29")
    shell: bool = Field(
        True,
        description="run Headroom's own shell in the worker's container; without it the preStop hook is "
        "HTTP, and there is no liveness probe",
    )
    sidecar_cpu: Quantity = Field(
        "", description="the sidecar's CPU request; in a Guaranteed pod it equals the limit (default: 5m)"
    )
    sidecar_memory: Quantity = Field(
        "",
        description="the sidecar's memory request; in a Guaranteed pod it equals the limit (default: 64Mi)",
    )
    sidecar_cpu_limit: Quantity = Field(
        "",
        description="the sidecar's CPU limit (default: the pod's largest if it has any, kept within 100m to"
        " 500m)",
    )
    sidecar_memory_limit: Quantity = Field("", description="the sidecar's memory limit (default: 128Mi)")

    @field_validator("user")
    @classmethod
    def _is_numeric(cls, user: str) -> str:
        is_well_formed = re.fullmatch(rf"|{ASSIGNED}|\d{{1,10}}(:\d{{1,10}})?", user, re.ASCII)
        if not is_well_formed or any(int(each) > _LARGEST_ID for each in re.findall(r"\d+", user)):
            raise ValueError("should be numbers, like 1000:1000: `id` in the worker's container shows them")
        return user

    @field_validator("redis_url")
    @classmethod
    def _is_redis(cls, url: SecretStr | None) -> SecretStr | None:
        """Check only the URL's form, since the files that it names are in the pod."""
        if url and split_url(url.get_secret_value(), example=EXAMPLE).scheme not in SCHEMES:
            raise ValueError(f"should look like {EXAMPLE}")
        return url

    @property
    def plain_url(self) -> str:
        """The Redis URL to write into the manifest, unless it comes from a Secret."""
        return self.redis_url.get_secret_value() if self.redis_url and not self.redis_url_secret else ""

    @property
    def has_plain_password(self) -> bool:
        """Whether a password would be written into the manifest."""
        written = self.plain_url + json.dumps(self.transport_options)
        return bool(re.search(r'://[^/]*:[^/]+@|password["=]|secret_access_key', written, re.IGNORECASE))


class InjectSettings(FleetSettings):
    """The flags of `headroom inject`, and the settings of one workload."""

    workload: Names = Field(
        (),
        description="the workloads to inject: names or patterns, with commas (default: those annotated, or "
        "a lone worker)",
    )
    container: Names = Field(
        (), description="the containers that run workers, with commas (default: those that plainly do)"
    )
    app: Name = Field("", description="the workload's app, where its namespace has several")
    pool: Name = Field(
        "", description="the pool's name, when one workload is injected (default: the workload's name)"
    )
    queues: Names = Field((), description="the workers' queues, with commas (default: learned)")
    port: Port = Field(DEFAULT_PORT, description="the port on which the sidecar answers probes")
    tap: bool = Field(
        False, description="load the tap into the worker, for exact counts, quick drains and recovery"
    )

    scaled_object: str = Field(
        "", description="add a ScaledObject that asks the aggregator at this HOST:PORT"
    )
    target_wait: Duration = Field(10, description="the ScaledObject's target: the p95 wait, in seconds")
    queue_targets: QueueNumbers = Field(
        (), description="p95 waits of their own for some queues, like reports=300,mail=5"
    )
    min_replicas: int = Field(0, ge=0, description="the ScaledObject's minReplicaCount (default: 0)")
    max_replicas: int = Field(10, ge=1, description="the ScaledObject's maxReplicaCount")
    scaler_authentication: str = Field(
        "", description="name of the ScaledObject's TriggerAuthentication, for TLS"
    )
    triggers: Annotated[list[dict[str, Any]], NoDecode, BeforeValidator(_triggers)] = Field(
        [], description="the ScaledObject's other triggers, such as cron, as a list in YAML or JSON"
    )
    max_unavailable: str = Field(
        "", description="add a PodDisruptionBudget that lets this many pods go at once, like 1 or 10%"
    )

    transformer: bool = Field(
        False, description="print only the edits, as Kustomize transformers, which fail once out of date"
    )
    patch: bool = Field(
        False,
        description="print only the edits, as a Kustomize patch, which cannot tell that it is out of date",
    )
    resources: Path | None = Field(
        None, description="with --transformer or --patch, the file to write new objects to"
    )
    remove: bool = Field(False, description="take Headroom out of the manifests, and restore what was there")

    @field_validator("scaled_object")
    @classmethod
    def _is_an_address(cls, address: str) -> str:
        if not re.fullmatch(r"|[\w.-]+:\d{1,5}", address):
            raise ValueError("should be the aggregator's Service and port, like headroom.headroom.svc:6000")
        return address

    @field_validator("max_unavailable")
    @classmethod
    def _is_a_budget(cls, pods: str) -> str:
        if not re.fullmatch(r"|[1-9]\d{0,5}|([1-9]\d?|100)%", pods := pods.replace(" ", ""), re.ASCII):
            raise ValueError("should be like 1 or 10%, and not 0, which would block every drain of a node")
        return pods

    @property
    def fits(self) -> bool:
        """Whether the workers are to hold only what they are about to start."""
        return self.tap and self.prefetch != "keep"

    @property
    def prints_edits(self) -> bool:
        """Whether the output is the edits, and not the edited manifests."""
        return self.patch or self.transformer

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        adds_objects = bool(self.scaled_object or self.max_unavailable)
        problems = {
            "--image is required: name the image that you built": not self.image,
            "give --redis-url or --redis-url-secret": not (self.redis_url or self.redis_url_secret),
            f"{KINDS[self.kind].name} has no tap, and needs none": self.tap and not KINDS[self.kind].has_tap,
            "--prefetch fit needs --tap": self.prefetch == "fit" and not self.tap,
            "--min-replicas is above --max-replicas": self.min_replicas > self.max_replicas,
            "give --patch or --transformer, not both": self.patch and self.transformer,
            "a patch cannot add an object: name a file for those with --resources": bool(
                self.prints_edits and adds_objects and not self.resources
            ),
            "--resources goes with --transformer or --patch": bool(self.resources and not self.prints_edits),
        }
        if self.remove:
            problems = {"--remove makes no patch: delete the one that you committed": self.prints_edits}
        if found := [problem for problem, applies in problems.items() if applies]:
            raise ValueError("; ".join(found))
        return self

    @property
    def idle_scaling_flags(self) -> list[str]:
        """The flags that were given for a ScaledObject, though none is asked for."""
        given = () if self.scaled_object else sorted(self.model_fields_set & FOR_SCALED_OBJECT)
        return [f"--{name.replace('_', '-')}" for name in given]
