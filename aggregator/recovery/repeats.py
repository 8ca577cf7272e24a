"""Notices a task id that runs twice: it succeeds twice, or runs in two places at once."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator

from aggregator.model.account import Incident, Success
from aggregator.model.fleet import Fleet
from aggregator.model.worker import Worker

MAX_REMEMBERED = 50_000
"""The most successful runs to remember. At least half as many are remembered at any time."""
_OVERLAP_SECONDS = 2.0
"""Two runs must overlap by more than a retry does with the run that sent it."""
_OVERLAPS_SECONDS = 5.0
"""Between searches for a task that runs in two places. One that they miss is seen as it succeeds again."""


class Repeats:
    """Remembers the latest tasks that have succeeded."""

    def __init__(self) -> None:
        self._runs: dict[int, tuple[str, str, float]] = {}
        """By the hash of a task's id and retries: the worker's name and key, and the run that succeeded."""
        self._older_runs: dict[int, tuple[str, str, float]] = {}
        self._searched_at = 0.0

    def find(self, successes: Iterable[Success], fleet: Fleet, now: float) -> dict[str, Incident]:
        """The repeats among these new successes and the running tasks, each with its id."""
        twice = [
            (each.worker, each.task_id, each.name)
            for each in successes
            if each.task_id and not each.worker.setup.may_be_broadcast(each.queue) and self._is_repeat(each)
        ]
        if abs(now - self._searched_at) >= _OVERLAPS_SECONDS:
            self._searched_at = now
            twice += _running_twice(fleet)
        found = {}
        for worker, task_id, name in twice:
            place = pod.name if (pod := fleet.pods.get(worker.pod_id)) else worker.name
            about = now, worker.setup.pool or "", place, "the same task id ran twice"
            key = hashlib.sha256(task_id.encode(errors="replace")).hexdigest()[:32]
            found[key] = Incident(1, *about, repeated=1, task_id=task_id, name=name)
        return found

    def _is_repeat(self, success: Success) -> bool:
        key = hash((success.task_id, success.retries))
        run = (success.worker.name, success.worker.key, success.run)
        if (first := self._runs.setdefault(key, self._older_runs.get(key, run))) is run:
            if 2 * len(self._runs) >= MAX_REMEMBERED:
                self._runs, self._older_runs = {}, self._runs
            return False
        # Around an outage of its sidecar, a worker's count and its events may tell of the same run.
        return first != run and (first[0] != run[0] or type(first[2]) is type(run[2]))


def _running_twice(fleet: Fleet) -> Iterator[tuple[Worker, str, str]]:
    """The running tasks that overlap with another run of the same id, on workers that list them exactly."""
    workers = [worker for group in fleet.groups if group.setup.is_exact for worker in group.workers]
    # Not from a list, which would be counted in one call that lets no other thread run.
    counts = Counter(task.id for worker in workers for task in worker.tasks)
    del counts[None], counts[""]
    spans: dict[str, tuple[float, float]] = {}
    for worker in workers if counts.total() > len(counts) else ():
        for task in worker.tasks:
            if task.id and counts[task.id] > 1 and not worker.setup.may_be_broadcast(task.queue):
                other = spans.setdefault(task.id, span := (task.started_at, fleet.pods[worker.pod_id].at))
                if other is not span and min(span[1], other[1]) - max(span[0], other[0]) > _OVERLAP_SECONDS:
                    yield worker, task.id, task.name
