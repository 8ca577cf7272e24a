"""One worker as its tap shows it."""

import heapq
from collections import Counter, defaultdict
from types import MappingProxyType

from heartbeat.models import STALE_SECONDS
from heartbeat.readings import MAX_COUNT, Reading, Source, Tally, Task, reading_from
from sidecar.celery.journals import Entry, Run, Status
from sidecar.tap.headroom_tap.journal import RUNNING, WAITING

MAX_TASKS_LISTED = 100
"""The most tasks that a reading lists, which keeps a heartbeat small. The tallies count every task."""
_FINISHED_ALWAYS_LISTED = 1
"""Ended tasks to list however old they are, so that a quiet worker still shows its last."""


def tap_reading(status: Status, entries: list[Entry], now: float) -> Reading:
    """What a journal says about its worker."""
    held = [entry for entry in entries if entry.state in (RUNNING, WAITING)]
    running = [entry for entry in held if entry.is_running]
    listed = heapq.nsmallest(MAX_TASKS_LISTED, held, key=lambda entry: (not entry.is_running, _since(entry)))
    finished = [
        _finished(run, now)
        for count, run in enumerate(reversed(status.runs))
        if is_listed(count, now - run.ended_at)
    ]
    return reading_from(
        Source.TAP,
        node=status.node,
        queues=status.queues,
        queue_order=tuple((queue, 0) for queue in status.by_priority) or None,
        concurrency=status.concurrency,
        running=len(running),
        pool_type=status.pool_type,
        recycles=status.recycles or None,
        prefetch=min(status.prefetch or MAX_COUNT, MAX_COUNT),
        fits=status.fits,
        hands_back=status.hands_back or None,
        why_unfitted=status.why_unfitted or None,
        overheld=status.overheld or None,
        unpolled=status.unpolled or None,
        rate_limited=status.rate_limited,
        ack=status.ack,
        celery_version=status.celery_version,
        transport=status.transport,
        broker=status.broker or None,
        broker_id=status.broker_id or None,
        tallies=MappingProxyType(_tallies(status, held, now)),
        tasks=tuple(
            Task(entry.name, entry.queue, _state(entry, now), round(now - _since(entry), 2), id=_id(entry))
            for entry in listed
        ),
        finished=tuple(finished),
        longest_seconds=round(
            max([status.longest_seconds, *(now - entry.started_at for entry in running)]), 2
        ),
    )


def is_listed(later_ones: int, age_seconds: float) -> bool:
    """Whether a reading lists an ended task. Each is in two heartbeats or more."""
    return later_ones < _FINISHED_ALWAYS_LISTED or age_seconds < STALE_SECONDS / 2


def unlisted_running(entries: list[Entry]) -> tuple[tuple[str, str, int], ...]:
    """The running tasks that a reading has no room to list, counted by queue and name."""
    running = sorted((entry for entry in entries if entry.is_running), key=_since)
    counts = Counter((entry.queue, entry.name) for entry in running[MAX_TASKS_LISTED:])
    return tuple((*names, count) for names, count in counts.most_common(MAX_TASKS_LISTED))


def _due_since(entry: Entry) -> float:
    return max(entry.delivered_at, entry.due_at)


def _finished(run: Run, now: float) -> Task:
    times = round(now - run.ended_at, 2), round(run.seconds, 4)
    return Task(run.name, run.queue, run.outcome, *times, run.task_id, run.payload_bytes, run.retries)


def _since(entry: Entry) -> float:
    return entry.started_at or entry.delivered_at


def _state(entry: Entry, now: float) -> str:
    return "running" if entry.is_running else "scheduled" if entry.due_at > now else "reserved"


def _tallies(status: Status, held: list[Entry], now: float) -> dict[str, Tally]:
    counts = Counter((entry.queue, _state(entry, now)) for entry in held)
    unacknowledged = Counter(entry.queue for entry in held if entry.is_running and entry.received_at)
    fell_due = Counter(
        each.queue for each in held if each.delivered_at < each.due_at <= now and not each.is_running
    )
    due_since = {
        entry.queue: _due_since(entry)
        for entry in sorted(
            (each for each in held if _state(each, now) == "reserved"), key=_due_since, reverse=True
        )
    }
    totals: dict[str, dict[str, int]] = defaultdict(dict)
    for queue, event, count in status.totals:
        totals[queue][event] = count
    return {
        queue: Tally(
            running=counts[queue, "running"],
            reserved=counts[queue, "reserved"],
            scheduled=counts[queue, "scheduled"],
            unacknowledged=unacknowledged[queue],
            started=totals[queue].pop("started", 0),
            outcomes=totals[queue],
            oldest_seconds=round(now - due_since.get(queue, now), 2),
            fell_due=fell_due[queue],
        )
        for queue in sorted({queue for queue, _ in status.kinds})
    }


def _id(entry: Entry) -> str | None:
    return entry.task_id if entry.is_running else None
