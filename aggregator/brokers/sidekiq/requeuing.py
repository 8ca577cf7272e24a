"""Puts parked jobs back, as Sidekiq itself would: where they run next."""

import time
from typing import NamedTuple

from aggregator.brokers.protocols import Envelope
from aggregator.brokers.redis.restoring import push_once
from aggregator.brokers.sidekiq.jobs import job_of, queued_at
from aggregator.runtime.store import StateStore


class SidekiqRequeuer(NamedTuple):
    """The Requeuer for Sidekiq."""

    store: StateStore
    prefix: str

    def envelope_of(self, message: bytes, queue: str) -> Envelope:
        """The job's id. It names no list, so that only an aggregator requeues it."""
        return Envelope(job_of(message).jid, is_whole=True, list_key=None)

    async def requeue(self, message: bytes, *, queue: str, ticket: str) -> None:
        """Queue a parked job, once for each ticket."""
        job_of(message)
        message = queued_at(message, time.time())
        await self.store.redis.sadd(f"{self.prefix}queues", queue)
        await push_once(self.store, message, f"{self.prefix}queue:{queue}", ticket)
