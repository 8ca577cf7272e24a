"""Redis's time, between one reading of it and the next. Every replica thus has the same clock."""

import time


class Clock:
    """The state Redis's clock, carried forward by this machine's monotonic one."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def set(self, now: float) -> None:
        """Take a new reading of Redis's time."""
        self._offset = now - time.monotonic()

    def now(self) -> float:
        """Redis's time, in seconds since 1970."""
        return time.monotonic() + self._offset
