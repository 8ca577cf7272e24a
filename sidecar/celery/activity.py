"""What a worker's processes are doing, told from where the kernel has them sleeping."""

from collections.abc import Sequence
from dataclasses import dataclass

from sidecar.proc import procfs
from sidecar.proc.processes import Process

_LENGTH_PREFIX_BYTES = 4
"""An idle child's read asks for just the length of its next task."""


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
        """Whether it waits in either, on a kernel with one name for both. Old Pythons sleep in select."""
        return self._waits_in("poll_schedule_timeout")

    @property
    def awaits_threads(self) -> bool:
        """Whether it waits on a lock, as a threads worker does while it joins its pool."""
        return self._waits_in("futex")

    def _waits_in(self, *names: str) -> bool:
        return any(name in (self.waits_in or "") for name in names)


def count_busy(slots: Sequence[Process], descendants: Sequence[Process]) -> int | None:
    """How many prefork children run a task. None where the kernel does not say where they sleep."""
    channels = [procfs.wait_channel(slot.pid) for slot in slots]
    if not any(channels) and any(slot.status and slot.status.state == "S" for slot in slots):
        return None
    parents = {process.parent for process in descendants}
    return sum(
        not _awaits_task(slot, channel, has_subprocess=slot in parents)
        for slot, channel in zip(slots, channels, strict=True)
    )


def _awaits_task(slot: Process, channel: str | None, *, has_subprocess: bool) -> bool:
    if channel is None or not ("pipe_read" in channel or "pipe_wait" in channel):
        return False
    # A task that waits for a subprocess's output reads a pipe too, but asks for more than a length prefix.
    return not has_subprocess or procfs.bytes_awaited(slot.pid) == _LENGTH_PREFIX_BYTES
