"""The pod that Headroom needs: the sidecar, a shared folder, and the worker's probes and hook."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headroom.inject.changes import Changes, Path
from headroom.inject.guards import node_name_problems, scheduler_problem, timeout_problems
from headroom.inject.other_kinds import other_framework
from headroom.inject.resources import sidecar_resources
from headroom.inject.settings import InjectSettings
from headroom.inject.sidecar import NAME, PREPARE, RUN_DIR, preparer, sidecar, volume
from headroom.inject.users import sidecar_user
from headroom.inject.workloads import Container, Workload
from heartbeat.errors import UsageError
from heartbeat.kinds import KINDS
from sidecar.run_dir import HOOK, TAP

DEFAULT_GRACE_SECONDS = 30
"""Kubernetes' default terminationGracePeriodSeconds."""
_PROBE_SECONDS = 2
"""Between probes of the sidecar: one heartbeat."""
_START_SECONDS = 600
"""The time that a worker has to start consuming, before the kubelet restarts it. It allows for migrations."""
_TAP = f"{RUN_DIR}/{TAP}"
_OWN_PATH = "PYTHONPATH_BEFORE_HEADROOM"
_SETS_PATH = re.compile(r"\bPYTHONPATH=(?!\S*\$[({]?PYTHONPATH)")
_SIGNALS_FIRST_PROCESS = re.compile(r"\bkill\s+(-\S+\s+|[A-Z]+\s+)*1\b")
_MUST_BE_FIRST_PROCESS = ("/init", "/sbin/init")
"""The commands that work only as PID 1: those of s6-overlay and systemd."""
_PREPEND_TAP = f'export PYTHONPATH="{_TAP}${{PYTHONPATH:+:$PYTHONPATH}}"; exec "$@"'


