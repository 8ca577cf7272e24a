"""How long a queued task will take: by the rolling mean, or by the ranker while that does better."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from aggregator.brokers.protocols import Queued
from aggregator.ordering.durations import Typical, TypicalDurations
from aggregator.ordering.examples import Example, Features

if TYPE_CHECKING:
    from aggregator.ordering.ranker import Ranker

HISTORY = 5_000
"""Examples to train on: about a second's work for the ranker."""
RETRAIN_EVERY = 100
"""New examples between two trainings. Fewer would hardly change the model."""
LEAST_HISTORY = 200
"""The fewest examples to train on. With fewer, the ranker's trial is mostly chance."""


class Completion(NamedTuple):
    """A task that has succeeded, with how long it took and when it ended."""

    task_id: str
    name: str
    payload_bytes: int | None
    retries: int
    seconds: float
    at: float
    typical: Typical | None = None
    """Its name's durations when it was first seen. Later ones would give away its place in the order."""


class Predictor:
    """Learns from completions, and says how long queued tasks will take."""

    def __init__(self, seeds: Mapping[str, float]) -> None:
        self.durations = TypicalDurations(seeds)
        self.history: deque[Example] = deque(maxlen=HISTORY)
        self.ranker: Ranker | None = None
        self.untrained = 0
        """The completions since the last training began."""
        self._learned = 0

    @property
    def edition(self) -> object:
        """A value that changes whenever a prediction may have."""
        return self._learned, self.ranker

    @property
    def uses_ranker(self) -> bool:
        """Whether there is a ranker that has beaten the rolling mean."""
        return self.ranker is not None and self.ranker.model.has_won

    @property
    def wants_training(self) -> bool:
        """Whether there are enough examples, and enough new ones."""
        return len(self.history) >= LEAST_HISTORY and self.untrained >= RETRAIN_EVERY

    def learn(self, task: Completion) -> Example:
        """Learn from one completion, and return it as an example."""
        self.history.append(example := Example(self._features(task, task.at, task.typical), task.seconds))
        self.durations.add(task.name, task.seconds)
        self.untrained += 1
        self._learned += 1
        return example

    def begin_training(self) -> list[Example]:
        """The examples to train on. The count of new ones starts again."""
        self.untrained = 0
        return list(self.history)

    def expect(self, tasks: Sequence[Queued], now: float) -> list[float]:
        """The expected seconds of each task."""
        if not (tasks and self.ranker and self.uses_ranker):
            return [self.durations.of(task.name).mean for task in tasks]
        ranked = self.ranker.expect([self._features(task, now) for task in tasks])
        names = set(self.ranker.model.names)
        return [
            seconds if task.name in names else self.durations.of(task.name).mean
            for task, seconds in zip(tasks, ranked, strict=True)
        ]

    def _features(self, task: Queued | Completion, at: float, typical: Typical | None = None) -> Features:
        return Features(
            task.name, *typical or self.durations.of(task.name), task.payload_bytes, task.retries, at
        )
