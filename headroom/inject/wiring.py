"""The pod that Headroom needs: the sidecar, a shared folder, and the worker's probes and hook.

A pod that worked before must work after. Where its manifest does not show that a part is harmless, that
part is left out.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from headroom.inject.changes import Changes, Path
from headroom.inject.guards import node_name_problems, scheduler_problem, timeout_problems
from headroom.inject.handlers import hook, probes
from headroom.inject.limit_ranges import Limit, fitted
from headroom.inject.other_kinds import other_framework
from headroom.inject.pids import shares_pids, why_not_shared
from headroom.inject.resources import sidecar_resources
from headroom.inject.settings import InjectSettings
from headroom.inject.sidecar import NAME, NAMES, PREPARE, RUN_DIR, preparer, sidecar, volumes
from headroom.inject.tap import load_tap, tap_problems
from headroom.inject.users import own_user, workers_user
from headroom.inject.workloads import Container, Workload
from heartbeat.errors import UsageError
from heartbeat.kinds import KINDS

DEFAULT_GRACE_SECONDS = 30
"""Kubernetes' default terminationGracePeriodSeconds."""
SCALED_GRACE_SECONDS = 600
"""As long as cluster-autoscaler gives any pod. A drain ends as soon as its tasks have."""
_LEAST_DRAIN_SECONDS = 10
"""What is kept for the drain, where the worker's own hook takes all of the time that it had."""


