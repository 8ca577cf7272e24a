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
        """Its queues, and those that it once had, each with until when their waits count against it."""
        former = {} if self.pool is None else snapshot.coverage.former_queues(self.pool)
        return dict.fromkeys(self.queues, math.inf) | former


def subjects_of(snapshot: Snapshot) -> list[Subject]:
    """Every pool, and then every queue that no pool answers for."""
    pools = [Subject(name, pool.queues) for name, pool in sorted(snapshot.pools.items())]
    pooled = {name for each in pools for name, at in each.answers_for(snapshot).items() if at == math.inf}
    return [*pools, *(Subject(None, (name,)) for name in sorted(snapshot.queues.keys() - pooled))]
