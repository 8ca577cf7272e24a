"""The sidecar's flags and variables."""

import re
import socket
from pathlib import Path
from typing import Self

import psutil
from pydantic import Field, ModelWrapValidatorHandler, ValidationError, field_validator, model_validator

from heartbeat.credentials import check_password_file
from heartbeat.kinds import KindName
from heartbeat.readings import MAX_COUNT, Name, Reading, Source, Total, reading_from
from heartbeat.settings import KeepMessages, Names, Port, Prefetch, ServiceSettings, SidekiqTimeout, describe
from heartbeat.usage import Resources
from sidecar.run_dir import DEFAULT_PORT

# What a Deployment (hash, then five characters), a DaemonSet or a StatefulSet adds to its own name.
_GENERATED_SUFFIX = re.compile(r"((-[b-df-hj-np-tv-xz24-9]{6,10})?-[b-df-hj-np-tv-xz24-9]{5}|-\d+)$")


_NO_REDIS = "unix:///the-URL-is-wrong-or-its-Secret-is-missing-from-this-namespace"


class SidecarSettings(ServiceSettings):
    """The flags and variables of `headroom sidecar`."""

    kind: KindName = Field("celery", description="the kind of workers: celery or sidekiq")
    sidekiq_timeout: SidekiqTimeout = None
    port: Port = Field(DEFAULT_PORT, description="the port for the probes, /status and /metrics")
    pod_name: Name = Field(
        default_factory=socket.gethostname, description="this pod's name (default: the host name)"
    )
    pod_namespace: Name = Field("", description="this pod's namespace, from the downward API")
    pod_uid: Name = Field(
        "",
        description="this pod's UID, from the downward API (default: generated, and kept in the run "
        "directory)",
    )
    pool: Name = Field(
        "", description="name of the pods that scale together (default: the name of their workload)"
    )
    run_dir: Path | None = Field(
        None,
        description="the run directory: a folder shared with the worker (default: headroom-PORT in the temp"
        " folder)",
    )
    grace_seconds: float = Field(
        30,
        gt=0,
        le=30 * 86400,
        description="how long a drain may take; must equal the pod's terminationGracePeriodSeconds",
    )
    queues: Names = Field(
        (), description="the queues of each worker in the pod, with commas (default: learned)"
    )
    concurrency: int | None = Field(
        None, ge=1, le=MAX_COUNT, description="the slots of each worker in the pod (default: learned)"
    )
    prefetch: Prefetch = Field(
        "keep",
        description="fit makes a tapped worker fetch only what it is about to start; keep leaves Celery's "
        "prefetch",
    )
    keep_messages: KeepMessages = True
    redis_url_secret: str = Field(
        "",
        description="name of the optional Secret behind --redis-url; if missing or wrong, run with no Redis",
    )
    redis_password_file: Path | None = Field(
        None, description="file holding the state Redis's password; read again for each connection"
    )
    redis_password_secret: str = Field(
        "",
        description="name of the optional Secret behind --redis-password-file; if it is missing, wait for it",
    )
    runs_beat: bool = Field(False, description="the pod runs Celery's beat, so its pool is held at one pod")
    worker_memory_request: Total = Field(0, description="memory request of the worker's container, in bytes")
    worker_memory_limit: Total = Field(0, description="memory limit of the worker's container, in bytes")
    worker_cpu_request: Total = Field(0, description="CPU request of the worker's container, in millicores")
    worker_cpu_limit: Total = Field(0, description="CPU limit of the worker's container, in millicores")
    under: int | None = Field(
        None,
        ge=1,
        description="outside a pod, watch only this pid and its descendants (default: every worker in sight)",
    )

    _redis_problem: str = ""

    @model_validator(mode="wrap")
    @classmethod
    def _with_no_redis(cls, given: dict[str, object], validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Run with a placeholder Redis URL if a pod's is wrong, or its optional Secret is missing.

        A sidecar that exited would keep its worker from starting. Any other bad setting is still refused.
        """
        try:
            return validate(given)
        except ValidationError as error:
            if not (given.get("redis_url_secret") or (given.get("pod_uid") and "redis_url" in given)):
                raise
            settings = validate(given | {"redis_url": _NO_REDIS})
            settings._redis_problem = (
                describe(error, lambda _: "the URL")
                if "redis_url" in given
                else f"the Secret {settings.redis_url_secret} is missing"
            )
            return settings

    @model_validator(mode="after")
    def _has_its_password(self) -> Self:
        if self.redis_password_file and not self.redis_password_secret:
            try:
                check_password_file(self.redis_password_file)
            except ValueError as error:
                raise ValueError(f"--redis-password-file {error}") from None
        return self

    @field_validator("under")
    @classmethod
    def _is_running(cls, pid: int | None) -> int | None:
        if pid is not None and not psutil.pid_exists(pid):
            raise ValueError(f"should be the pid of a running process, and there is no process {pid}")
        return pid

    @property
    def redis_problem(self) -> str:
        """Why it has no Redis URL to use, if it has none. The text holds no password."""
        return self._redis_problem

    @property
    def given(self) -> Reading:
        """The queues and concurrency of every worker, where flags give them."""
        return reading_from(Source.SETTINGS, queues=self.queues or None, concurrency=self.concurrency)

    @property
    def resources(self) -> Resources:
        """The worker's requests and limits. Kubernetes gives 0 for a request that is not set."""
        memory = self.worker_memory_request, self.worker_memory_limit
        return Resources(
            *(each or None for each in (*memory, self.worker_cpu_request, self.worker_cpu_limit))
        )

    @property
    def pool_name(self) -> str:
        """The pool that is given, or else the name of the pod's workload."""
        return self.pool or _GENERATED_SUFFIX.sub("", self.pod_name)
