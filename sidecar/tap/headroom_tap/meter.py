"""Measures one run of a task: its CPU seconds, and where it has a process to itself, its memory.

The kernel keeps each process's highest resident size, so no peak is too brief to be seen. That mark is set
back before a run, and never after one, when Celery reads it for `worker_max_memory_per_child`.
"""

from __future__ import annotations

import re
import time
from collections import Counter
from contextlib import suppress
from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage
from typing import Callable, Optional, Tuple

RunUsage = Tuple[float, Optional[int], int]
"""A run's CPU seconds, the most bytes that it added to its process, and the bytes that it left behind."""
_SLIGHT_BYTES = 2**18
"""Until a process has grown by this much /proc is not read, so a tiny task pays next to nothing."""
_WARMING_RUNS = 3
"""What a name's first runs in a process leave behind is imports and caches, and not a leak."""


class ProcessMeter:
    """Measures the tasks of a process that runs one at a time."""

    def __init__(self) -> None:
        self._resident: int | None = None
        """The process's size when its mark was last set back. None if that is to be done again."""
        self._runs: Counter[object] = Counter()

    def run(self, name: object, task: Callable[[], object]) -> tuple[object, RunUsage | None]:
        """Run a task. Returns its result, and what it used."""
        if self._resident is None:
            with suppress(OSError):  # Denied to a worker that has changed its user.
                with open("/proc/self/clear_refs", "wb", buffering=0) as file:
                    file.write(b"5")
                self._resident = sizes()[1]
        cpu_before = _used()[0]
        result = task()
        try:
            return result, self._usage(name, cpu_before)
        except Exception:  # As for a soft time limit that has come just too late for the task.
            return result, None

    def _usage(self, name: object, cpu_before: float) -> RunUsage:
        before, (cpu, highest) = self._resident, _used()
        self._runs[name] += 1
        if before is None or highest - before <= _SLIGHT_BYTES:
            return cpu - cpu_before, before and max(0, highest - before), 0
        # That figure is never less than the size of the program that started this process, so ask again.
        self._resident, (highest, resident) = None, sizes()
        growth = (resident - before) * (self._runs[name] > _WARMING_RUNS)
        return cpu - cpu_before, max(0, highest - before), growth


class ThreadMeter:
    """Measures tasks that each have a thread. Their memory cannot be told apart."""

    def run(self, _name: object, task: Callable[[], object]) -> tuple[object, RunUsage]:
        """Run a task. Returns its result, and what it used."""
        before = time.thread_time()
        return task(), (time.thread_time() - before, None, 0)


def sizes() -> tuple[int, int]:
    """This process's highest and present resident size, in bytes. It raises OSError if they are not told."""
    with open("/proc/self/status", "rb", buffering=0) as file:
        if not (found := re.search(rb"VmHWM:\s*(\d+) kB\s+VmRSS:\s*(\d+)", file.read())):
            raise OSError("this kernel keeps no highest size")
    return 1024 * int(found[1]), 1024 * int(found[2])


def _used() -> tuple[float, int]:
    """The CPU seconds of this process and the programs that it has run, and its highest size."""
    own, children = getrusage(RUSAGE_SELF), getrusage(RUSAGE_CHILDREN)
    return own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime, 1024 * own.ru_maxrss
