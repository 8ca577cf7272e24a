"""Sums up the tasks that start and end, every two seconds. heartbeat/activity.py has the format."""

from __future__ import annotations

import json
import math
from collections import deque

from .meter import RunUsage

BATCH_SECONDS = 2.0
"""One batch for each of the sidecar's heartbeats."""
BATCHES_KEPT = 4
"""Enough for a sidecar that is a few looks late."""
MAX_NAMES = 200
"""In one batch, which bounds its size. Tasks of further names go under OTHER."""
MAX_STARTS = 128
"""Starts to list in one batch. They are shared among the names, and each stands for those left out."""
MAX_ID_LENGTH = 64
OTHER = "other"


def bucket_of(seconds: float) -> int:
    """The histogram's bucket for a duration, as heartbeat/histogram.py has it."""
    return max(0, round(12 * math.log2(max(seconds, 1e-9) * 1000)))


class _Row:
    def __init__(self) -> None:
        self.starts: list[tuple[float, float, object, object, bool]] = []
        self.outcomes: dict[str, int] = {}
        self.durations: list[float] = []
        self.usages: list[RunUsage] = []


class Activity:
    """The open batch, and the last few sealed ones. The journal's lock guards it."""

    def __init__(self) -> None:
        self._rows: dict[tuple[str, str], _Row] = {}
        self._sealed_at = 0.0
        self.batches: deque[tuple[float, str, str]] = deque(maxlen=BATCHES_KEPT)
        """Each has the time at which it was sealed, its rows, and its rows of usage."""

    def start(self, queue: str, name: str, start: tuple[float, float, object, object, bool]) -> None:
        """Note a start: its time, the seconds held, the task's id and retries, and if it was redelivered."""
        self._row(queue, name).starts.append(start)

    def finish(
        self, queue: str, name: str, outcome: str, seconds: float, usage: RunUsage | None = None
    ) -> None:
        """Note how a task has ended, and what it used."""
        row = self._row(queue, name)
        row.outcomes[outcome] = row.outcomes.get(outcome, 0) + 1
        row.durations.append(seconds)
        if usage:
            row.usages.append(usage)

    def seal(self, now: float, *, is_last: bool) -> bool:
        """Close the open batch if it has anything and its time has come. Returns whether it did."""
        if not self._rows or (0 <= now - self._sealed_at < BATCH_SECONDS and not is_last):
            return False
        most = max(2, MAX_STARTS // len(self._rows))
        rows = [(*names, *_encode(row, now, most)) for names, row in self._rows.items()]
        used = [(*names, *_sum_up(row.usages)) for names, row in self._rows.items() if row.usages]
        self.batches.append((now, _text(rows), _text(used)))
        self._rows, self._sealed_at = {}, now
        return True

    def _row(self, queue: str, name: str) -> _Row:
        row = self._rows.get((queue, name))
        return row or self._rows.setdefault((queue, name if len(self._rows) < MAX_NAMES else OTHER), _Row())


def _encode(row: _Row, now: float, most: int) -> tuple[object, ...]:
    buckets: dict[int, int] = {}
    for bucket in map(bucket_of, row.durations):
        buckets[bucket] = buckets.get(bucket, 0) + 1
    # Evenly spaced, from an offset that varies, so that no rhythm in the tasks biases the choice.
    count, offset = min(most, len(row.starts)), now * 1000 % 1
    chosen = (row.starts[int((place + offset) * len(row.starts) / count)] for place in range(count))
    starts = [
        (round(now - at, 2), round(max(0, held), 2), _key(task_id, retries), is_redelivered)
        for at, held, task_id, retries, is_redelivered in chosen
    ]
    return len(row.starts), starts, row.outcomes, round(sum(row.durations), 4), buckets


def _sum_up(usages: list[RunUsage]) -> tuple[object, ...]:
    cpu, peaks, growth = zip(*usages)
    return len(usages), round(sum(cpu), 4), None if None in peaks else max(peaks), sum(growth)


def _text(rows: object) -> str:
    return json.dumps(rows, separators=(",", ":"))


def _key(task_id: object, retries: object) -> str:
    text = str(task_id or "")[:MAX_ID_LENGTH].encode(errors="replace").decode()
    return f"{text}/{retries}" if text and retries and isinstance(retries, int) else text
