"""What the jobs of one aggregator replica share."""

from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

from aggregator.model.apps import App
from aggregator.model.errors import UnavailableError
from aggregator.model.snapshot import Snapshot
from aggregator.runtime.clock import Clock
from aggregator.runtime.latest_snapshot import LatestSnapshot
from aggregator.runtime.lease import Lease
from aggregator.runtime.scaled_objects import KnownScaledObjects
from aggregator.runtime.store import StateStore

T = TypeVar("T")


class AppState:
    """What a replica keeps of an app while that app's jobs stop and start."""

    def __init__(self, about: App) -> None:
        self.about, self.name = about, about.name
        self.clock = Clock()
        self.latest = LatestSnapshot()
        self.scaled_objects = KnownScaledObjects()
        self.shared_namespaces: Collection[str] = ()
        """Those of its namespaces that another app lists too."""


class Replica:
    """One app's state Redis, clock and latest snapshot, and this replica's claim on its lease."""

    def __init__(self, store: StateStore, app: AppState | None = None) -> None:
        self.store, self.app = store, app or AppState(App())
        self.clock, self.latest = self.app.clock, self.app.latest
        self.lease = Lease(store.redis, store.keys.lease)
        self.empty_keys = frozenset[str]()
        """Those of our keys that held nothing as the latest sample began."""

    def unless_empty(
        self, read: Callable[[], Awaitable[T]], nothing: Callable[[], T], *keys: str
    ) -> Callable[[], Awaitable[T]]:
        """A read of some keys that gives `nothing()`, with no round trip, while they are all empty."""

        async def read_if_needed() -> T:
            return nothing() if self.empty_keys.issuperset(keys) else await read()

        return read_if_needed

    def snapshot_if_leading(self) -> Snapshot:
        """The latest snapshot, for a job of the lease holder's. Raises UnavailableError on the others."""
        if not self.lease.held:
            raise UnavailableError("another replica holds the lease")
        return self.latest.current()
