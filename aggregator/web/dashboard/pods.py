"""The table of pods. It is filtered, sorted and cut into pages here, since it may have thousands."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import Worker
from aggregator.web.views import Json
from heartbeat.models import DrainReport, State
from heartbeat.readings import total

PAGE_SIZE = 25
"""About one screen of rows."""
_FACTS = ("queues", "concurrency", "running", "ack")
_WORST_FIRST = ("stuck", "disconnected", "silent", "draining", "starting", "ready")


class Query(BaseModel):
    """The filter, order and page that the viewer has chosen."""

    filter: str = Field("", max_length=1000)
    sort: Literal["name", "pool", "state", "running"] = "state"
    descending: bool = False
    page: int = Field(0, ge=0)


@dataclass(frozen=True, slots=True)
class _Row:
    name: str
    namespace: str
    pool: str
    state: str
    workers: Sequence[Worker]
    drain: DrainReport | None = None
    age_seconds: float = 0
    problems: Sequence[str] = ()

    @property
    def running(self) -> int | None:
        return None if self.state == "silent" else total([each.running for each in self.workers])

    def has(self, words: Sequence[str]) -> bool:
        queues = (queue for each in self.workers for queue in each.queues)
        text = " ".join((self.name, self.namespace, self.pool, self.state, *queues)).casefold()
        return all(word in text for word in words)


_ORDERS: dict[str, Callable[[_Row], Any]] = {
    "name": lambda row: row.name,
    "pool": lambda row: row.pool,
    "state": lambda row: _WORST_FIRST.index(row.state),
    "running": lambda row: row.running or 0,
}


def pods_page(snapshot: Snapshot, query: Query) -> Json:
    """One page of the table."""
    every, words = _rows(snapshot), query.filter.casefold().split()
    rows = sorted((row for row in every if not words or row.has(words)), key=_ORDERS["name"])
    rows.sort(key=_ORDERS[query.sort], reverse=query.descending)
    page = min(query.page, max(0, len(rows) - 1) // PAGE_SIZE)
    shown = rows[page * PAGE_SIZE : (page + 1) * PAGE_SIZE]
    return {
        "rows": list(map(_view, shown)),
        "page": page,
        "size": PAGE_SIZE,
        "matching": len(rows),
        "all": len(every),
    }


def _rows(snapshot: Snapshot) -> list[_Row]:
    rows = [
        _Row(each.name, "", each.pool or "", each.state, [each], problems=["it has no sidecar"])
        for each in snapshot.workers
        if not each.pod
    ]
    for seen in snapshot.pods:
        beat, pod, age = seen.heartbeat, seen.heartbeat.pod, snapshot.now - seen.at
        if beat.state is not State.STOPPED:
            state = "silent" if seen.is_stale(snapshot.now) else beat.state
            workers = snapshot.workers_by_pod.get(pod.id, ())
            rows.append(
                _Row(pod.name, pod.namespace, beat.pool, state, workers, beat.drain, age, beat.problems)
            )
    return rows


def _view(row: _Row) -> Json:
    drain = row.drain and {
        "seconds_left": round(row.drain.deadline_in_seconds - row.age_seconds, 1),
        "tasks_left": row.drain.tasks_left,
    }
    return {
        "name": row.name,
        "namespace": row.namespace,
        "pool": row.pool,
        "state": row.state,
        "running": row.running,
        "slots": sum(each.slots for each in row.workers),
        "drain": drain,
        "notes": [*row.problems, *(each.reason for each in row.workers if each.state in _WORST_FIRST[:2])],
        "workers": [{name: asdict(getattr(each.reading, name)) for name in _FACTS} for each in row.workers],
    }
