"""What the whole worker uses, with its children and the programs that they run.

heartbeat/usage.py has the meaning of each figure.
"""

from __future__ import annotations

import os
from collections import defaultdict, deque
from contextlib import suppress

from .cgroup import Cgroup, words_of
from .meter import sizes

LOOK_SECONDS = 10.0
"""The time between two looks. Each takes about a millisecond for 100 MiB."""
_LOOKS_KEPT = 6
"""A peak is reported for a minute, so that no scrape misses it."""
_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")


class WorkerUsage:
    """Measures the worker's processes, from the tap's thread."""

    def __init__(self) -> None:
        self.facts: dict[str, object] = {}
        self._cgroup = Cgroup()
        self._oom_kills = self._oom_kills_at_last_look = self._cgroup.oom_kills
        self._looked_at = self._cpu_seconds = 0.0
        self._waited: dict[int, int] = {}
        """By pid: the nanoseconds for which it has waited for a core."""
        self._periods = self._cgroup.throttled_periods
        self._sizes: deque[int] = deque(maxlen=_LOOKS_KEPT)
        self._peaks: deque[int] = deque(maxlen=_LOOKS_KEPT)
        self.largest_run_bytes = 0
        """The most that one run has added since the last look."""

    def take_oom_kill(self) -> bool:
        """Whether the kernel has killed a process for memory that no earlier call has accounted for."""
        is_new = self._cgroup.oom_kills > self._oom_kills
        self._oom_kills += is_new
        return is_new

    def look(self, now: float) -> None:
        """Measure again, if that is due."""
        if (seconds := now - self._looked_at) < LOOK_SECONDS and self.facts:
            return
        with suppress(OSError):  # As when a task has used up the descriptors. The next tick tries again.
            cpu_by_pid = _own_processes()
            self.facts = {**self._memory(list(cpu_by_pid)), **self._cpu(cpu_by_pid, seconds)}
            self._looked_at = now
            # A kill that has ended no task by now, as of a subprocess, explains no later one.
            self._oom_kills = max(self._oom_kills, self._oom_kills_at_last_look)
            self._oom_kills_at_last_look = self._cgroup.oom_kills

    def _memory(self, pids: list[int]) -> dict[str, object]:
        words = words_of(*(f"/proc/{pid}/smaps_rollup" for pid in pids))
        self._sizes.append(1024 * sum(int(size) for key, size in zip(words, words[1:]) if key == "Pss:"))
        self._peaks.append(max(self._sizes[-1], min(self._sizes) + self.largest_run_bytes))
        self.largest_run_bytes = 0
        main = 0
        with suppress(OSError):
            main = sizes()[1]
        return {
            "memory_bytes": self._sizes[-1] or None,
            "peak_memory_bytes": max(self._peaks),
            "main_process_bytes": main,
            "memory_limit_bytes": self._cgroup.memory_limit_bytes,
        }

    def _cpu(self, cpu_by_pid: dict[int, float], seconds: float) -> dict[str, object]:
        waited = {pid: int(each) for pid in cpu_by_pid for each in words_of(f"/proc/{pid}/schedstat")[1:2]}
        starved = sum(each - self._waited.get(pid, 0) for pid, each in waited.items()) / 1e9
        used, periods = sum(cpu_by_pid.values()), self._cgroup.throttled_periods
        throttled, ran = (now - before for now, before in zip(periods, self._periods))
        facts: dict[str, object] = {"cpu_limit_millicores": self._cgroup.cpu_limit_millicores}
        if self.facts:
            facts["cpu_millicores"] = max(0, round(1000 * (used - self._cpu_seconds) / seconds))
            facts["starved_millicores"] = max(0, round(1000 * starved / seconds))
            facts["throttled_percent"] = round(100 * throttled / max(1, ran))
        self._waited, self._cpu_seconds, self._periods = waited, used, periods
        return facts


def _own_processes() -> dict[int, float]:
    """This process and its descendants, each with its CPU seconds and its reaped children's."""
    children, cpu = defaultdict(list), {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read().rpartition(b")")[2].split()
            children[int(fields[1])].append(pid)
            cpu[pid] = sum(map(int, fields[11:15])) / _TICKS_A_SECOND
    own = [os.getpid()]
    for pid in own:
        own += children.pop(pid, ())
    return {pid: cpu.get(pid, 0) for pid in own}
