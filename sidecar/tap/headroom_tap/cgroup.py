"""The limits of the worker's container, and how often it has run into them, under cgroup v1 or v2."""

from __future__ import annotations

import os
from contextlib import suppress

_ROOT = "/sys/fs/cgroup"
_NO_LIMIT_BYTES = 2**53
"""Version 1 gives a number beyond this for no limit."""


class Cgroup:
    """Reads this process's cgroup. Whatever cannot be read is None, or a count of 0."""

    def __init__(self) -> None:
        paths = {}
        for line in words_of("/proc/self/cgroup"):
            _, controllers, path = line.split(":", 2)
            paths.update(dict.fromkeys(controllers.split(","), path))
        self._memory, self._cpu = (_folder(name, paths) for name in ("memory", "cpu"))

    @property
    def memory_limit_bytes(self) -> int | None:
        """The memory past which the kernel kills a process."""
        limit = _numbers(self._memory, "memory.max", "memory.limit_in_bytes")
        return limit[0] if limit and limit[0] < _NO_LIMIT_BYTES else None

    @property
    def cpu_limit_millicores(self) -> int | None:
        """The CPU past which it is throttled."""
        numbers = _numbers(self._cpu, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        return 1000 * numbers[0] // numbers[1] if len(numbers) == 2 else None

    @property
    def oom_kills(self) -> int:
        """How many of its processes have been killed for memory."""
        return _count("oom_kill", self._memory, "memory.events", "memory.oom_control")

    @property
    def throttled_periods(self) -> tuple[int, int]:
        """The scheduler's periods in which it was throttled, and those in which it ran at all."""
        return _count("nr_throttled", self._cpu, "cpu.stat"), _count("nr_periods", self._cpu, "cpu.stat")


def words_of(*paths: str) -> list[str]:
    """The words in those of these files that can be read."""
    words = []
    for path in paths:
        with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
            words += file.read().split()
    return words


def _folder(controller: str, paths: dict[str, str]) -> str:
    """A controller's folder. A container has its own cgroup at the mount, whatever its path on the node."""
    mount = f"{_ROOT}/{controller}" if controller in paths else _ROOT
    folder = mount + paths.get(controller, paths.get("", ""))
    return folder if os.path.isdir(folder) else mount


def _numbers(folder: str, *names: str) -> list[int]:
    return [int(word) for word in words_of(*(f"{folder}/{name}" for name in names)) if word.isdigit()]


def _count(key: str, folder: str, *names: str) -> int:
    words = words_of(*(f"{folder}/{name}" for name in names))
    return int(dict(zip(words[::2], words[1::2])).get(key, 0))
