"""One of Sidekiq's queues: which jobs have left it, and since when each had waited."""

import math
from typing import NamedTuple

from aggregator.brokers.redis.list_follower import ListFollower, ListScripts, NameCounts, keys_in
from aggregator.brokers.sidekiq.jobs import job_of
from aggregator.runtime.store import StateStore

_READ_AHEAD = 5000
"""Jobs are read once they are this near to running, so a deep queue costs no more than a shallow one."""


class Waiting(NamedTuple):
    """A job in a queue."""

    name: str
    jid: str
    since: float
    """When it was enqueued, on Redis's clock as far as that is known."""


class JobList(ListFollower):
    """Follows one queue's list."""

    def __init__(self, key: str, scripts: ListScripts, store: StateStore) -> None:
        super().__init__(key, scripts, store)
        self.left: list[Waiting] = []
        """The jobs that the last refresh found gone, of those that had been read."""
        self.names = NameCounts()
        self._jobs: dict[int, Waiting] = {}

    @property
    def oldest_since(self) -> float:
        """When the next job to run was enqueued, if that is known."""
        return job.since if (job := self._jobs.get(self.numbers.start)) else math.inf

    def _wanted(self, numbers: range) -> range:
        return numbers[:_READ_AHEAD]

    def _count_from_tail(self, length: int) -> None:
        super()._count_from_tail(length)
        self._drop(self.numbers)  # Jobs may have been deleted from any place, so all are read again.
        self._unread = [self.numbers]

    def _note(self, number: int, text: bytes, after: float, by: float) -> None:
        job = job_of(text)
        self.names.add(number, job.name)
        # Where we saw it come, a producer's clock can be wrong by no more than a sample.
        self._jobs[number] = Waiting(job.name, job.jid, min(max(job.enqueued_at or by, after), by))

    def _drop(self, numbers: range) -> None:
        self.names.drop(numbers)
        self.left = list(map(self._jobs.pop, keys_in(numbers, self._jobs)))
