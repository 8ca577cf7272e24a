"""Tells which of a pod's containers a process runs in, and which requests for a drain apply to it."""

from __future__ import annotations

import math
from typing import Mapping

WHOLE_POD = ""
"""In place of a container's id: a request is for every container, or a worker might be in any."""


def container_of(pid: int) -> str:
    """The id of a process's first mount, which no other live container has. WHOLE_POD if it cannot be read.

    Any user may read it, unlike the process's namespaces. `prestop.sh` and the liveness probe read it too.
    """
    try:
        with open(f"/proc/{pid}/mountinfo", "rb") as mounts:
            return mounts.readline().partition(b" ")[0].decode()
    except OSError:
        return WHOLE_POD


def earliest_for(container_id: str, times: Mapping[str, float]) -> float:
    """Of some times that are kept by container, the earliest that applies to this one. Infinite if none."""
    applying = (
        at for asker, at in times.items() if WHOLE_POD in (asker, container_id) or asker == container_id
    )
    return min(applying, default=math.inf)
