"""What Linux tells about a process and psutil does not.

Every function gives None where the kernel has no answer or refuses one: the process has gone, it belongs
to another user, or this is not Linux.
"""

import os
import re
import stat
import time
from contextlib import suppress
from dataclasses import dataclass

from sidecar.tap.headroom_tap import clock

_STATUS = re.compile(
    r"State:\s+(\S).*SigIgn:\s+(\w+)\nSigCgt:\s+(\w+)(?:.*\nvoluntary_ctxt_switches:\s+(\d+))?", re.DOTALL
)
_FORKED_WITHOUT_EXEC = 0x40
"""The kernel's flag PF_FORKNOEXEC."""


@dataclass(frozen=True, slots=True)
class Status:
    """The parts of /proc/PID/status that we use."""

    state: str
    ignored: int
    caught: int
    sleeps: int
    """How often the main thread has gone to sleep. It moves whenever the thread wakes and waits again."""

    def catches(self, *signals: int) -> bool:
        """Whether it has a handler for each of these signals."""
        return all(self.caught >> (number - 1) & 1 for number in signals)

    def ignores(self, number: int) -> bool:
        """Whether it ignores this signal."""
        return bool(self.ignored >> (number - 1) & 1)


def status(pid: int) -> Status | None:
    """A process's state and its handling of signals."""
    found = _STATUS.search(_read(pid, "status") or "")
    return found and Status(found[1], int(found[2], 16), int(found[3], 16), int(found[4] or 0))


def wait_channel(pid: int) -> str | None:
    """The kernel function in which the main thread sleeps. None also while it runs."""
    name = _read(pid, "wchan")
    return None if name in ("0", "") else name


def seconds_starved(pid: int) -> float | None:
    """How long the main thread has waited for a CPU, in all."""
    words = (_read(pid, "schedstat") or "").split()
    return int(words[1]) / 1e9 if words else None


def start_ticks(pid: int) -> int | None:
    """When a process started, in clock ticks since boot."""
    text = _read(pid, "stat")
    return int(text.rpartition(")")[2].split()[19]) if text else None


def is_a_fork(pid: int) -> bool:
    """Whether a process still runs the program of the one that forked it."""
    text = _read(pid, "stat")
    return bool(text and int(text.rpartition(")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)


def inner_pid(pid: int) -> int | None:
    """The pid that the process knows itself by, should it be in a namespace below ours."""
    found = re.search(r"NSpid:.*\s(\d+)\n", _read(pid, "status") or "")
    return int(found[1]) if found else None


def ticks_at(when: float) -> float:
    """A time on the tap's clock, in clock ticks since boot."""
    return (when - time_of(0)) * os.sysconf("SC_CLK_TCK")


def time_of(ticks: int) -> float:
    """Clock ticks since boot, on the tap's clock. psutil's is too coarse to order a start and a drain."""
    return clock.now() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")


def open_file(pid: int, descriptor: int) -> str | None:
    """What one of a process's descriptors refers to."""
    try:
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    except OSError:
        return None


def polled_files(pid: int) -> dict[int, str] | None:
    """The open files that the process has handed to epoll, by descriptor."""
    if (found := epolls(pid)) is None:
        return None
    return {descriptor: name for files in found.values() for descriptor, name in files.items()}


def epolls(pid: int) -> dict[int, dict[int, str]] | None:
    """The open files that each of a process's epolls holds. Both are by descriptor."""
    if (files := open_files(pid)) is None:
        return None
    found = {}
    for epoll, name in files.items():
        if "eventpoll" in name and (text := _read(pid, f"fdinfo/{epoll}")) is not None:
            held = map(int, re.findall(r"tfd:\s+(\d+)", text))
            found[epoll] = {each: files[each] for each in held if each in files}
    return found


def has_loaded(pid: int, library: str) -> bool:
    """Whether a process has loaded a library whose path has this text in it."""
    return library in (_read(pid, "maps") or "")


def _read(pid: int, name: str) -> str | None:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return None


def blocked_read(pid: int) -> tuple[int, int] | None:
    """The descriptor that a blocked read() waits on, and how much it asked for."""
    words = (_read(pid, "syscall") or "").split()
    return (int(words[1], 16), int(words[3], 16)) if len(words) > 3 else None


def zombie_status(pid: int, ticks: int) -> int | None:
    """The wait status of the process that started then, if it has ended and not yet been reaped."""
    fields = (_read(pid, "stat") or "").rpartition(")")[2].split()
    return int(fields[49]) if len(fields) > 49 and fields[0] in "ZX" and int(fields[19]) == ticks else None


def open_files(pid: int) -> dict[int, str] | None:
    """What each of a process's descriptors refers to."""
    try:
        descriptors = list(map(int, os.listdir(f"/proc/{pid}/fd")))
    except OSError:
        return None
    return {descriptor: open_file(pid, descriptor) or "" for descriptor in descriptors}


def pipes_read(pid: int) -> set[str]:
    """The pipes that a process has open for reading."""
    found = set()
    for descriptor, name in (open_files(pid) or {}).items():
        with suppress(OSError):
            if name.startswith("pipe:") and os.lstat(f"/proc/{pid}/fd/{descriptor}").st_mode & stat.S_IRUSR:
                found.add(name)
    return found


def thread_names(pid: int) -> list[str]:
    """The name of each of a process's threads."""
    with suppress(OSError):
        threads = os.listdir(f"/proc/{pid}/task")
        return [(_read(pid, f"task/{each}/comm") or "").strip() for each in threads]
    return []
