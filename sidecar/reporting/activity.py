"""Passes the workers' batches of activity on in the next few heartbeats."""

from collections import deque
from collections.abc import Iterable

from heartbeat.activity import Batch
from heartbeat.models import BEAT_SECONDS, MAX_HEARTBEAT_BYTES

_KEEP_SECONDS = 3.5 * BEAT_SECONDS
"""How long a batch is sent for: three heartbeats, so that it outlasts two that are lost or not read."""
_MOST_BYTES = MAX_HEARTBEAT_BYTES // 4
"""The size limit of all batches together, which must never make a heartbeat too large to be read."""


class RecentActivity:
    """The batches that are still to be sent."""

    def __init__(self, now: float) -> None:
        self._began_at = now
        self._number = 0
        self._batches: deque[tuple[int, float, str, str]] = deque()

    @property
    def usage(self) -> tuple[str, ...]:
        """The rows of usage of each batch that the last update returned."""
        return tuple(each[3] for each in self._batches)

    def update(self, new: Iterable[tuple[float, str, str]], now: float) -> tuple[Batch, ...]:
        """Add the new batches and drop the old ones. Returns those for this heartbeat."""
        for at, text, usage in sorted(new):
            if at >= self._began_at:  # An earlier run of this sidecar has sent the others.
                # From the time, so that the numbers go on rising after a restart.
                self._number = max(self._number + 1, round(1000 * now))
                self._batches.append((self._number, at, text, usage))
        batches = self._batches
        while batches and (
            abs(now - batches[0][1]) > _KEEP_SECONDS
            or sum(len(each[2]) + len(each[3]) for each in batches) > _MOST_BYTES
        ):
            batches.popleft()
        return tuple((number, round(now - at, 2), text) for number, at, text, _ in batches)
