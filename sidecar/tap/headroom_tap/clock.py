"""The clock that the tap and the sidecar share. Unlike the time of day, it never steps."""

import time

_ORIGIN = 1e9
"""Keeps every reading far above 0, which stands for "never"."""


def now() -> float:
    """The seconds since an arbitrary moment, which is the same for every process on this machine."""
    return _ORIGIN + time.monotonic()


def from_wall(timestamp: float) -> float:
    """A time of day, on this clock."""
    return timestamp - time.time() + now()
