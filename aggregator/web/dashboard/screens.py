"""The data for each of the page's views. All that one screen says of the present is from one snapshot."""

import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast

from aggregator.advice.adviser import Adviser
from aggregator.diagnoses.diagnosis import Diagnosis
from aggregator.diagnoses.doctor import Doctor
from aggregator.history.attainment import read_attainment
from aggregator.history.store import History
from aggregator.model.snapshot import Snapshot
from aggregator.queues.periods import Period
from aggregator.recovery.parking import Parking
from aggregator.runtime.store import StateStore
from aggregator.runtime.view_thread import in_view_thread
from aggregator.web.dashboard.pods import find_pod, pod_counts, pod_view, pods_page
from aggregator.web.dashboard.promise import Days, present_wait, promise_page
from aggregator.web.dashboard.query import RANGES, Query, by_field, page_of
from aggregator.web.dashboard.risks import RECENT, listed, past_of, risks_view, verdict
from aggregator.web.dashboard.scaling import past_view, present_view
from aggregator.web.dashboard.timelines import QUIET_STEP_SECONDS, STEP_SECONDS, Timelines
from aggregator.web.queue_figures import QueueFigures
from aggregator.web.subjects import Subject, subjects_of
from aggregator.web.task_figures import read_tasks
from aggregator.web.views import Json, queue_view
from heartbeat.readings import total

T = TypeVar("T")

_KEPT_SECONDS = 4.0
"""What is read from the history is kept this long, since that moves in steps of 5 s."""
_KEPT_FOR_COST = 30
"""A slow reading is kept for this many times as long as it took, so an open page costs little CPU."""
_MOST_KEPT = 50
_ADVICE_SECONDS = 0.5
"""How long the page waits for advice, before it shows what there is."""
_DIAGNOSES_ON_OVERVIEW = 5
_QUEUE_NUMBERS = ("load", "queued", "reserved", "scheduled", "running", "publish_rate", "pods", "wanted_pods")
_TASK_NUMBERS = ("slot_seconds", "running", "rate", "failures", "retries", "peak_memory_bytes", "cpu_seconds")


