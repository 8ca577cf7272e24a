"""Notices a task id that runs twice: it succeeds twice, or runs in two places at once."""

import hashlib
from collections.abc import Iterator

from aggregator.model.account import Incident, Success
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import Worker

MAX_REMEMBERED = 50_000
"""Successes. At least half as many are remembered at any time."""
_OVERLAP_SECONDS = 2.0
"""Two runs must overlap by more than a retry does with the run that sent it."""


class Repeats:
    """Remembers the latest tasks that have succeeded."""

    def __init__(self) -> None:
        self._runs: dict[int, tuple[str, bool, int]] = {}
        """By the hash of a task's id and retries: the node, source and hash of its first success."""
        self._older_runs: dict[int, tuple[str, bool, int]] = {}
        self._ended: dict[str, int] = {}
        """By worker: how many of its tasks had ended at the last look."""

    def find(self, snapshot: Snapshot) -> dict[str, Incident]:
        """The repeats that this snapshot shows, each with its id."""
        found, running = dict[str, Incident](), dict[str, tuple[float, float]]()
        before, self._ended = self._ended, {}
        for worker in snapshot.workers:
            if worker.tallies is None or not worker.pod:
                continue
            about = snapshot.now, worker.pool or "", worker.pod.heartbeat.pod.name
            for success in self._new_successes(worker, before.get(worker.key, 0)):
                if self._is_repeat(success):
                    found.update([_repeat(*about, success.task_id, success.name)])
            for task in worker.reading.tasks.value or ():
                if task.id and task.age_seconds > _OVERLAP_SECONDS:
                    span = worker.pod.at - task.age_seconds, worker.pod.at
                    other = running.setdefault(task.id, span)
                    if (
                        other is not span
                        and min(span[1], other[1]) - max(span[0], other[0]) > _OVERLAP_SECONDS
                    ):
                        found.update([_repeat(*about, task.id, task.name)])
        for success in filter(self._is_repeat, snapshot.heard_successes):
            found.update([_repeat(snapshot.now, "", success.node, success.task_id, success.name)])
        return found

    def _new_successes(self, worker: Worker, before: int) -> Iterator[Success]:
        """The tap lists the newest first, so its count of ended tasks gives each a number."""
        ended = self._ended[worker.key] = sum(
            sum(each.outcomes.values()) for each in (worker.tallies or {}).values()
        )
        for number, task in zip(range(ended, before, -1), worker.reading.finished.value or (), strict=False):
            if task.id and task.state == "succeeded":
                yield Success(task.id, task.retries or 0, task.name, worker.name, (worker.key, number), True)

    def _is_repeat(self, success: Success) -> bool:
        if 2 * len(self._runs) >= MAX_REMEMBERED:
            self._runs, self._older_runs = {}, self._runs
        key, run = (
            hash((success.task_id, success.retries)),
            (success.node, success.is_from_tap, hash(success.run)),
        )
        first = self._runs.setdefault(key, self._older_runs.get(key, run))
        # Around an outage of its sidecar, a worker's tap and its events may tell of the same run.
        return first != run and (first[0] != run[0] or first[1] == run[1])


def _repeat(now: float, pool: str, pod: str, task_id: str, name: str) -> tuple[str, Incident]:
    incident = Incident(
        1, now, pool, pod, "the same task id ran twice", repeated=1, task_id=task_id, name=name
    )
    return hashlib.sha256(task_id.encode()).hexdigest()[:32], incident
