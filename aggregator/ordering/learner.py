"""Feeds the predictor from the fleet's completions, and keeps what it learns."""

from collections import deque
from collections.abc import Mapping, Sequence, Set

from aggregator.fleet.activity import drained
from aggregator.model.account import Success
from aggregator.model.snapshot import Snapshot
from aggregator.ordering.durations import MAX_SECONDS
from aggregator.ordering.learned import LearnedStore
from aggregator.ordering.predictor import Completion, Predictor
from aggregator.ordering.waiting_tasks import WaitingTasks


class Learner:
    """Passes the ordered queues' successful tasks to the predictor."""

    def __init__(self, predictor: Predictor, learned: LearnedStore, successes: deque[Success]) -> None:
        self._predictor = predictor
        self._learned = learned
        self._successes = successes
        self._learned_until = 0.0

    async def recall(self) -> None:
        """Take up what earlier lease holders have learned."""
        await self._learned.recall(self._predictor)
        self._learned_until = max((each.features.at for each in self._predictor.history), default=0)

    def completions(self, queues: Set[str]) -> list[Completion]:
        """The tasks of these queues that have succeeded since the last call."""
        return [
            Completion(
                each.task_id, each.name, each.payload_bytes, each.retries, max(each.seconds, 0), each.at
            )
            for each in drained(self._successes)
            if each.at > self._learned_until and each.seconds <= MAX_SECONDS and _may_be_from(each, queues)
        ]

    async def learn(self, ended: Sequence[Completion], waiting: Mapping[str, WaitingTasks]) -> None:
        """Teach the predictor these completions, with what their messages said, and store the result."""
        known = (_with_its_message(each, waiting) for each in sorted(ended, key=lambda each: each.at))
        if examples := [self._predictor.learn(each) for each in known if each.name]:
            await self._learned.keep(self._predictor, examples)


def sources_of(queue: str, snapshot: Snapshot) -> list[str]:
    """Where a queue's durations come from: the tap, events, both or neither."""
    setups = (each.setup for each in snapshot.fleet.groups_of([queue]) if each.setup.tells_durations)
    return sorted({"tap" if each.is_exact else "events" for each in setups}, reverse=True)


def _may_be_from(success: Success, queues: Set[str]) -> bool:
    """Whether a task may have come from these queues, by its own queue or else by its worker's."""
    setup = success.worker.setup
    return (
        success.queue in queues
        if success.queue
        else not (setup.reading.queues.observed and queues.isdisjoint(setup.queues))
    )


def _with_its_message(completion: Completion, waiting: Mapping[str, WaitingTasks]) -> Completion:
    return next(filter(None, (each.close(completion) for each in waiting.values())), completion)
