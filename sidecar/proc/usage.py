"""The memory and CPU of a worker with all its descendants."""

from collections.abc import Sequence
from contextlib import suppress

import psutil

from sidecar.proc.processes import Process

_INTERVAL_SECONDS = 10.0
"""The time between measurements. One at each look would cost the sidecar CPU."""
_CHANGE = 0.05
"""Which pages are shared is costly to read, so that waits until the memory has changed by this much."""


class Usage:
    """The memory and CPU of some processes together."""

    def __init__(self, started_at: float) -> None:
        self._measured_at = started_at
        self._cpu_seconds = 0.0
        self.memory_bytes: int | None = None
        """A page that is shared after a fork counts once, unless the processes are another user's."""
        self._resident_bytes = self._shared_bytes = 0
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
        if len(processes) > 1 and abs(memory - self._resident_bytes) > _CHANGE * memory:
            self._resident_bytes = memory
            self._shared_bytes = sum(map(_counted_twice, processes))
        self.memory_bytes = max(0, memory - self._shared_bytes * (len(processes) > 1))
        self.cpu_millicores = max(0, round(1000 * (cpu_seconds - self._cpu_seconds) / max(elapsed, 0.1)))
        self._measured_at, self._cpu_seconds = now, cpu_seconds


def _counted_twice(process: Process) -> int:
    """The part of a process's resident size that other processes have their share of."""
    with suppress(psutil.Error):
        sizes = process.handle.memory_full_info()
        return int(sizes.rss - sizes.pss)
    return 0
