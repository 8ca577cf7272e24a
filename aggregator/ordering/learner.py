"""Feeds the predictor from the fleet's completions, and keeps what it learns."""

import asyncio
import logging
from collections.abc import Mapping, Sequence, Set

from aggregator.brokers.protocols import Reorderer
from aggregator.model.snapshot import Snapshot
from aggregator.ordering.completions import EventCompletions, TapCompletions
from aggregator.ordering.learned import LearnedStore
from aggregator.ordering.predictor import Completion, Predictor
from aggregator.ordering.waiting_tasks import WaitingTasks
from aggregator.runtime.clock import Clock
from heartbeat.outages import FAILURES, Outage

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0
"""The pause between tries to subscribe to task events. Those that are missed only slow the learning."""


class Learner:
    """Collects completions from the taps and the task events, for the predictor."""

    def __init__(self, predictor: Predictor, learned: LearnedStore) -> None:
        self._predictor = predictor
        self._learned = learned
        self._taps = TapCompletions(since=0)
        self._events = EventCompletions()

    async def recall(self) -> None:
        """Take up what earlier lease holders have learned."""
        await self._learned.recall(self._predictor)
        self._taps = TapCompletions(
            since=max((each.features.at for each in self._predictor.history), default=0)
        )

    async def listen(self, source: Reorderer, clock: Clock) -> None:
        """Hear task events for ever. Ordering goes on while they cannot be heard."""
        outage = Outage(log, "listen to the workers' task events")

        while True:
            try:
                await source.listen(
                    on_start=outage.end, on_news=lambda news: self._events.hear(news, clock.now())
                )
            except FAILURES as error:
                outage.note(error)
            await asyncio.sleep(_RETRY_SECONDS)

    def completions(self, snapshot: Snapshot, queues: Set[str]) -> list[Completion]:
        """The tasks of these queues that have succeeded since the last call."""
        return [*self._taps.take(snapshot, queues), *self._events.take(snapshot, queues)]

    async def learn(self, ended: Sequence[Completion], waiting: Mapping[str, WaitingTasks]) -> None:
        """Teach the predictor these completions, with what their messages said, and store the result."""
        known = (_with_its_message(each, waiting) for each in sorted(ended, key=lambda each: each.at))
        if examples := [self._predictor.learn(each) for each in known if each.name]:
            await self._learned.keep(self._predictor, examples)

    def sources_of(self, queue: str, snapshot: Snapshot) -> list[str]:
        """Where a queue's durations come from: the tap, events, both or neither."""
        workers = snapshot.workers_of(frozenset([queue]))
        untapped = {worker.reading.node.value for worker in workers if worker.tallies is None}
        found = {
            "tap": any(worker.tallies is not None for worker in workers),
            "events": not untapped.isdisjoint(self._events.speakers),
        }
        return [source for source, is_found in found.items() if is_found]


def _with_its_message(completion: Completion, waiting: Mapping[str, WaitingTasks]) -> Completion:
    return next(filter(None, (each.close(completion) for each in waiting.values())), completion)