class Wiring:
    """Wires one workload's pod. `limits` are those of its namespace's LimitRanges."""

    def __init__(
        self,
        workload: Workload,
        workers: Sequence[Container],
        settings: InjectSettings,
        warn: Callable[[str], None],
        limits: Sequence[Limit] = (),
    ) -> None:
        self._workload = workload
        self._pod = workload.pod
        self._workers = workers
        self._settings = settings
        self._warn = warn
        self._limits = limits
        self._shares_pids = shares_pids(self._pod, workers, settings)
        self._own_grace_seconds = self._pod.termination_grace_period_seconds or DEFAULT_GRACE_SECONDS
        self.left_out: list[str] = []
        """The warnings about parts of the wiring that the pod does not get."""

    @cached_property
    def obstacles(self) -> list[str]:
        """All that keeps the pod from being wired."""
        found = list(self._obstacles())
        try:
            _ = self._resources
        except UsageError as error:
            found.append(str(error))
        return found

    def apply(self, changes: Changes, *, pool: str) -> None:
        """Make every edit. Raises UsageError if something is in the way."""
        settings, at = self._settings, self._workload.pod_path
        if obstacles := self.obstacles:
            raise UsageError(f"{self._workload}: {'; '.join(obstacles)}")
        self._warn_of_replicas()
        self._warn_of_sight()
        grace_seconds = self._grace_seconds()
        if self._new_grace_seconds:
            changes.put((*at, "terminationGracePeriodSeconds"), grace_seconds)
        if self._shares_pids:
            changes.put((*at, "shareProcessNamespace"), True, before="containers")
        are_hooked = [
            self._wire(each, (*at, "containers", each.name), changes, grace_seconds) for each in self._workers
        ]

        user, resources = self._user(), self._resources
        container = sidecar(
            settings.model_copy(update={"sidekiq_timeout": self._sidekiq_timeout(grace_seconds)}),
            pool=pool,
            user=user,
            resources=resources,
            grace_seconds=grace_seconds,
            mounts=self._mounts(),
            drains_itself=not (settings.shell and all(are_hooked)),
            runs_beat=bool(scheduler_problem(self._pod)),
            workers=self._workers,
        )
        # Last, so that a mesh's proxy starts before it and outlives it.
        changes.put((*at, "initContainers" if settings.native else "containers", NAME), container)
        if not settings.native and (settings.tap or settings.shell):
            changes.put((*at, "initContainers", PREPARE), preparer(settings, user=user, resources=resources))
        for volume in volumes(settings):
            changes.put((*at, "volumes", volume["name"]), volume)
        for name in settings.image_pull_secrets:
            changes.put((*at, "imagePullSecrets", name), {"name": name})

    def _obstacles(self) -> Iterator[str]:
        settings, pod = self._settings, self._pod
        containers = [*pod.init_containers, *pod.containers]
        for name in sorted(NAMES & {each.name for each in (*containers, *pod.volumes)}):
            yield f"it has a container or volume named {name} that inject did not add: take that out first"
        if any(port.container_port == settings.port for each in containers for port in each.ports):
            yield f"it uses port {settings.port}: give the sidecar another with --port"
        yield from filter(None, [other_framework(self._workload, settings.kind)])
        if pod.os.get("name") == "windows":
            yield "it runs on Windows, and the sidecar needs Linux"
        if pod.host_pid:
            yield "with hostPID, the sidecar would drain every worker on the node: turn that off"
        for worker in self._workers:
            for mount in worker.volume_mounts:
                # In most images, /var/run is a link to /run.
                path = PurePosixPath((mount.mount_path or "-").replace("/var/run", "/run", 1))
                if str(path) == RUN_DIR or (
                    PurePosixPath(RUN_DIR).is_relative_to(path) and pod.is_read_only(mount)
                ):
                    yield f"{worker.name} mounts a volume that is in the way of {RUN_DIR}: move that"
                if mount.name in settings.mount and "subPathExpr" in (mount.model_extra or ()):
                    yield f"the sidecar cannot follow {mount.name}'s subPathExpr: leave it out of --mount"
            for name in set(settings.mount) - {each.name for each in worker.volume_mounts}:
                yield f"{worker.name} mounts no volume {name}: correct --mount"

    def _leave_out(self, text: str) -> None:
        self.left_out.append(text)
        self._warn(text)

    def _warn_of_replicas(self) -> None:
        problems = scheduler_problem(self._pod), *node_name_problems(self._workload, self._workers)
        for problem in filter(None, problems):
            self._warn(problem)
        if self._pod.host_network:
            self._warn("it is on the host's network, so two such pods on a node need each their own --port")

    def _warn_of_sight(self) -> None:
        settings = self._settings
        if settings.tap:
            for problem in (
                one for each in self._workers for one in tap_problems(each, settings.image_pythonpath)
            ):
                self._leave_out(problem)
        elif not self._shares_pids and (why := why_not_shared(self._pod, self._workers, settings)):
            tap = "add --tap, or " * KINDS[settings.kind].has_tap
            self._warn(
                f"PIDs are not shared, as {why}; so its hook drains it, but the sidecar cannot see it: "
                f"{tap}say --pids shared if that is safe"
            )

    @cached_property
    def _resources(self) -> dict[str, Any]:
        settings = self._settings
        cpu = settings.sidecar_cpu, settings.sidecar_cpu_limit
        memory = settings.sidecar_memory, settings.sidecar_memory_limit
        return fitted(sidecar_resources(self._pod, {"cpu": cpu, "memory": memory}), self._pod, self._limits)

    def _user(self) -> dict[str, Any]:
        settings = self._settings
        if not self._shares_pids:
            return own_user(self._pod, self._workers, settings)
        user = workers_user(self._pod, self._workers, settings, self._warn)
        is_hidden = user.get("runAsUser") == 0 and any(each.has_capabilities for each in self._workers)
        if is_hidden and KINDS[settings.kind].has_tap and not settings.tap:
            self._warn(
                "the sidecar cannot look inside a root worker that has capabilities, so readiness and load "
                "rest on Celery's heartbeats: add --tap, or have the worker drop ALL"
            )
        return user

    def _sidekiq_timeout(self, grace_seconds: int) -> int | None:
        """Sidekiq's -t, if the manifest shows it. A small app's title hides that before the sidecar looks."""
        settings = self._settings
        timeouts = {each.timeout for one in self._workers for each in one.sidekiqs}
        if settings.sidekiq_timeout is not None or settings.kind != "sidekiq":
            return settings.sidekiq_timeout
        if len(timeouts) == 1 and None not in timeouts:
            return timeouts.pop()
        # Nothing will read it from the process. Whatever it is, the pod gave it no more time than this.
        before = self._own_grace_seconds
        return before if before < grace_seconds and not self._shares_pids else None

    @property
    def _new_grace_seconds(self) -> int | None:
        """The grace period to set. Scaling removes pods all day, and Kubernetes' 30 s would cut tasks off."""
        is_usual = self._pod.termination_grace_period_seconds in (None, DEFAULT_GRACE_SECONDS)
        is_scaled = bool(self._settings.scaled_object)
        return self._settings.grace_seconds or (SCALED_GRACE_SECONDS if is_usual and is_scaled else None)

    def _grace_seconds(self) -> int:
        given = self._new_grace_seconds or self._pod.termination_grace_period_seconds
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
        return [
            each.model_dump(by_alias=True, exclude_unset=True)
            for each in mounts
            if each.name in self._settings.mount
        ]

    def _wire(self, worker: Container, at: Path, changes: Changes, grace_seconds: int) -> bool:
        """Edit a worker's container. Returns whether it has been given the hook."""
        settings, has_siblings = self._settings, len(self._workers) > 1
        for name, probe in probes(settings, has_siblings=has_siblings).items():
            if name in worker.probes and settings.own_probes == "keep":
                if name == "livenessProbe":
                    self._leave_out(
                        f"{worker.name} keeps its liveness probe, so it is not restarted when it is stuck: "
                        "say --own-probes replace to use Headroom's"
                    )
            elif name == "readinessProbe" and any(each.runs_a_server for each in self._pod.containers):
                self._leave_out(
                    f"{worker.name} gets no readiness probe, since its pod also runs a server, which would "
                    "get no traffic while the broker is down: give the worker pods of its own"
                )
            elif probe:
                changes.put((*at, name), probe)
            else:
                changes.drop((*at, name))
        head_start = max(
            grace_seconds // 2, min(self._own_grace_seconds, grace_seconds) - _LEAST_DRAIN_SECONDS
        )
        if ours := hook(
            worker, settings, is_seen=self._shares_pids, has_siblings=has_siblings, head_start=head_start
        ):
            changes.put((*at, "lifecycle", "preStop"), ours)
        else:
            self._leave_out(
                f"{worker.name} keeps its preStop hook as it is, so the kubelet's SIGTERM is not held back: "
                "make that an exec hook, or say --own-prestop replace"
            )
        changes.put((*at, "volumeMounts", NAME), {"name": NAME, "mountPath": RUN_DIR})
        if settings.tap:
            load_tap(worker, at, changes, settings.image_pythonpath)
        return bool(ours)
