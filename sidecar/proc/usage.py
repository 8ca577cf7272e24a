"""The memory and CPU of a worker with all its descendants."""

from collections.abc import Sequence
from contextlib import suppress

import psutil

from sidecar.proc.processes import Process

_INTERVAL_SECONDS = 10.0
"""The time between measurements. They are only shown, and one at each look would cost the sidecar CPU."""


class Usage:
    """The memory and CPU of some processes together."""

    def __init__(self, started_at: float) -> None:
        self._measured_at = started_at
        self._cpu_seconds = 0.0
        self.memory_bytes: int | None = None
        """Resident sizes added up. Pages shared after a fork count more than once: PSS is costly to read."""
        self.cpu_millicores: int | None = None

    def look(self, processes: Sequence[Process], now: float) -> None:
        """Measure these processes' memory and CPU again, if that is due."""
        elapsed = now - self._measured_at
        if self.memory_bytes is not None and elapsed < _INTERVAL_SECONDS:
            return
        memory, cpu_seconds = 0, 0.0
        for process in processes:
            with suppress(psutil.Error):
                memory += process.handle.memory_info().rss
                cpu_seconds += sum(process.handle.cpu_times()[:4])  # With the children that it has reaped.
        self.memory_bytes = memory
        self.cpu_millicores = max(0, round(1000 * (cpu_seconds - self._cpu_seconds) / max(elapsed, 0.1)))
        self._measured_at, self._cpu_seconds = now, cpu_seconds
