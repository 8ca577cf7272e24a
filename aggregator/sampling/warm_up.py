"""When the aggregator has been reading for long enough that a worker it has not heard is really absent."""

from heartbeat.models import BEAT_SECONDS

_LISTENING_SECONDS = BEAT_SECONDS + 0.5
"""Every sidecar and worker sends a heartbeat within this long."""
_MOST_WAIT_FOR_REPLIES_SECONDS = 8.0
"""How long to wait once no further worker has its turn. That is enough for a second try at each."""
_MOST_SECONDS = 60.0
"""After this long, the held tasks that are still unread are estimated, and no worker is waited for."""


class WarmUp:
    """The time since the last gap in what the aggregator reads and hears."""

    def __init__(self, since: float, subscription: object) -> None:
        self.since, self.subscription = since, subscription
        self.is_over = False
        self._awaited, self._progress_at = 0, since

    def update(self, now: float, *, has_read_broker: bool, awaited_workers: int) -> None:
        """End the warm-up, if all has been heard or has been waited for long enough."""
        self._progress_at = now if awaited_workers < self._awaited else self._progress_at
        self._awaited, elapsed = awaited_workers, now - self.since
        has_heard_workers = not awaited_workers or now - self._progress_at > _MOST_WAIT_FOR_REPLIES_SECONDS
        is_complete = elapsed >= _LISTENING_SECONDS and has_read_broker and has_heard_workers
        self.is_over |= is_complete or elapsed >= _MOST_SECONDS
