"""Notices a task id that runs twice: it succeeds twice, or runs in two places at once."""

import hashlib
from collections.abc import Iterator

from aggregator.model.account import Incident
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import Worker
from heartbeat.readings import Task

MAX_REMEMBERED = 50_000
"""The most successful runs to remember. At least half as many are remembered at any time."""
_OVERLAP_SECONDS = 2.0
"""Two runs must overlap by more than a retry does with the run that sent it."""


_OVERLAPS_SECONDS = 5.0
"""Between searches for a task that runs in two places. One that they miss is seen as it succeeds again."""


class Repeats:
    """Remembers the latest tasks that have succeeded."""

    def __init__(self) -> None:
        self._runs: dict[int, tuple[str, bool, int]] = {}
        """By the hash of a task's id and retries: the node, source and hash of its first success."""
        self._older_runs: dict[int, tuple[str, bool, int]] = {}
        self._searched_at = 0.0
        self._ended: dict[str, tuple[float, int]] = {}
        """By worker: the time of its last heartbeat that was looked at, and how many tasks had ended then."""

    def find(self, snapshot: Snapshot) -> dict[str, Incident]:
        """The repeats that this snapshot shows, each with its id."""
        found, running = dict[str, Incident](), dict[str, tuple[float, float]]()
        before, self._ended = self._ended, {}
        if is_searching := abs(snapshot.now - self._searched_at) >= _OVERLAPS_SECONDS:
            self._searched_at = snapshot.now
        for worker in snapshot.workers:
            if worker.tallies is None or not worker.pod:
                continue
            at, last = worker.pod.at, before.get(worker.key, (0, 0))
            self._ended[worker.key] = last
            twice = self._new_repeats(worker, at, last[1]) if at != last[0] else []
            twice += _running_elsewhere(worker, at, running) if is_searching else ()
            for task in twice:
                about = snapshot.now, worker.pool or "", worker.pod.heartbeat.pod.name
                found.update([_repeat(*about, task.id or "", task.name)])
        for each in snapshot.heard_successes:
            if self._is_repeat(each.task_id, each.retries, (each.node, each.is_from_tap, hash(each.run))):
                found.update([_repeat(snapshot.now, "", each.node, each.task_id, each.name)])
        return found

    def _is_repeat(self, task_id: str, retries: int, run: tuple[str, bool, int]) -> bool:
        if 2 * len(self._runs) >= MAX_REMEMBERED:
            self._runs, self._older_runs = {}, self._runs
        key = hash((task_id, retries))
        first = self._runs.setdefault(key, self._older_runs.get(key, run))
        # Around an outage of its sidecar, a worker's tap and its events may tell of the same run.
        return first != run and (first[0] != run[0] or first[1] == run[1])

    def _new_repeats(self, worker: Worker, at: float, before: int) -> list[Task]:
        """The tasks that a worker has finished since the last look, and that had already succeeded once.

        The tap lists the newest first, so its count of ended tasks gives each run a number.
        """
        ended = sum([sum(each.outcomes.values()) for each in (worker.tallies or {}).values()])
        self._ended[worker.key], node = (at, ended), worker.name
        return [
            task
            for number, task in zip(
                range(ended, before, -1), worker.reading.finished.value or (), strict=False
            )
            if task.id
            and task.state == "succeeded"
            and self._is_repeat(task.id, task.retries or 0, (node, True, hash((worker.key, number))))
        ]


def _repeat(now: float, pool: str, pod: str, task_id: str, name: str) -> tuple[str, Incident]:
    incident = Incident(
        1, now, pool, pod, "the same task id ran twice", repeated=1, task_id=task_id, name=name
    )
    return hashlib.sha256(task_id.encode()).hexdigest()[:32], incident


def _running_elsewhere(worker: Worker, at: float, running: dict[str, tuple[float, float]]) -> Iterator[Task]:
    """Those of a worker's tasks that overlap with a run in `running`, to which the others are added."""
    for task in worker.reading.tasks.value or ():
        if task.id and task.age_seconds > _OVERLAP_SECONDS:
            other = running.setdefault(task.id, span := (at - task.age_seconds, at))
            if other is not span and min(at, other[1]) - max(span[0], other[0]) > _OVERLAP_SECONDS:
                yield task
