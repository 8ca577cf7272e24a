"""Counts the drains that this replica sees end. A pool's own record keeps only its latest."""

from collections import Counter

from aggregator.runtime.latest_snapshot import LatestSnapshot
from heartbeat.exposition import Families
from heartbeat.models import Outcome

_CLEAN, _PRESUMED_CLEAN = "clean", "presumed_clean"


class DrainCounts:
    """Counters of drains and of the tasks that they could not wait for, by pool."""

    def __init__(self) -> None:
        self._counted: dict[tuple[str, str], Counter[str]] = {}
        self._pools: dict[str, tuple[Counter[str], Counter[str]]] = {}
        """Drains by their worst outcome, and tasks by theirs."""

    async def update(self, latest: LatestSnapshot) -> None:
        """Count the outcomes that are new in the latest snapshot."""
        snapshot = latest.current()
        self._pools = {name: self._pools.get(name) or (Counter(), Counter()) for name in snapshot.pools}
        before, self._counted = self._counted, {}
        for pod in snapshot.fleet.pods_where(lambda shape: shape.has_news):
            if pod.drain and pod.drain.outcome and pod.shape.pool in self._pools:
                key, fates = (pod.id, pod.drain.id), +Counter(pod.drain.outcome.by_fate)
                drains, tasks = self._pools[pod.shape.pool]
                mildest = _PRESUMED_CLEAN if pod.drain.outcome.estimated else _CLEAN
                drains[[mildest, *fates][-1]] += key not in before
                # An outcome that was given at the deadline may grow.
                tasks += fates - before.get(key, Counter())
                self._counted[key] = fates | before.get(key, Counter())

    def add_to(self, families: Families) -> None:
        """Add the counters to a scrape."""
        fates = Outcome().by_fate
        for pool, (drains, tasks) in self._pools.items():
            for outcome in (_CLEAN, _PRESUMED_CLEAN, *fates):
                meaning = (
                    "Finished drains, by pool and worst outcome. presumed_clean: its tasks were not seen."
                )
                families.add("drains_total", meaning, drains[outcome], pool=pool, outcome=outcome)
            for outcome in fates:
                meaning = "Tasks still running at a drain's deadline, by pool and outcome."
                families.add("drain_tasks_total", meaning, tasks[outcome], pool=pool, outcome=outcome)
