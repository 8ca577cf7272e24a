"""Tells which of a pod's containers a process runs in."""

from __future__ import annotations


def container_of(pid: int) -> str:
    """The id of a process's first mount, which no other live container has. Empty if it cannot be read.

    Any user may read it, unlike the process's namespaces. `prestop.sh` and the liveness probe read it too.
    """
    try:
        with open(f"/proc/{pid}/mountinfo", "rb") as mounts:
            return mounts.readline().partition(b" ")[0].decode()
    except OSError:
        return ""
