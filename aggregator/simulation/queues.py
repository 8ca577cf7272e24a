"""The broker's queues, and how a worker picks among those that have tasks."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import chain
from random import Random
from typing import NamedTuple

from aggregator.planner.sharing import QueueOrder, is_strict
from heartbeat.readings import DEFAULT_QUEUE


class Arrival(NamedTuple):
    """A task: when it is sent, how long it runs, its queue and its name."""

    at: float
    seconds: float
    queue: str = DEFAULT_QUEUE
    name: str = ""


class Queues:
    """The tasks that no worker has fetched."""

    def __init__(self, names: Sequence[str], order: QueueOrder) -> None:
        self._weights, self._is_strict = dict(order), is_strict(order)
        self.tasks: dict[str, deque[Arrival]] = {
            name: deque() for name in (*self._weights, *names) if name in names
        }
        self.names = {name: Counter[str]() for name in self.tasks}
        """By queue: how many tasks of each name it has."""
        self.size = 0
        self._random = Random(0)

    def __iter__(self) -> Iterator[Arrival]:
        return chain.from_iterable(self.tasks.values())

    def put(self, task: Arrival, *, is_returned: bool = False) -> None:
        """Queue a task. One that a worker has returned is the next to be fetched."""
        (self.tasks[task.queue].appendleft if is_returned else self.tasks[task.queue].append)(task)
        self.names[task.queue][task.name] += 1
        self.size += 1

    def take(self, turns: list[str]) -> Arrival:
        """Fetch a task for one worker. `turns` are its queues in the order in which it last polled them."""
        filled = [name for name in turns if self.tasks[name]]
        if self._weights and not self._is_strict:
            filled = self._random.choices(filled, [self._weights.get(name, 1) for name in filled])
        elif not self._weights:  # kombu moves the queue that it has just used to the end.
            turns.append(turns.pop(turns.index(filled[0])))
        task = self.tasks[filled[0]].popleft()
        names = self.names[task.queue]
        if left := names.pop(task.name) - 1:
            names[task.name] = left
        self.size -= 1
        return task
