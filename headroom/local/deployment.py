"""Local pods, kept at a number of replicas."""

import time
from collections.abc import Mapping, Sequence
from threading import Thread

from headroom.local.ledger import Ledger
from headroom.local.pod import LocalPod
from headroom.local.processes import Processes

SLOTS = 4
_ONCE_LAID_OUT = 'until [ -e "$0/uid" ]; do sleep 0.05; done; PYTHONPATH="$0/tap:${PYTHONPATH:-.}" exec "$@"'
"""Starts a worker with the tap, once its sidecar has put that in place."""


class LocalDeployment:
    """Starts and deletes local pods, and counts their time."""

    def __init__(
        self,
        processes: Processes,
        ledger: Ledger,
        redis_url: str,
        *,
        is_tapped: bool = False,
        flags: Sequence[str] = (),
        pool: str = "worker",
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.slots, self.env, self._pool = SLOTS, dict(env or {}), pool
        self._is_tapped, self._flags = is_tapped, flags
        self._processes = processes
        self._ledger = ledger
        self._redis_url = redis_url
        self._deletions: list[Thread] = []
        self._created = 0
        self._counted_at = time.monotonic()
        self.pods: list[LocalPod] = []
        self.pod_seconds = 0.0

    @property
    def terminating(self) -> int:
        """The pods that are being deleted."""
        return sum(deletion.is_alive() for deletion in self._deletions)

    def scale_to(self, replicas: int) -> None:
        """Start or delete pods. The newest goes first, busy or not."""
        now = time.monotonic()
        self.pod_seconds += (now - self._counted_at) * (len(self.pods) + self.terminating)
        self._counted_at = now
        while len(self.pods) < replicas:
            name, self._created = f"{self._pool}-{self._created}", self._created + 1
            command = [*self._ledger.worker_command(name, self.slots), *self._flags]
            flags = [f"--redis-url={self._redis_url}", f"--kind={self._ledger.kind}"]
            env = self._ledger.worker_env() | self.env
            if self._is_tapped:
                run_dir = self._processes.folder / f"{name}.run"
                command = ["/bin/sh", "-c", _ONCE_LAID_OUT, str(run_dir), *command]
                flags.append("--prefetch=fit")
            self.pods.append(LocalPod(self._processes, name, command, env=env, sidecar_flags=flags))
        while len(self.pods) > replicas:
            self._deletions.append(Thread(target=self.pods.pop().delete, daemon=True))
            self._deletions[-1].start()
