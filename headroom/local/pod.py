"""A worker and its sidecar, started and deleted as the kubelet would."""

import time
from collections.abc import Mapping, Sequence

from headroom.local.http import get
from headroom.local.processes import HEADROOM, LOOPBACK, Child, Processes, free_port
from sidecar.run_dir import HOOK

_LAST_SECONDS = 2.0
"""What the kubelet leaves between SIGTERM and SIGKILL, even past the grace period."""


class LocalPod:
    """A worker's process and a sidecar's, with a run directory between them."""

    def __init__(
        self,
        processes: Processes,
        name: str,
        command: Sequence[str],
        *,
        env: Mapping[str, str],
        sidecar_flags: Sequence[str],
        sidecar_env: Mapping[str, str] | None = None,
        grace_seconds: float = 30,
        program: Sequence[str] = HEADROOM,
    ) -> None:
        self._processes = processes
        self._program = program
        self._sidecar_flags = sidecar_flags
        self._sidecar_env = sidecar_env
        self.name = name
        self.grace_seconds = grace_seconds
        self.port = free_port()
        self.run_dir = processes.folder / f"{name}.run"
        self._start(command, env)

    def _start(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self.worker = self._watched = self._processes.start(f"{self.name}.worker", command, env)
        self.sidecar = self.start_sidecar()

    def start_sidecar(self) -> Child:
        """Start the sidecar, as at first or after a kill."""
        flags = {
            "--pod-name": self.name,
            "--host": LOOPBACK,
            "--port": self.port,
            "--run-dir": self.run_dir,
            "--grace-seconds": self.grace_seconds,
            "--under": self._watched.pid,
        }
        command = [*self._program, "sidecar", *(f"{flag}={value}" for flag, value in flags.items())]
        return self._processes.start(
            f"{self.name}.sidecar", [*command, *self._sidecar_flags], self._sidecar_env
        )

    def is_ready(self) -> bool:
        """Whether its readiness probe passes."""
        return get(self.port, "/readyz")[0] == 200

    def start_hook(self) -> Child:
        """Start the worker's preStop hook."""
        return self._processes.start(f"{self.name}.hook", ["/bin/sh", self.run_dir / HOOK])

    def delete(self, *, with_hook: bool = True) -> None:
        """Run the hook, send SIGTERM and then SIGKILL, and return when the pod has gone."""
        deadline = time.monotonic() + self.grace_seconds
        if with_hook:
            hook = self.start_hook()
            while hook.poll() is None and self.worker.poll() is None and time.monotonic() < deadline:
                time.sleep(0.05)
            self._processes.kill(hook)
        for container in (self.worker, self.sidecar):
            self._processes.stop(container, max(deadline - time.monotonic(), _LAST_SECONDS))
