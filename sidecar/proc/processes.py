"""The pod's processes, followed from one look to the next."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from sidecar.proc import procfs
from sidecar.proc.exits import Exit
from sidecar.tap.headroom_tap import clock
from sidecar.tap.headroom_tap.container import container_of


@dataclass(eq=False, slots=True)
class Process:
    """One process, with what was read of it at the last look."""

    handle: psutil.Process
    parent: "Process | None"
    """Its parent when it was first seen, so that an orphan keeps its lineage."""
    ticks: int | None
    started_at: float
    status: procfs.Status | None = None
    command: tuple[str, ...] = ()
    alive: bool = True
    belongs_to_worker: bool = False
    """It descends from a worker and is none itself, so its command line is not read again."""
    is_known_worker: bool = False
    """It has said so itself, as a tap does, so nothing else about it needs to look like one."""
    is_known_slot: bool = False
    """It has been seen to be a worker's slot, whatever its tasks have done to it since."""

    @property
    def pid(self) -> int:
        """Its pid, in the sidecar's namespace."""
        return self.handle.pid

    @property
    def may_signal(self) -> bool:
        """Whether the kernel would let us signal it."""
        try:
            os.kill(self.pid, 0)
        except PermissionError:
            return False
        except ProcessLookupError:
            pass
        return True

    @property
    def container(self) -> "Process":
        """The first process of its container: the one that the kubelet signals."""
        return self.parent.container if self.parent else self

    @property
    def master(self) -> "Process | None":
        """Its parent, if that forked it from its own loaded program, and so could replace it at once."""
        return self.parent if self.parent and self.parent.alive and procfs.is_a_fork(self.pid) else None

    def send(self, number: int) -> bool:
        """Send it a signal. Returns whether that was delivered."""
        try:
            self.handle.send_signal(number)
        except psutil.Error:
            return False
        return True

    def ancestors(self) -> Iterator["Process"]:
        """Its parent, that one's parent, and so on."""
        process = self
        while process.parent:
            process = process.parent
            yield process

    def refresh(self) -> None:
        """Read its status and its command line again."""
        self.status = procfs.status(self.pid)
        if self.status and self.status.state in "ZX":
            self.alive = False
        elif not self.belongs_to_worker:
            # A command line changes with every exec, and with setproctitle.
            try:
                command = tuple(word.encode(errors="replace").decode() for word in self.handle.cmdline())
            except psutil.NoSuchProcess:
                self.alive = False
            except psutil.AccessDenied:
                pass
            else:
                self.command = command or self.command

    def follow_exit(self) -> Exit:
        """Begin to watch for how it ends."""
        # A count of sleeps shows that /proc is the kernel's, and not a sandbox's with no exit statuses.
        # A new fork may not have slept yet, so its ancestors' counts will do.
        is_detailed = any(each.status and each.status.sleeps for each in (self, *self.ancestors()))
        return Exit(self.pid, trusts_proc=is_detailed and bool(procfs.open_file(self.pid, 1)))


class ProcessTable:
    """The processes that the sidecar can see, or only those under one pid."""

    def __init__(self, *, under: int | None) -> None:
        self._under = under
        self._ours: dict[int, Process] = {}
        self._others: set[int] = set()

    def look(self) -> list[Process]:
        """The live processes, parents before their children."""
        pids = set(psutil.pids())
        self._others &= pids
        for pid in self._ours.keys() - pids:
            self._ours.pop(pid).alive = False
        for pid in pids - self._others - self._ours.keys():
            with suppress(psutil.Error):
                self._meet(pid)
        for process in self._ours.values():
            process.refresh()
        return [process for process in self._ours.values() if process.alive and process.pid != os.getpid()]

    def _meet(self, pid: int) -> Process | None:
        if pid in self._ours or pid in self._others or pid == 0:
            return self._ours.get(pid)
        handle = psutil.Process(pid)
        parent = None if pid == self._under else self._meet(handle.ppid())
        if parent is None and self._under not in (None, pid):
            self._others.add(pid)
            return None
        ticks = procfs.start_ticks(pid)
        started_at = clock.from_wall(handle.create_time()) if ticks is None else procfs.time_of(ticks)
        process = self._ours[pid] = Process(handle, parent, ticks, started_at)
        return process

    @property
    def sees_only_itself(self) -> bool:
        """Whether the pod shares no PID namespace. If it does, pid 1 is no ancestor of ours."""
        parent = self._ours.get(os.getppid())
        return self._under is None and (os.getpid() == 1 or bool(parent and parent.container.pid == 1))


class Origin(NamedTuple):
    """Which process a worker is, and when it and its container began."""

    id: str
    """Tells this run of the worker from any other in the pod."""
    pid: int
    ticks: int | None
    """Its start in the kernel's clock ticks, which tells it from a later process with its pid."""
    started_at: float
    container_started_at: float
    leads_container: bool
    """It is the process that the kubelet signals."""
    container: Process | None = None
    """Its container's first process, where the sidecar can see that."""
    container_id: str = ""
    """Tells its container from the pod's others. Empty if it is not known."""

    @classmethod
    def of(cls, process: Process) -> "Origin":
        """The origin of a process in the table."""
        run = f"{process.pid}-{process.ticks or round(process.started_at)}"
        times = process.started_at, process.container.started_at
        return cls(
            run,
            process.pid,
            process.ticks,
            *times,
            leads_container=process.parent is None,
            container=process.container,
            container_id=container_of(process.pid),
        )
