"""Shares the pools' pod-hours out among their queues, their task names and idle capacity."""

import math
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from aggregator.history.store import queue_series
from aggregator.model.grouping import grouped
from aggregator.model.snapshot import Snapshot
from aggregator.queues.periods import Period, sum_of
from aggregator.runtime.view_thread import in_view_thread
from heartbeat.activity import OTHER


class Cost(NamedTuple):
    """One row of the bill."""

    part: Literal["tasks", "idle", "headroom"]
    """Idle is free slots, and pods that start or drain."""
    pod_hours: float
    pool: str | None = None
    queue: str | None = None
    name: str | None = None
    """None where nothing tells the names of a queue's tasks."""


class Billed(NamedTuple):
    """A pool, or a queue whose workers have none, with its history as one period."""

    pool: str | None
    queues: Mapping[str, float]
    """Until when each queue was its own."""
    whole: Period


async def read_costs(
    billed: Sequence[Billed],
    snapshot: Snapshot,
    wholes: Mapping[str, Period],
    read: Callable[[str], Awaitable[Sequence[Period]]],
) -> list[Cost]:
    """The bill. `wholes` has the series that have been read already, each as one period."""
    # The pods in a dropped queue's history are those of the pool that had it.
    former = (name for pool in snapshot.pools.values() for name, _ in pool.former_queues)
    dropped = {name for name in former if not snapshot.fleet.groups_of([name])}
    billed = [each for each in billed if each.pool is not None or dropped.isdisjoint(each.queues)]
    parts = {}
    for queue, untils in grouped(item for each in billed for item in each.queues.items()).items():
        if set(untils) == {math.inf} and (whole := wholes.get(queue_series(queue))):
            parts[queue] = {math.inf: whole}
        else:
            parts[queue] = await in_view_thread(parts_of, await read(queue_series(queue)), untils)
    return list(costs_of(billed, parts))


def parts_of(queue: Sequence[Period], untils: Iterable[float]) -> dict[float, Period]:
    """A queue's history, cut where it went from one pool to the next. Each part is under its end."""
    return {
        until: sum_of([each for each in queue if since <= each.start < until])
        for since, until in pairwise([-math.inf, *sorted(set(untils))])
    }


def costs_of(billed: Sequence[Billed], parts: Mapping[str, Mapping[float, Period]]) -> Iterator[Cost]:
    """Rows that add up to the pod-hours of these pools. A task pays for the time that it held a slot."""
    for pool, own, whole in billed:
        work: dict[tuple[str, str | None], float] = {}
        for queue, until in own.items():
            # Pools that serve one queue are taken to have had its tasks in proportion to their busy slots.
            busy = [each.whole.busy_seconds for each in billed if each.queues.get(queue) == until]
            share = whole.busy_seconds / sum(busy) if sum(busy) else 1 / len(busy)
            by_name = _slot_seconds(parts[queue][until])
            work |= {(queue, name): share * seconds for name, seconds in by_name.items()}
        hours = whole.pod_seconds / 3600
        rate = hours / (max(whole.slot_seconds, sum(work.values())) or 1)
        rows = [
            Cost("tasks", round(rate * seconds, 4), pool, *key) for key, seconds in work.items() if seconds
        ]
        yield from sorted(rows, key=lambda each: -each.pod_hours)
        idle = round(round(hours, 4) - sum(each.pod_hours for each in rows), 4)
        yield Cost("idle", max(0, idle), pool, None if pool else min(own))


def _slot_seconds(queue: Period) -> Mapping[str | None, float]:
    """A queue's slot time by task name. Tasks that have not ended are among the rest."""
    named: dict[str | None, float] = {
        name: each.slot_seconds for name, each in queue.names.items() if each.slot_seconds
    }
    rest = OTHER if named else None
    return named | {rest: named.get(rest, 0) + max(0, queue.busy_seconds - sum(named.values()))}
