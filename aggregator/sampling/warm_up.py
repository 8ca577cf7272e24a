"""When the aggregator has been reading for long enough that a worker it has not heard is really absent."""

from heartbeat.models import BEAT_SECONDS

_LISTENING_SECONDS = BEAT_SECONDS + 0.5
"""Every sidecar and worker sends a heartbeat within this long."""
_MOST_WAIT_FOR_REPLIES_SECONDS = 8.0
"""Enough for a second try at each worker. One that never replies must not keep KEDA waiting."""
_MOST_WAIT_FOR_BROKER_SECONDS = 60.0
"""After this long, the held tasks that are still unread are estimated."""


class WarmUp:
    """The time since the last gap in what the aggregator reads and hears."""

    def __init__(self, since: float, subscription: object) -> None:
        self.since, self.subscription = since, subscription
        self.is_over = False

    def update(self, now: float, *, has_read_broker: bool, has_heard_workers: bool) -> None:
        """End the warm-up, if all has been heard or has been waited for long enough."""
        elapsed = now - self.since
        self.is_over |= (
            elapsed >= _LISTENING_SECONDS
            and (has_read_broker or elapsed >= _MOST_WAIT_FOR_BROKER_SECONDS)
            and (has_heard_workers or elapsed > _MOST_WAIT_FOR_REPLIES_SECONDS)
        )
