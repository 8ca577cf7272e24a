"""Where completions come from: the taps, and Celery's task events. Only successes count, in both."""

from collections import OrderedDict, deque
from collections.abc import Iterator, Set
from typing import TypeVar

from aggregator.brokers.protocols import TaskNews
from aggregator.model.snapshot import Snapshot
from aggregator.ordering.durations import MAX_SECONDS
from aggregator.ordering.predictor import HISTORY, Completion

_MAX_RECEIVED = 50_000
"""The most received tasks whose names are remembered: more than a large fleet holds at once."""
_MAX_SPEAKERS = 50_000
"""The most workers to remember as senders of task events: as many as can be heard at all."""

T = TypeVar("T")


class TapCompletions:
    """The successful tasks that the taps report."""

    def __init__(self, *, since: float) -> None:
        self._since = since
        self._listed: set[Completion] = set()

    def take(self, snapshot: Snapshot, queues: Set[str]) -> list[Completion]:
        """The completions that the last snapshot did not list. Heartbeats overlap, so most come twice."""
        listed = {each._replace(at=0): each for each in self._all(snapshot, queues)}
        new = [each for key, each in listed.items() if key not in self._listed and each.at > self._since]
        self._listed = set(listed)
        return new

    def _all(self, snapshot: Snapshot, queues: Set[str]) -> Iterator[Completion]:
        for worker in snapshot.workers_of(frozenset(queues)):
            for task in worker.reading.finished.value or ():
                if worker.pod and task.queue in queues and task.state == "succeeded":
                    seconds = min(max(task.duration_seconds or 0, 0), MAX_SECONDS)
                    at = worker.pod.at - task.age_seconds
                    yield Completion(
                        task.id or "", task.name, task.payload_bytes, task.retries or 0, seconds, at
                    )


class EventCompletions:
    """The successful tasks that task events report."""

    def __init__(self) -> None:
        self.speakers: OrderedDict[str, None] = OrderedDict()
        """The workers that have sent any task event."""
        self._received: OrderedDict[str, tuple[str, int]] = OrderedDict()
        self._ended: deque[tuple[str, Completion]] = deque(maxlen=HISTORY)

    def hear(self, news: TaskNews, now: float) -> None:
        """Take in one piece of news of a task."""
        _remember(self.speakers, news.node, None, limit=_MAX_SPEAKERS)
        if news.name:
            _remember(self._received, news.task_id, (news.name, news.retries), limit=_MAX_RECEIVED)
        elif news.seconds is not None and news.seconds <= MAX_SECONDS:
            name, retries = self._received.pop(news.task_id, ("", 0))
            self._ended.append((news.node, Completion(news.task_id, name, None, retries, news.seconds, now)))

    def take(self, snapshot: Snapshot, queues: Set[str]) -> list[Completion]:
        """The completions since the last call, from the untapped workers of these queues.

        An event names no queue, so it is judged by its worker. A tapped worker's are known already.
        """
        ignored = {
            worker.reading.node.value
            for worker in snapshot.workers
            if worker.tallies is not None or (worker.reading.queues.observed and not worker.queues & queues)
        }
        ended = [completion for node, completion in self._ended if node not in ignored]
        self._ended.clear()
        return ended


def _remember(recent: OrderedDict[str, T], key: str, value: T, *, limit: int) -> None:
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > limit:
        recent.popitem(last=False)
