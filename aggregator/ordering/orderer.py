"""Orders the queues, for as long as this replica holds the lease and any is not fifo."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import NamedTuple

from aggregator.brokers.protocols import Reorderer
from aggregator.model.account import Success
from aggregator.model.ordering import Gain, OrderingReport, OrderMode
from aggregator.model.snapshot import Snapshot
from aggregator.ordering.gain import Stay, estimate_gain
from aggregator.ordering.learned import LearnedStore
from aggregator.ordering.learner import Learner, sources_of
from aggregator.ordering.predictor import Completion, Predictor
from aggregator.ordering.training import Trainer
from aggregator.ordering.waiting_tasks import WaitingTasks
from aggregator.runtime.replica import Replica
from heartbeat.waiting import cancel

PASS_SECONDS = 0.1
"""Between passes over the queues, so that a new task finds its place before most tasks have ended."""
_GAIN_SECONDS = 1.0
"""Between estimates of the gain, which is shown once for each snapshot."""
_REMEDY = "add the tap or run the workers with -E"
NO_DURATIONS = f"no durations are known, so the order stays as it is: {_REMEDY}, or give --seed-durations"
NO_SOURCE = f"no durations have come from its workers, so nothing new is learned: {_REMEDY}"
_PASS_SHARE = 0.25
"""The most of the time to spend on reordering, so that KEDA's calls are not held up."""
_GAIN_SHARE = 0.05
"""The most of the time to spend on the estimate of the gain, which is only shown."""


class OrderingSettings(NamedTuple):
    """The aggregator's flags of the same names."""

    order: Sequence[tuple[str, OrderMode]]
    overtake_seconds: float
    seed_durations: Mapping[str, float]
    ranker: bool


class Orderer:
    """Follows, scores and rearranges the waiting tasks of the ordered queues."""

    def __init__(
        self, settings: OrderingSettings, replica: Replica, reorderer: Reorderer, successes: deque[Success]
    ) -> None:
        self._settings = settings
        self._store, self._clock = replica.store, replica.clock
        self._reorderer = reorderer
        learned = LearnedStore(replica.store)
        self._predictor = Predictor(settings.seed_durations)
        self._trainer = Trainer(self._predictor, learned)
        self._learner = Learner(self._predictor, learned, successes)
        self._modes: Mapping[str, OrderMode] = {}
        self._waiting: dict[str, WaitingTasks] = {}
        self._ended: list[Completion] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._gains: dict[str, tuple[Stay, Gain | None]] = {}
        """Each queue's gain, with the last stay that it covers."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Order the queues in the background, while this is open. `update` raises any failure there."""
        await self._learner.recall()
        jobs = [
            _repeat(self._pass, every=PASS_SECONDS, share=_PASS_SHARE),
            _repeat(self._estimate_gains, every=_GAIN_SECONDS, share=_GAIN_SHARE),
            *([self._trainer.run()] if self._settings.ranker else []),
        ]
        # Not a TaskGroup, which tells of a failure by a cancellation that redis-py can swallow.
        self._tasks = list(map(asyncio.create_task, jobs))
        try:
            yield
        finally:
            await cancel(*self._tasks)

    @property
    def failure(self) -> BaseException | None:
        """The error that has ended one of its background tasks, if any has."""
        errors = [task.exception() for task in self._tasks if task.done()]
        return next(filter(None, errors), None)

    def update(self, modes: Mapping[str, OrderingReport], snapshot: Snapshot) -> dict[str, OrderingReport]:
        """Take each queue's mode and a new snapshot, and return the ordered queues' reports."""
        if error := self.failure:
            raise error
        self._modes = {queue: each.mode for queue, each in modes.items() if each.mode is not OrderMode.FIFO}
        self._waiting = {
            queue: self._waiting.get(queue) or WaitingTasks(self._store, queue, self._predictor)
            for queue in self._modes
        }
        self._gains = {queue: each for queue, each in self._gains.items() if queue in self._waiting}
        self._ended += self._learner.completions(self._waiting.keys())
        return {queue: self._report(queue, modes[queue], snapshot) for queue in self._waiting}

    async def _pass(self) -> None:
        # Taken first, so that each of these is seen to have left its queue before it is learned from.
        waiting, ended, self._ended = self._waiting, self._ended, []
        for queue, windows in (await self._reorderer.windows(waiting.keys(), self._clock.now())).items():
            await waiting[queue].follow(windows, self._clock.now())
            if self._modes.get(queue) is OrderMode.ACTIVE:
                await waiting[queue].rearrange(
                    windows, overdue_until=self._clock.now() - self._settings.overtake_seconds
                )
        await self._learner.learn(ended, waiting)

    async def _estimate_gains(self) -> None:
        for queue, tasks in self._waiting.items():
            if (stays := list(tasks.stays)) and stays[-1] not in self._gains.get(queue, ()):
                patience = self._settings.overtake_seconds
                self._gains[queue] = (
                    stays[-1],
                    await asyncio.to_thread(estimate_gain, stays, overtake_seconds=patience),
                )

    def _report(self, queue: str, given: OrderingReport, snapshot: Snapshot) -> OrderingReport:
        sources = sources_of(queue, snapshot)
        _, gain = self._gains.get(queue, (None, None))
        return replace(
            given,
            sources=(*sources, *(["seeds"] if self._settings.seed_durations else [])),
            scorer="ranker" if self._predictor.uses_ranker else "rolling mean",
            ranker=self._trainer.state,
            # The last lease holder's, until we have seen enough.
            gain=gain or snapshot.orderings.get(queue, given).gain,
            warnings=() if sources else (NO_SOURCE if self._predictor.durations else NO_DURATIONS,),
        )


async def _repeat(job: Callable[[], Awaitable[None]], *, every: float, share: float) -> None:
    """Run a job for ever, and less often than `every` if it would take more than its share of the time."""
    while True:
        began_at = time.monotonic()
        await job()
        spent = time.monotonic() - began_at
        await asyncio.sleep(max(every, spent / share) - spent)
