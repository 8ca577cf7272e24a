"""An aggregator on loopback."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from headroom.local.http import get
from headroom.local.keda import KedaClient
from headroom.local.processes import HEADROOM, LOOPBACK, Processes, free_port, wait_until


class LocalAggregator:
    """An aggregator process, and clients for its two ports."""

    def __init__(
        self,
        processes: Processes,
        redis_url: str,
        *flags: str,
        name: str = "aggregator",
        env: Mapping[str, str] | None = None,
        program: Sequence[str] = HEADROOM,
    ) -> None:
        self._processes = processes
        self.name = name
        self.http_port, self.grpc_port = free_port(), free_port()
        ports = [f"--host={LOOPBACK}", f"--http-port={self.http_port}", f"--grpc-port={self.grpc_port}"]
        store = [f"--redis-url={redis_url}"] if redis_url else []
        self.process = processes.start(name, [*program, "aggregator", *store, *ports, *flags], env)
        self.keda = KedaClient(self.grpc_port)

    def close(self) -> None:
        """Close the gRPC client."""
        self.keda.close()

    def wait_until_ready(self) -> None:
        """Wait for its readiness probe to pass."""
        wait_until(lambda: get(self.http_port, "/readyz")[0] == 200, f"the {self.name} to be ready")

    def api(self, name: str) -> dict[str, Any]:
        """The answer of /api/NAME, which is empty while the aggregator has none."""
        status, body = get(self.http_port, f"/api/{name}")
        return dict(json.loads(body)) if status == 200 else {}
