"""Adds the queues' slices to the history, on the lease holder."""

import asyncio
import logging
from collections.abc import Mapping
from copy import deepcopy

from aggregator.history.causes import Causes
from aggregator.history.recent import add_to_window, summary
from aggregator.history.slices import MAX_METERED_POOLS, complete
from aggregator.history.store import MINUTE, History, OpenHistory, queue_series
from aggregator.model.history import KEEP_SECONDS, RecentWaits
from aggregator.model.snapshot import Snapshot
from aggregator.queues.periods import Period
from aggregator.queues.records import MAX_METERED_QUEUES, QueueRecords
from aggregator.runtime.replica import Replica
from heartbeat.outages import Outage

log = logging.getLogger(__name__)

MAX_SERIES = MAX_METERED_QUEUES + MAX_METERED_POOLS
"""The most queues and pools with a history. Past this, those that went longest ago make room."""
HISTORY_SECONDS = 0.5
"""The pause between looks for a new slice. It adds to the lag of the measured wait."""


class HistoryJob:
    """Stores each slice once, whichever replica measured it."""

    def __init__(self, replica: Replica, records: QueueRecords) -> None:
        self.outage = Outage(log, "record the history")
        self._replica = replica
        self._records = records
        self._history = History(replica.store)
        self._causes = Causes()
        self._loaded: tuple[dict[str, OpenHistory], dict[str, RecentWaits]] | None = None
        self._stored: Mapping[str, Period] | None = None
        """The last slices that have been stored."""

    async def run(self) -> None:
        """Store the new slices. After a failure or another lease holder, it starts from what is stored."""
        loaded, self._loaded = self._loaded, None
        snapshot, sealed = self._replica.snapshot_if_leading(), list(self._records.sealed)
        if loaded is None:
            self._stored = None
            loaded = deepcopy(await self._history.open.read()), await self._history.recent_waits.read()
        stored = [place for place, each in enumerate(sealed) if each is self._stored]
        for slices in sealed[stored[0] + 1 if stored else 0 :]:
            await self._store(slices, snapshot, *loaded)
            self._stored = slices
        self._loaded = loaded

    async def _store(
        self,
        slices: Mapping[str, Period],
        snapshot: Snapshot,
        series: dict[str, OpenHistory],
        totals: dict[str, RecentWaits],
    ) -> None:
        changed, closed, summaries = await asyncio.to_thread(self._add, slices, snapshot, series, totals)
        # In this order, a failure at any point leaves the minute either open or closed, and loses nothing.
        await self._history.close_minutes(closed)
        until = max(each.minute.until for each in series.values())
        by_age = sorted(series, key=lambda name: -series[name].minute.until)
        removed = [
            name
            for place, name in enumerate(by_age)
            if place >= MAX_SERIES or until - series[name].minute.until > KEEP_SECONDS
        ]
        for name in removed:
            await self._history.forget(name)
            del series[name]
        await self._history.open.write(changed, removed=removed)
        gone = [queue for queue in totals if queue_series(queue) not in series]
        await self._history.recent_waits.write(summaries, removed=gone)
        for queue in gone:
            del totals[queue]

    def _add(
        self,
        slices: Mapping[str, Period],
        snapshot: Snapshot,
        series: dict[str, OpenHistory],
        totals: dict[str, RecentWaits],
    ) -> tuple[dict[str, OpenHistory], dict[str, Period], dict[str, RecentWaits]]:
        """Add one round of slices to the series that are still open.

        Returns the series that have changed, the minutes that have ended, and the queues' summaries.
        """
        completed = complete(slices, snapshot, self._causes.of(snapshot, slices))
        changed, closed, summaries = {}, {}, {}
        for name, new in completed.items():
            start = new.start // MINUTE * MINUTE
            present = series.setdefault(name, OpenHistory(Period(start, start)))
            if 0 < present.minute.until - new.start <= MINUTE:
                continue  # This slice is stored already. Any further ahead, the clock has gone back.
            if present.minute.start != start:
                closed[name], present.minute = present.minute, Period(start, start)
            present.minute.add(new)
            changed[name] = present
        for queue in slices:
            if found := changed.get(queue_series(queue)):
                add_to_window(found.recent, new := completed[queue_series(queue)])
                before = totals.get(queue) or RecentWaits(0)
                backlog = self._records.backlogs.get(queue, ())
                totals[queue] = summaries[queue] = summary(before, new, found.recent, backlog)
        return changed, closed, summaries
