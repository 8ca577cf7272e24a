"""The objects in a stream that have pods, read just far enough to wire them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from headroom.inject.changes import Path
from headroom.inject.documents import Manifest
from headroom.inject.scripts import arguments_of, has_a_test, is_conditional, word_lists
from heartbeat.errors import UsageError
from sidecar.celery import command_line
from sidecar.sidekiq import command_line as sidekiq

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_API_VERSIONS = ("v1", "apps/v1", "argoproj.io/v1alpha1")
_TEMPLATES: dict[str, Path] = {
    "Rollout": ("spec", "template"),
    "Deployment": ("spec", "template"),
    "StatefulSet": ("spec", "template"),
    "Pod": (),
}
_FRAMEWORKS = re.compile("celery|sidekiq", re.IGNORECASE)
_NO_WORKER = re.compile(r"\b(beat|flower|inspect|control|events|status|purge|shell|call)\b")
"""Celery's other subcommands."""
_WEB_SERVERS = "gunicorn|uvicorn|uwsgi|daphne|hypercorn|runserver|puma|nginx"
_SERVERS = re.compile(rf"\b({_WEB_SERVERS}|redis-server)\b")
_WEB_SERVER_RUN = re.compile(rf"(?<![\w=,.-])({_WEB_SERVERS})(?![^\s;&])")
"""A web server as a word by itself, and not as a part of a queue's name or a URL."""

# Charts leave a key with nothing under it.
Many = Annotated[list[T], BeforeValidator(lambda value: [] if value is None else value)]
Section = Annotated[T, BeforeValidator(lambda value: {} if value is None else value)]


class _Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True)


class Named(_Model):
    """An item of a list that Kubernetes merges by name."""

    model_config = ConfigDict(extra="allow")

    name: str


class Variable(Named):
    """An item of a container's env."""

    value: str | None = None
    value_from: dict[str, Any] | None = None


class Mount(Named):
    """An item of a container's volumeMounts."""

    mount_path: str | None = None
    read_only: bool | None = None


class Port(_Model):
    """An item of a container's ports."""

    container_port: int | None = None


class Security(_Model):
    """The user and group in a securityContext."""

    run_as_user: int | None = None
    run_as_group: int | None = None
    run_as_non_root: bool | None = None


class ContainerSecurity(Security):
    """A container's securityContext."""

    capabilities: Section[dict[str, Many[str]]] = {}


class Resources(_Model):
    """A container's requests and limits."""

    requests: Section[dict[str, Any]] = {}
    limits: Section[dict[str, Any]] = {}


class Container(Named):
    """The parts of a container that wiring reads."""

    image: Annotated[str, BeforeValidator(lambda value: value or "")] = ""
    restart_policy: str | None = None
    resources: Section[Resources] = Resources()
    command: Many[str] = []
    args: Many[str] = []
    env: Many[Variable] = []
    ports: Many[Port] = []
    volume_mounts: Many[Mount] = []
    security_context: Section[ContainerSecurity] = ContainerSecurity()
    startup_probe: dict[str, Any] | None = None
    readiness_probe: dict[str, Any] | None = None
    liveness_probe: dict[str, Any] | None = None
    lifecycle: Section[dict[str, Any]] = {}

    @property
    def probes(self) -> dict[str, Any]:
        """The probes that it has, by their keys."""
        probes = self.model_dump(
            by_alias=True, include={"startup_probe", "readiness_probe", "liveness_probe"}
        )
        return {name: probe for name, probe in probes.items() if probe}

    @property
    def has_capabilities(self) -> bool:
        """Whether it would have any capabilities, were it to run as root."""
        capabilities = self.security_context.capabilities
        return bool(capabilities.get("add")) or "ALL" not in map(str.upper, capabilities.get("drop", ()))

    def variable(self, name: str) -> Variable | None:
        """Its variable of this name. Of two, the later counts."""
        return next((each for each in reversed(self.env) if each.name == name), None)

    @property
    def launches(self) -> list[command_line.Launch]:
        """The Celery workers that its command line plainly starts, by itself or in a shell."""
        return [each for each in self.celery_commands if each.is_worker]

    @property
    def kinds(self) -> list[str]:
        """The kinds of worker that its command line plainly starts."""
        return ["celery"] * bool(self.launches) + ["sidekiq"] * bool(self.sidekiqs)

    @cached_property
    def sidekiqs(self) -> list[sidekiq.Flags]:
        """The flags of each Sidekiq that its command line plainly starts."""
        return [
            each
            for words in word_lists([*self.command, *self.args], "sidekiq")
            for each in sidekiq.launches(words)
        ]

    def may_run_worker(self, workload: str = "") -> bool:
        """Whether anything about it, or its workload's name, hints at a worker."""
        line = " ".join([*self.command, *self.args])
        if self.celery_commands and not self.kinds and _NO_WORKER.search(line):
            return False
        if _FRAMEWORKS.search(f"{self.name} {line}"):
            return True
        # An app's web pods have its broker's variables too.
        variables = " ".join(each.name for each in self.env if not self.ports)
        signs = f"{self.name} {line} {self.image} {workload}"
        is_hinted = _FRAMEWORKS.search(f"{signs} {variables}") or "worker" in signs.lower()
        return bool(is_hinted) and not _SERVERS.search(line)

    @property
    def runs_a_server(self) -> bool:
        """Whether its command line names a web server, to which a Service may send traffic."""
        return bool(_WEB_SERVER_RUN.search(" ".join([*self.command, *self.args])))

    def may_serve_instead(self, program: str) -> bool:
        """Whether its script may choose between this program and a server, as by a variable for its role."""
        return self.runs_a_server and has_a_test([*self.command, *self.args], program)

    def runs_only_conditionally(self, program: str) -> bool:
        """Whether its script names this program only inside an `if` or a `case`, or may serve instead."""
        return is_conditional([*self.command, *self.args], program) or self.may_serve_instead(program)

    @property
    def runs_beat(self) -> bool:
        """Whether its command line plainly starts beat, by itself or inside a worker."""
        return any(each.runs_beat for each in self.celery_commands)

    @cached_property
    def celery_commands(self) -> list[command_line.Launch]:
        """Each `celery` in its command line, with the words after it."""
        commands = arguments_of([*self.command, *self.args], "celery")
        return [command_line.parse(("python", "celery", *each)) for each in commands]


