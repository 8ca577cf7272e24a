"""Whether each pool keeps its wait target: just now, and over the last day."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence

from aggregator.history.attainment import Attainment, read_attainment
from aggregator.history.store import History
from aggregator.model.snapshot import Snapshot
from aggregator.queues.periods import Period
from aggregator.scaling.sizing import pods_in, queue_size
from aggregator.web.dashboard.query import RANGES, Query, by_field, page_of
from aggregator.web.subjects import Subject
from aggregator.web.views import Json

_ROWS = 8
"""Pools on one page of the overview: few enough for the verdict to be on the first screen too."""
_READING_SECONDS = 0.25
"""The most that one request spends on the pools' days. A large fleet's take a few requests."""
_FRESH_SECONDS, _FRESH_SECONDS_FOR_EACH = 5.0, 0.6
"""How long a day's figures are kept, and how much longer for each pool: a hundred times what one costs."""
_STANDINGS = ("missing", "missed", "unknown", "met", "idle", "no target")


class Days:
    """The last day of each pool, kept between requests."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._known: dict[str, tuple[float, Attainment]] = {}

    async def read(self, subjects: Sequence[Subject], snapshot: Snapshot) -> Mapping[str, Attainment]:
        """Each subject's attainment over the last day, by series.

        The stalest are read again, as far as the time allows.
        """
        began_at, now = time.monotonic(), snapshot.now
        self._known = known = {
            each.series: self._known[each.series] for each in subjects if each.series in self._known
        }
        ages = {
            each.series: began_at - known[each.series][0] if each.series in known else math.inf
            for each in subjects
        }

        async def read(series: str) -> Sequence[Period]:
            present = (await self._history.open.read_some([series])).get(series)
            return await self._history.read_coarsely(series, present, since=now - RANGES["day"], now=now)

        fresh = max(_FRESH_SECONDS, _FRESH_SECONDS_FOR_EACH * len(subjects))
        for each in sorted(subjects, key=lambda each: -ages[each.series]):
            if ages[each.series] < fresh or time.monotonic() - began_at > _READING_SECONDS:
                break
            day = await read_attainment(each.series, each.answers_for(snapshot), snapshot, read)
            known[each.series] = began_at, day
        return {series: day for series, (_, day) in known.items()}


def promise_page(
    subjects: Sequence[Subject], days: Mapping[str, Attainment], snapshot: Snapshot, query: Query
) -> Json:
    """One page of the pools, the worst first."""
    return page_of(
        [_row(each, days.get(each.series), snapshot) for each in subjects],
        query,
        orders={
            "name": lambda row: row["name"],
            "standing": lambda row: (
                _STANDINGS.index(row["standing"]),
                -row["share_of_target"],
                row["within_target"] or 0,
            ),
            **{name: by_field(name) for name in ("p95", "within_target", "pod_hours", "pods")},
        },
        usual_sort="standing",
        text=lambda row: " ".join((row["name"], row["standing"], *row["queues"])),
        size=_ROWS,
    )


def present_wait(queues: Sequence[str], snapshot: Snapshot) -> Json:
    """The measured p95 and the target of whichever of these queues is furthest over its own."""
    found = [{"p95": None, "target": None, "estimated": False, "share_of_target": 0.0}]
    for name in filter(snapshot.queues.__contains__, queues):
        measured, target = snapshot.measured_wait(name), snapshot.coverage.target_wait(name)
        stalled = snapshot.queues[name].stalled_seconds
        # A queue that starts nothing has no p95, and its oldest task has waited at least this long.
        p95 = max(measured.p95 if measured else 0, stalled) if measured or stalled else None
        share = (p95 or 0) / target if target else 0
        found.append(
            {
                "p95": p95,
                "target": target,
                "estimated": bool(stalled or (measured and measured.estimated)),
                "share_of_target": share,
            }
        )
    return max(
        found, key=lambda each: (each["share_of_target"], each["target"] is not None, each["p95"] or 0)
    )


def is_busy(queues: Iterable[str], snapshot: Snapshot) -> bool:
    """Whether any of these queues has a task that runs or waits."""
    return any(each and (each.running or each.tasks.waiting) for each in map(snapshot.queues.get, queues))


def _row(subject: Subject, day: Attainment | None, snapshot: Snapshot) -> Json:
    wait, pool = present_wait(subject.queues, snapshot), subject.pool
    return wait | {
        "pool": pool,
        "name": subject.queues[0] if pool is None else pool,
        "queues": subject.queues,
        "standing": _standing(wait, day, is_busy=is_busy(subject.queues, snapshot)),
        "within_target": min(
            (each.within_target for each in (day, *day.by_queue.values()) if each.within_target is not None),
            default=None,
        )
        if day
        else None,
        "pod_hours": day and day.pod_hours,
        "pods": queue_size(subject.queues[0], snapshot).pods if pool is None else pods_in([pool], snapshot),
    }


def _standing(wait: Json, day: Attainment | None, *, is_busy: bool) -> str:
    if wait["target"] is None:
        return "no target"
    if wait["share_of_target"] > 1:
        return "missing"
    if day is None or day.met is None:
        return "idle" if day and not (is_busy or day.tasks or day.estimated or wait["p95"]) else "unknown"
    return "met" if day.met else "missed"
