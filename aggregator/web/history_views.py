"""The answers that read the history in Redis: /api/tasks, /api/report and /api/history."""

import asyncio
from collections.abc import Mapping, Sequence

from pydantic import BaseModel, Field, TypeAdapter

from aggregator.history.attainment import read_attainment
from aggregator.history.costs import Billed, read_costs
from aggregator.history.store import History, OpenHistory, queue_series
from aggregator.model.history import KEEP_SECONDS
from aggregator.model.snapshot import Snapshot
from aggregator.queues.periods import Period, sum_of
from aggregator.runtime.replica import Replica
from aggregator.runtime.view_thread import in_view_thread
from aggregator.web.subjects import subjects_of
from aggregator.web.task_figures import read_tasks
from aggregator.web.views import Json, attainment_view
from heartbeat.outages import Outage
from heartbeat.readings import Name


class _Query(BaseModel):
    hours: float = Field(24, gt=0, le=KEEP_SECONDS / 3600)
    queue: Name = ""


_PERIODS = TypeAdapter(list[Period])


class HistoryViews:
    """Answers from the stored history, which is the same on every replica."""

    def __init__(self, replica: Replica, task_outage: Outage) -> None:
        self._latest = replica.latest
        self._history = History(replica.store)
        self._task_outage = task_outage
        self._one_at_a_time = asyncio.Lock()

    async def read(self, name: str, query: Mapping[str, str]) -> Json:
        """The answer of /api/NAME. Raises ValidationError, UnavailableError or one of FAILURES."""
        view = {"tasks": self._tasks, "report": self._report, "history": self._queue_history}[name]
        asked = _Query.model_validate(dict(query))
        async with self._one_at_a_time:  # A report on a large fleet reads megabytes.
            return await view(self._latest.current(), asked, await self._history.open.read())

    async def _tasks(self, snapshot: Snapshot, _: _Query, series: Mapping[str, OpenHistory]) -> Json:
        warnings = [self._task_outage.description] if self._task_outage.description else []
        return {"tasks": await read_tasks(self._history, series, snapshot), "warnings": warnings}

    async def _report(self, snapshot: Snapshot, query: _Query, series: Mapping[str, OpenHistory]) -> Json:
        since, pools, billed = snapshot.now - 3600 * query.hours, [], []
        wholes: dict[str, Period] = {}

        async def read(name: str) -> Sequence[Period]:
            periods = await self._history.read(name, series.get(name), since=since, now=snapshot.now)
            wholes[name] = await in_view_thread(sum_of, periods)
            return periods

        for each in subjects_of(snapshot):
            queues = each.answers_for(snapshot)
            found = await read_attainment(each.series, queues, snapshot, read)
            if found.observed_hours or found.worst_periods:
                pools.append(each._asdict() | attainment_view(found))
                billed.append(Billed(each.pool, queues, wholes[each.series]))
        costs = [each._asdict() for each in await read_costs(billed, snapshot, wholes, read)]
        return {"pools": pools, "costs": costs, "since": round(since), "until": round(snapshot.now)}

    async def _queue_history(
        self, snapshot: Snapshot, query: _Query, series: Mapping[str, OpenHistory]
    ) -> Json:
        key, since = queue_series(query.queue), snapshot.now - 3600 * query.hours
        periods = await self._history.read(key, series.get(key), since=since, now=snapshot.now)
        prefix = queue_series("")
        return {
            "history": _PERIODS.dump_python(periods, mode="json"),
            "queues": sorted(name.removeprefix(prefix) for name in series if name.startswith(prefix)),
        }
