"""What a worker's main thread is doing, told from where the kernel has it sleeping."""

from collections.abc import Collection
from dataclasses import dataclass

from sidecar.proc import procfs
from sidecar.proc.processes import Process


@dataclass(frozen=True, slots=True)
class MainThread:
    """One look at the main thread of a worker."""

    waits_in: str | None
    sleeps: int

    @classmethod
    def of(cls, process: Process) -> "MainThread":
        """Look at a process's main thread."""
        return cls(procfs.wait_channel(process.pid), process.status.sleeps if process.status else 0)

    @property
    def in_event_loop(self) -> bool:
        """Whether it waits in epoll, as a worker does while it consumes."""
        return self._waits_in("ep_poll", "epoll")

    @property
    def awaits_children(self) -> bool:
        """Whether it sleeps as a prefork worker does while it waits for its last tasks."""
        return self._waits_in("nanosleep", "do_wait", "do_select")

    @property
    def in_select_or_poll(self) -> bool:
        """Whether it waits in select or poll, on a kernel with one name for both.

        Old Pythons sleep in select.
        """
        return self._waits_in("poll_schedule_timeout")

    @property
    def awaits_threads(self) -> bool:
        """Whether it waits on a lock, as a threads worker does while it joins its pool."""
        return self._waits_in("futex")

    def _waits_in(self, *names: str) -> bool:
        return any(name in (self.waits_in or "") for name in names)


def waits_for_broker(pid: int, sockets: Collection[str]) -> bool | None:
    """Whether a main thread in epoll waits on the epoll that holds its broker's `sockets`, and not a task's.

    None if it could be either: Yama may hide which, and sockets to SQS come and go.
    """
    epolls = procfs.epolls(pid) or {}
    celerys = {each for each, files in epolls.items() if not set(files.values()).isdisjoint(sockets)}
    # kombu keeps several that are empty.
    if len(epolls) == 1 or not any(files for each, files in epolls.items() if each not in celerys):
        return True
    call = procfs.blocked_read(pid)  # epoll_wait() has its descriptor first, as read() does.
    return call[0] in celerys if call and celerys and call[0] in epolls else None
