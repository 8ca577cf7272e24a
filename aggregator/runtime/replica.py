"""What the jobs of one aggregator replica share."""

from aggregator.model.errors import UnavailableError
from aggregator.model.snapshot import Snapshot
from aggregator.runtime.clock import Clock
from aggregator.runtime.latest_snapshot import LatestSnapshot
from aggregator.runtime.lease import Lease
from aggregator.runtime.store import StateStore


class Replica:
    """This replica's state Redis, clock, claim on the lease and latest snapshot."""

    def __init__(self, store: StateStore) -> None:
        self.store = store
        self.clock = Clock()
        self.lease = Lease(store.redis, store.keys.lease)
        self.latest = LatestSnapshot()

    def snapshot_if_leading(self) -> Snapshot:
        """The latest snapshot, for a job of the lease holder's. Raises UnavailableError on the others."""
        if not self.lease.held:
            raise UnavailableError("another replica holds the lease")
        return self.latest.current()