class Wiring:
    """Wires one workload's pod."""

    def __init__(
        self,
        workload: Workload,
        workers: Sequence[Container],
        settings: InjectSettings,
        warn: Callable[[str], None],
    ) -> None:
        self._workload = workload
        self._pod = workload.pod
        self._workers = workers
        self._settings = settings
        self._warn = warn

    def apply(self, changes: Changes, *, pool: str) -> None:
        """Make every edit. Raises UsageError if something is in the way."""
        settings, pod, at = self._settings, self._pod, self._workload.pod_path
        if obstacles := list(self._obstacles()):
            raise UsageError(f"{self._workload}: {'; '.join(obstacles)}")
        self._warn_of_replicas()
        cpu = settings.sidecar_cpu, settings.sidecar_cpu_limit
        memory = settings.sidecar_memory, settings.sidecar_memory_limit
        resources = sidecar_resources(pod, {"cpu": cpu, "memory": memory})
        if settings.grace_seconds:
            changes.put((*at, "terminationGracePeriodSeconds"), settings.grace_seconds)
        if settings.pids != "separate":
            changes.put((*at, "shareProcessNamespace"), True, before="containers")
        for worker in self._workers:
            self._wire(worker, (*at, "containers", worker.name), changes)

        user = sidecar_user(self._workload, self._workers, settings, self._warn)
        is_hidden = user.get("runAsUser") == 0 and any(each.has_capabilities for each in self._workers)
        if is_hidden and KINDS[settings.kind].has_tap and not settings.tap:
            self._warn(
                "the sidecar cannot look inside a root worker that has capabilities, so readiness and load "
                "rest on Celery's heartbeats: add --tap, or have the worker drop ALL"
            )
        # A small app boots before the sidecar's next look, and its title then hides its flags.
        timeouts = {each.timeout for worker in self._workers for each in worker.sidekiqs}
        if settings.sidekiq_timeout is None and len(timeouts) == 1:
            settings = settings.model_copy(update={"sidekiq_timeout": timeouts.pop()})
        container = sidecar(
            settings,
            pool=pool,
            user=user,
            resources=resources,
            grace_seconds=self._grace_seconds(),
            mounts=self._mounts(),
            drains_itself=not settings.shell or any(map(self._keeps_hook, self._workers)),
        )
        # Last, so that a mesh's proxy starts before it and outlives it.
        changes.put((*at, "initContainers" if settings.native else "containers", NAME), container)
        if settings.tap and not settings.native:
            changes.put((*at, "initContainers", PREPARE), preparer(settings, user=user, resources=resources))
        changes.put((*at, "volumes", NAME), volume(settings))
        for name in settings.image_pull_secrets:
            changes.put((*at, "imagePullSecrets", name), {"name": name})

    def _warn_of_replicas(self) -> None:
        problems = scheduler_problem(self._workload), *node_name_problems(self._workload, self._workers)
        for problem in filter(None, problems):
            self._warn(problem)
        if self._pod.host_network:
            self._warn("it is on the host's network, so two such pods on a node need each their own --port")

    def _obstacles(self) -> Iterator[str]:
        settings, pod = self._settings, self._pod
        containers = [*pod.init_containers, *pod.containers]
        if {NAME, PREPARE} & {each.name for each in (*containers, *pod.volumes)}:
            yield f"it has a container or volume named {NAME} that inject did not add: take that out first"
        if any(port.container_port == settings.port for each in containers for port in each.ports):
            yield f"it uses port {settings.port}: give the sidecar another with --port"
        yield from filter(None, [other_framework(self._workload, settings.kind)])
        if pod.os.get("name") == "windows":
            yield "it runs on Windows, and the sidecar needs Linux"
        if self._workload.shares_host_pids:
            yield "with hostPID, the sidecar would drain every worker on the node: turn that off"
        if pod.share_process_namespace is False and not settings.pids:
            yield "it sets shareProcessNamespace to false: say --pids shared, or --tap --pids separate"
        for worker in self._workers:
            yield from self._obstacles_in(worker)

    def _obstacles_in(self, worker: Container) -> Iterator[str]:
        settings = self._settings
        if not settings.own_probes and (probes := list(worker.probes)):
            yield f"{worker.name} has its own {' and '.join(probes)}: say --own-probes keep or replace"
        if not settings.own_prestop and worker.lifecycle.get("preStop"):
            yield f"{worker.name} has its own preStop hook: say --own-prestop keep or replace"
        is_told = worker.variable("PYTHONPATH") or settings.image_pythonpath is not None
        # dash drops each variable whose name is not one of a shell's, such as app.mode.
        can_wrap = worker.command and settings.shell and all(each.name.isidentifier() for each in worker.env)
        if settings.tap and not (is_told or can_wrap):
            yield (
                f"{worker.name} may get a PYTHONPATH from its image or envFrom, which the tap's would hide: "
                "give it with --image-pythonpath, or say none"
            )
        if settings.tap and _SETS_PATH.search(" ".join((*worker.command, *worker.args))):
            yield f"the command of {worker.name} sets PYTHONPATH, which hides the tap: move that to its env"
        hook = (worker.lifecycle["preStop"].get("exec") or {}) if self._keeps_hook(worker) else {}
        if settings.pids != "separate":
            fix = "which is Kubernetes' pause process once PIDs are shared: say --tap --pids separate"
            if _SIGNALS_FIRST_PROCESS.search(" ".join(map(str, hook.get("command") or ()))):
                yield f"the preStop hook of {worker.name} signals PID 1, {fix}, or --own-prestop replace"
            if worker.command and worker.command[0] in _MUST_BE_FIRST_PROCESS:
                yield f"{worker.command[0]} of {worker.name} must be PID 1, {fix}"
        if any(getattr(each, "mountPath", None) == RUN_DIR for each in worker.volume_mounts):
            yield f"{worker.name} mounts a volume at {RUN_DIR}: move that"
        for name in set(settings.mount) - {each.name for each in worker.volume_mounts}:
            yield f"{worker.name} mounts no volume {name}: correct --mount"

    def _grace_seconds(self) -> int:
        given = self._settings.grace_seconds or self._pod.termination_grace_period_seconds
        seconds = DEFAULT_GRACE_SECONDS if given is None else given
        if seconds <= DEFAULT_GRACE_SECONDS and not self._settings.grace_seconds:
            self._warn(
                f"its grace period is {seconds} s, and a drain cannot wait for a longer task: "
                "set --grace-seconds to outlast your longest"
            )
        for problem in timeout_problems(self._workers, seconds):
            self._warn(problem)
        return max(1, seconds)

    def _mounts(self) -> list[dict[str, Any]]:
        mounts = self._workers[0].volume_mounts
        return [each.model_dump() for each in mounts if each.name in self._settings.mount]

    def _keeps_hook(self, worker: Container) -> bool:
        return bool(worker.lifecycle.get("preStop")) and self._settings.own_prestop == "keep"

    def _wire(self, worker: Container, at: Path, changes: Changes) -> None:
        settings = self._settings
        for name, probe in _probes(settings).items():
            if name in worker.probes and settings.own_probes == "keep":
                continue
            if probe:
                changes.put((*at, name), probe)
            else:
                changes.drop((*at, name))
        if self._keeps_hook(worker):
            self._warn(f"{worker.name} keeps its preStop hook, so the kubelet's SIGTERM is not held back")
        else:
            changes.put((*at, "lifecycle", "preStop"), _hook(settings))
        changes.put((*at, "volumeMounts", NAME), {"name": NAME, "mountPath": RUN_DIR})
        if settings.tap:
            self._load_tap(worker, at, changes)

    def _load_tap(self, worker: Container, at: Path, changes: Changes) -> None:
        own, told = worker.variable("PYTHONPATH"), self._settings.image_pythonpath
        variable = (*at, "env", "PYTHONPATH")
        if own and own.value_from:
            moved = {"name": _OWN_PATH, "valueFrom": own.value_from}
            changes.put((*at, "env", _OWN_PATH), moved, before="PYTHONPATH")
            changes.put(variable, {"name": "PYTHONPATH", "value": _after_tap(f"$({_OWN_PATH})")})
        elif own:
            changes.put((*variable, "value"), _after_tap(own.value or ""))
        elif told is not None:
            value = _after_tap("" if told.lower() == "none" else told)
            changes.put(variable, {"name": "PYTHONPATH", "value": value})
        else:
            # Only the running container knows what its image and envFrom have set.
            changes.prepend((*at, "command"), ["sh", "-c", _PREPEND_TAP, "headroom-tap"])


def _after_tap(path: str) -> str:
    others = [each for each in path.split(":") if each != _TAP] if path else []
    return ":".join([_TAP, *others])


def _probes(settings: InjectSettings) -> dict[str, dict[str, Any] | None]:
    def get(path: str) -> dict[str, Any]:
        return {
            "httpGet": {"path": path, "port": settings.port},
            "periodSeconds": _PROBE_SECONDS,
            "timeoutSeconds": _PROBE_SECONDS,
        }

    # Only the sidecar's explicit verdict restarts the worker, never its absence.
    liveness = {"exec": {"command": ["sh", "-c", f"test ! -e {RUN_DIR}/stuck"]}, "timeoutSeconds": 5}
    return {
        "startupProbe": get("/startupz") | {"failureThreshold": _START_SECONDS // _PROBE_SECONDS},
        "readinessProbe": get("/readyz"),
        "livenessProbe": liveness if settings.shell else None,
    }


def _hook(settings: InjectSettings) -> dict[str, Any]:
    if settings.shell:
        return {"exec": {"command": ["sh", f"{RUN_DIR}/{HOOK}"]}}
    return {"httpGet": {"path": "/drained", "port": settings.port}}
