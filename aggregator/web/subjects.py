"""What a wait target is kept for: a pool, or a queue whose workers have no sidecar and so no pool."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from aggregator.history.store import pool_series, queue_series
from aggregator.model.snapshot import Snapshot


class Subject(NamedTuple):
    """A pool with its queues, or one queue by itself."""

    pool: str | None
    queues: Sequence[str]

    @property
    def series(self) -> str:
        """The name of its history."""
        return queue_series(self.queues[0]) if self.pool is None else pool_series(self.pool)

    def answers_for(self, snapshot: Snapshot) -> dict[str, float]:
        """Each queue whose waits count against it, with when it dropped that queue: infinite if never."""
        former = () if self.pool is None else snapshot.pools[self.pool].former_queues
        return dict.fromkeys(self.queues, math.inf) | dict(former)


def subjects_of(snapshot: Snapshot) -> list[Subject]:
    """Every pool, and then every queue that has none."""
    pools = (Subject(name, pool.queues) for name, pool in sorted(snapshot.pools.items()))
    alone = (name for name in sorted(snapshot.queues) if not snapshot.coverage.pools_serving([name]))
    return [*pools, *(Subject(None, (name,)) for name in alone)]
