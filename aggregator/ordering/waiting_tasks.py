"""One queue's waiting tasks, followed from their first sighting to their completion."""

from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from aggregator.brokers.protocols import Queued, Window
from aggregator.ordering.durations import Typical
from aggregator.ordering.fairness import arrange
from aggregator.ordering.gain import Stay
from aggregator.ordering.predictor import Completion, Predictor
from aggregator.runtime.store import StateStore

STAYS_KEPT = 500
"""The tasks over which the gain is estimated: a few windows' worth."""
_MAX_TAKEN = 2_000
"""Tasks to remember after they have left the queue. Those that fail never come back to be closed."""
_MAX_AGES = 10_000
"""The most tasks whose ages are kept in Redis: more than the windows of a queue's levels hold."""
_AGES_SECONDS = 86400
"""The ages of a queue that is no longer ordered expire after this long."""


@dataclass(slots=True)
class _Task:
    message: Queued
    level: str
    arrival: int
    seen_at: float
    typical: Typical
    expected_seconds: float = 0.0
    kind: str = ""
    departure: int = 0
    left_at: float = 0.0


class WaitingTasks:
    """The tasks in one queue's windows, each with its age and its expected duration."""

    def __init__(self, store: StateStore, queue: str, predictor: Predictor) -> None:
        self.stays: deque[Stay] = deque(maxlen=STAYS_KEPT)
        self._redis = store.redis
        self._ages_key = f"{store.keys.first_seen}:{queue}"
        self._predictor = predictor
        self._counter = count()
        self._waiting: dict[Queued, _Task] = {}
        self._taken: OrderedDict[str, _Task] = OrderedDict()
        """The tasks that have left the queue, by task id, until each ends or comes back."""
        self._scored_by: object = None
        self._is_arranged = False

    async def follow(self, windows: Sequence[Window], now: float) -> None:
        """Note the tasks that have come and gone, and score those that need it."""
        levels = {message: window.name for window in windows for message in window.messages}
        gone = [message for message in self._waiting if message not in levels]
        for message in gone:
            self._note_departure(self._waiting.pop(message), now)
        new = [
            self._note_arrival(each, level, now)
            for each, level in levels.items()
            if each not in self._waiting
        ]
        if new or gone:
            await self._share_ages(new, {each.tag for each in gone} - {each.tag for each in levels})
        self._waiting |= {task.message: task for task in new}
        if tasks := new if self._scored_by == self._predictor.edition else list(self._waiting.values()):
            expected = self._predictor.expect([task.message for task in tasks], now)
            for task, seconds in zip(tasks, expected, strict=True):
                task.expected_seconds = seconds
                task.kind = task.message.tag if self._predictor.uses_ranker else task.message.name
            self._is_arranged = False
        self._scored_by = self._predictor.edition

    async def rearrange(self, windows: Sequence[Window], *, overdue_until: float) -> None:
        """Put each window in order, unless nothing has changed since the last time."""
        if not self._is_arranged:
            for window in windows:
                tasks = arrange(
                    (self._waiting[each] for each in window.messages), overdue_until=overdue_until
                )
                await window.rearrange([task.message for task in tasks])
                # In their new order, which is the one in which they will leave.
                self._waiting |= {task.message: self._waiting.pop(task.message) for task in tasks}
            self._is_arranged = True

    def close(self, completion: Completion) -> Completion | None:
        """End a task's stay, and return its completion with what its message said.

        None if it never waited here.
        """
        if not (task := self._taken.pop(completion.task_id, None)):
            return None
        if task.message.is_movable:
            times = task.seen_at, task.left_at, task.expected_seconds, completion.seconds
            self.stays.append(Stay(task.level, task.kind, task.arrival, task.departure, *times))
        message = task.message
        return completion._replace(
            name=message.name,
            payload_bytes=message.payload_bytes,
            retries=message.retries,
            typical=task.typical,
        )

    def _note_arrival(self, message: Queued, level: str, now: float) -> _Task:
        earlier = self._taken.pop(message.task_id, None)
        if earlier and earlier.message.tag == message.tag:  # A retry has the same id, but is a new task.
            return _Task(message, level, earlier.arrival, earlier.seen_at, earlier.typical)
        return _Task(message, level, next(self._counter), now, self._predictor.durations.of(message.name))

    def _note_departure(self, task: _Task, now: float) -> None:
        task.departure, task.left_at = next(self._counter), now
        self._taken[task.message.task_id] = task
        if len(self._taken) > _MAX_TAKEN:
            self._taken.popitem(last=False)

    async def _share_ages(self, new: Sequence[_Task], gone: set[str]) -> None:
        """Keep the tasks' ages in Redis, so that a new lease holder does not take them all for new."""
        key, pipeline = self._ages_key, self._redis.pipeline(transaction=False)
        if gone:
            pipeline.zrem(key, *gone)
        if new:
            pipeline.zadd(key, {task.message.tag: task.seen_at for task in new}, nx=True)
            pipeline.zremrangebyrank(key, 0, -_MAX_AGES - 1)  # Some left while nobody held the lease.
            pipeline.expire(key, _AGES_SECONDS)
            pipeline.zmscore(key, [task.message.tag for task in new])
        answers = await pipeline.execute()
        for task, seen_at in zip(new, answers[-1] if new else (), strict=True):
            task.seen_at = seen_at or task.seen_at
