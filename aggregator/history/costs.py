"""Shares the pools' pod-hours out among their queues, their task names and idle capacity."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from aggregator.queues.periods import Period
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
    queues: Sequence[str]
    whole: Period


def costs_of(billed: Sequence[Billed], queues: Mapping[str, Period]) -> Iterator[Cost]:
    """Rows that add up to the pod-hours of these pools. A task pays for the time that it held a slot."""
    for pool, own, whole in billed:
        work: dict[tuple[str, str | None], float] = {}
        for queue in own:
            # Pools that serve one queue are taken to have had its tasks in proportion to their busy slots.
            busy = [each.whole.busy_seconds for each in billed if queue in each.queues]
            share = whole.busy_seconds / sum(busy) if sum(busy) else 1 / len(busy)
            work |= {(queue, name): share * seconds for name, seconds in _slot_seconds(queues[queue]).items()}
        hours = whole.pod_seconds / 3600
        rate = hours / (max(whole.slot_seconds, sum(work.values())) or 1)
        rows = [
            Cost("tasks", round(rate * seconds, 4), pool, *key) for key, seconds in work.items() if seconds
        ]
        yield from sorted(rows, key=lambda each: -each.pod_hours)
        idle = round(round(hours, 4) - sum(each.pod_hours for each in rows), 4)
        yield Cost("idle", max(0, idle), pool, None if pool else own[0])


def _slot_seconds(queue: Period) -> Mapping[str | None, float]:
    """A queue's slot time by task name. Tasks that have not ended are among the rest."""
    named: dict[str | None, float] = {
        name: each.slot_seconds for name, each in queue.names.items() if each.slot_seconds
    }
    rest = OTHER if named else None
    return named | {rest: named.get(rest, 0) + max(0, queue.busy_seconds - sum(named.values()))}
