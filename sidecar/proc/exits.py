"""How a process that is not our child has ended.

Only a parent may wait for a process. Linux 6.15 also tells anyone who holds a pidfd. Before that, the status
is in /proc from the exit until the parent reaps it, which a waiting thread is often quick enough to see.
"""

import ctypes
import fcntl
import os
import select
import struct
import sys
import threading
import weakref
from contextlib import suppress
from functools import cache

from sidecar.proc import procfs

_LIBC = ctypes.CDLL(None)
"""Loaded once: each loading makes a class, which only a full garbage collection frees."""
_PIDFD_OPEN = 434
"""The system call's number, on every architecture. Not every build of Python wraps it."""
_PIDFD_GET_INFO, _INFO_EXIT = 0xC040FF0B, 8
_INFO = struct.Struct("Q52xi")
"""The first and last fields of the kernel's pidfd_info: what it holds, and the wait status."""


class Exit:
    """Follows one process to its end."""

    def __init__(self, pid: int, *, trusts_proc: bool) -> None:
        """Begin to follow a process.

        Without `trusts_proc` a status in /proc is ignored, since it reads 0 where it is hidden.
        """
        self._pid = pid
        self._ticks = procfs.start_ticks(pid)
        self._trusts_proc = trusts_proc
        self._status: int | None = None
        self._pidfd = _LIBC.syscall(_PIDFD_OPEN, pid, 0) if sys.platform == "linux" else -1
        if self._pidfd >= 0:
            weakref.finalize(self, os.close, self._pidfd)
            _waiter().add(self._pidfd, self)

    def status(self) -> int | None:
        """The wait status of a process that has ended, or None if that is not known."""
        if self._status is None and (found := self._read()) is not None:
            self._status = found
        return self._status

    @property
    def awaits_reaping(self) -> bool:
        """Whether the process has ended, and its status cannot be read until its parent reaps it."""
        return self._status_in_proc() is not None and self.status() is None

    def _status_in_proc(self) -> int | None:
        return None if self._ticks is None else procfs.zombie_status(self._pid, self._ticks)

    def _read(self) -> int | None:
        if self._trusts_proc and (status := self._status_in_proc()) is not None:
            return status
        with suppress(OSError, ValueError):
            holds, status = _INFO.unpack(fcntl.ioctl(self._pidfd, _PIDFD_GET_INFO, _INFO.pack(_INFO_EXIT, 0)))
            return int(status) if holds & _INFO_EXIT else None
        return None


@cache
def kill_notices() -> tuple[int, int]:
    """The ends of a pipe that gets a byte whenever a signal ends a process that is being followed."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    return reader, writer


class _Waiter:
    """A thread that reads each status as soon as there is one."""

    def __init__(self) -> None:
        self._kills = kill_notices()[1]
        self._epoll = select.epoll()
        self._exits: weakref.WeakValueDictionary[int, Exit] = weakref.WeakValueDictionary()
        threading.Thread(target=self._run, name="exits", daemon=True).start()

    def add(self, pidfd: int, exit_: Exit) -> None:
        self._exits[pidfd] = exit_
        self._epoll.register(pidfd, select.EPOLLIN | select.EPOLLONESHOT)

    def _run(self) -> None:
        while True:
            for pidfd, _ in self._epoll.poll():
                status = exit_.status() if (exit_ := self._exits.get(pidfd)) else None
                if status is not None and os.WIFSIGNALED(status):
                    with suppress(BlockingIOError):
                        os.write(self._kills, b"\n")


_waiter = cache(_Waiter)