class Screens:
    """Answers the page's one request."""

    def __init__(self, store: StateStore, doctor: Doctor, timelines: Timelines, adviser: Adviser) -> None:
        self._doctor, self._timelines, self._adviser = doctor, timelines, adviser
        self._history, self._parking = History(store), Parking(store)
        self._days = Days(self._history)
        self._diagnosed: tuple[float, list[Diagnosis]] | None = None
        """The latest diagnoses, with the time of their snapshot. The snapshot is too large to keep."""
        self._kept: dict[Hashable, tuple[float, Any]] = {}

    async def read(self, snapshot: Snapshot, query: Query) -> Json:
        """One screen. Raises one of FAILURES if Redis cannot be read."""
        if not self._diagnosed or self._diagnosed[0] != snapshot.now:
            self._diagnosed = snapshot.now, await in_view_thread(self._doctor.diagnose, snapshot)
        diagnoses = self._diagnosed[1]
        common = {
            "now": snapshot.now,
            "words": snapshot.kind.words,
            "verdict": verdict(snapshot, diagnoses),
        }
        return common | (_unknown(query, snapshot) or await self._screen(snapshot, query, diagnoses))

    async def _screen(self, snapshot: Snapshot, query: Query, diagnoses: list[Diagnosis]) -> Json:
        match query:
            case Query(view="queues"):
                return {"screen": "queues", "table": await in_view_thread(_queues_page, snapshot, query)}
            case Query(view="pods"):
                return {"screen": "pods", "table": await in_view_thread(pods_page, snapshot, query)}
            case Query(view="tasks"):
                return {"screen": "tasks", "table": await self._tasks_page(snapshot, query)}
            case Query(view="advice"):
                return {"screen": "advice"} | await self._adviser.read(_ADVICE_SECONDS)
            case Query(view="risks"):
                parked = await self._parking.some(RECENT) if snapshot.parked else []
                return {"screen": "risks", "diagnoses": listed(diagnoses), **risks_view(snapshot, parked)}
            case Query(pod=str(address)):
                return await self._pod(snapshot, address)
            case Query(queue=str(name)):
                return await self._scaling(Subject(None, (name,)), snapshot, query)
            case Query(pool=str(name)) if name in snapshot.pools:
                return await self._scaling(Subject(name, snapshot.pools[name].queues), snapshot, query)
        return await self._overview(snapshot, query) | {
            "diagnoses": listed(diagnoses, _DIAGNOSES_ON_OVERVIEW)
        }

    async def _overview(self, snapshot: Snapshot, query: Query) -> Json:
        # Until a new pool's queues are known, they have rows of their own.
        subjects = [each for each in await in_view_thread(subjects_of, snapshot) if each.queues]
        table = await in_view_thread(
            promise_page, subjects, await self._days.read(subjects, snapshot), snapshot, query
        )
        queues = [name for row in table["rows"][:1] for name in row["queues"] if name in snapshot.queues]

        def trouble(name: str) -> tuple[float, float]:
            over_target = max(1, present_wait([name], snapshot)["share_of_target"])
            return over_target, snapshot.queues[name].tasks.waiting

        worst = max(queues, key=trouble, default=None)
        charted = {} if worst is None else await self._scaling(Subject(None, (worst,)), snapshot, query)
        return charted | {
            "screen": "overview",
            "table": table,
            "totals": await in_view_thread(_totals, snapshot),
        }

    async def _scaling(self, subject: Subject, snapshot: Snapshot, query: Query) -> Json:
        seconds, now, series = RANGES[query.range or "hour"], snapshot.now, subject.series

        async def read_past() -> Json:
            known: dict[str, Sequence[Period]] = {}

            async def read(name: str) -> Sequence[Period]:
                present = (await self._history.open.read_some([name])).get(name)
                known[name] = await self._history.read(name, present, since=now - seconds, now=now)
                return known[name]

            summary = await read_attainment(series, subject.answers_for(snapshot), snapshot, read)
            return await in_view_thread(past_view, known[series], summary)

        screen = {
            "screen": "scaling",
            "range_seconds": seconds,
            "past": await self._kept_or((series, seconds), read_past),
        }
        if subject.pool is None and seconds == RANGES["hour"]:
            screen["timeline"] = {
                "columns": ("at", *QueueFigures._fields),
                "rows": await self._timelines.read(subject.queues[0], now),
                "step": STEP_SECONDS,
                "gap": 1.5 * QUIET_STEP_SECONDS,
            }
        return screen | {"subject": await in_view_thread(present_view, subject, snapshot)}

    async def _pod(self, snapshot: Snapshot, address: str) -> Json:
        if not (pod := await in_view_thread(find_pod, snapshot, address)):
            past = past_of(address.rpartition("/")[2], snapshot)
            return (
                {"screen": "gone", **past} if past["drains"] or past["incidents"] else _none("pod", address)
            )

        async def read_metadata() -> Any:
            with suppress(OSError):  # `doctor` says why.
                return pod.identity and await self._doctor.kubernetes.metadata_of(pod.identity)

        return {
            "screen": "pod",
            "pod": pod_view(pod, snapshot, await self._kept_or(pod.address, read_metadata)),
        }

    async def _tasks_page(self, snapshot: Snapshot, query: Query) -> Json:
        async def read() -> list[Json]:
            return await read_tasks(self._history, await self._history.open.read(), snapshot)

        rows = [each for each in await self._kept_or(None, read) if query.queue in (None, each["queue"])]
        seconds = sum(each["slot_seconds"] for each in rows)
        return page_of(
            [each | {"slot_share": each["slot_seconds"] / seconds if seconds else None} for each in rows],
            query,
            orders={
                "name": lambda row: (row["name"], row["queue"]),
                **{name: by_field(name) for name in _TASK_NUMBERS},
                **{name: by_field(name, "p95") for name in ("duration", "wait")},
            },
            usual_sort="-slot_seconds",
            text=lambda row: f"{row['name']} {row['queue']}",
        )

    async def _kept_or(self, key: Hashable, read: Callable[[], Awaitable[T]]) -> T:
        began_at = time.monotonic()
        self._kept = {key: each for key, each in list(self._kept.items())[-_MOST_KEPT:] if each[0] > began_at}
        if key not in self._kept:
            value = await read()
            self._kept[key] = (
                began_at + max(_KEPT_SECONDS, _KEPT_FOR_COST * (time.monotonic() - began_at)),
                value,
            )
        return cast(T, self._kept[key][1])


def _unknown(query: Query, snapshot: Snapshot) -> Json | None:
    """The screen for a queue or a pool that there is not, whichever view it was to narrow."""
    if query.queue is not None and query.queue not in snapshot.queues:
        return _none("queue", query.queue)
    return _none("pool", query.pool) if query.pool and query.pool not in snapshot.pools else None


def _none(what: str, name: str) -> Json:
    return {"screen": "none", "what": what, "name": name}


def _totals(snapshot: Snapshot) -> Json:
    """The fleet's totals for the overview. Tasks on workers that are not ready are counted apart."""
    queues, groups = snapshot.queues.values(), snapshot.fleet.groups
    return {
        "queues": len(queues),
        "waiting": total([None if each.unread else each.tasks.waiting for each in queues]),
        "running": total([each.running for each in groups if each.setup.is_ready]),
        "running_on_others": sum(each.running or 0 for each in groups if not each.setup.is_ready),
        "pods": pod_counts(snapshot),
    }


def _queues_page(snapshot: Snapshot, query: Query) -> Json:
    return page_of(
        [queue_view(name, snapshot) for name in snapshot.queues],
        query,
        orders={
            "name": lambda row: row["name"],
            "p95": by_field("measured_wait", "p95"),
            **{name: by_field(name) for name in _QUEUE_NUMBERS},
        },
        usual_sort="-load",
        text=lambda row: str(row["name"]),
    )