class PodSpec(_Model):
    """The parts of a pod's spec that wiring reads."""

    containers: list[Container]
    init_containers: Many[Container] = []
    volumes: Many[Named] = []
    image_pull_secrets: Many[dict[str, Any]] = []
    security_context: Section[Security] = Security()
    termination_grace_period_seconds: int | None = None
    share_process_namespace: bool | None = None
    host_network: bool | None = None
    host_pid: Any = Field(None, alias="hostPID")
    hostname: str | None = None
    os: Section[dict[str, Any]] = {}
    resources: Section[dict[str, Any]] = {}

    @property
    def running_containers(self) -> list[Container]:
        """Its containers, and its native sidecars."""
        return [*(each for each in self.init_containers if each.restart_policy), *self.containers]

    def is_read_only(self, mount: Mount) -> bool:
        """Whether no folder can be made in a mount."""
        kinds = {key for each in self.volumes if each.name == mount.name for key in each.model_extra or ()}
        return bool(mount.read_only or kinds & {"configMap", "secret", "projected", "downwardAPI", "image"})


class Metadata(_Model):
    """An object's name, namespace, labels and annotations."""

    name: str = ""
    namespace: str | None = None
    labels: Section[dict[str, Any]] = {}
    annotations: Section[dict[str, Any]] = {}


class Template(_Model):
    """A pod, or a workload's template for one."""

    metadata: Section[Metadata] = Metadata()
    spec: PodSpec


@dataclass(frozen=True, eq=False)
class Workload:
    """A Deployment, StatefulSet, Rollout or Pod, read from its manifest as that now is."""

    manifest: Manifest

    @property
    def kind(self) -> str:
        """The workload's Kubernetes kind, such as Deployment."""
        return str(self.manifest["kind"])

    @property
    def name(self) -> str:
        """The workload's name, from its metadata."""
        return str(self.manifest["metadata"].get("name", ""))

    @property
    def namespace(self) -> str | None:
        """Its namespace, if the manifest gives one."""
        return self._read(Metadata, ("metadata",)).namespace

    @property
    def pod_path(self) -> Path:
        """The path to its pod's spec."""
        return (*_TEMPLATES[self.kind], "spec")

    @property
    def pod(self) -> PodSpec:
        """Its pod's spec."""
        return self._read(Template, _TEMPLATES[self.kind]).spec

    @property
    def annotations(self) -> dict[str, Any]:
        """Its labels and annotations, and its pods', since a chart often offers only some of the four."""
        own = self._read(Metadata, ("metadata",))
        pods = self._read(Template, _TEMPLATES[self.kind]).metadata
        return own.labels | own.annotations | pods.labels | pods.annotations

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"

    def _read(self, model: type[M], path: Path) -> M:
        try:
            return model.model_validate(value_at(self.manifest, path))
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, (*path, *first["loc"])))
            problem = (
                "is missing" if first["type"] == "missing" or first["input"] is None else "has the wrong type"
            )
            raise UsageError(f"{self} is not valid: {where} {problem}") from None


def value_at(value: Any, path: Path) -> Any:
    """What a manifest has under these keys, or None."""
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    return value


def manifests_in(content: Any) -> Iterator[Manifest]:
    """The named objects of one document, and of any List in it."""
    if isinstance(content, dict) and isinstance(content.get("items"), list):
        for item in content["items"]:
            yield from manifests_in(item)
    elif isinstance(content, dict) and isinstance(content.get("metadata"), dict):
        yield from [content] if content["metadata"].get("name") else []


def is_workload(manifest: Manifest) -> bool:
    """Whether a manifest is of a kind that can be injected."""
    is_known = str(manifest.get("kind")) in _TEMPLATES and manifest.get("apiVersion") in _API_VERSIONS
    return is_known and not workload_ref(manifest)


def workload_ref(manifest: Manifest) -> dict[str, Any]:
    """For a Rollout with no pod template of its own: the Deployment whose template it uses."""
    ref = value_at(manifest, ("spec", "workloadRef")) if manifest.get("kind") == "Rollout" else None
    return ref if isinstance(ref, dict) else {}
