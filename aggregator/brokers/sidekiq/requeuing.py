"""Puts parked jobs back, as Sidekiq itself would: where they run next."""

from typing import NamedTuple

from aggregator.brokers.protocols import Envelope
from aggregator.brokers.sidekiq.jobs import job_of
from aggregator.runtime.store import StateStore
from heartbeat.connection import load_script
from heartbeat.in_flight import KEEP_SECONDS


class SidekiqRequeuer(NamedTuple):
    """The Requeuer for Sidekiq."""

    store: StateStore
    prefix: str

    def envelope_of(self, message: bytes, queue: str) -> Envelope:
        """The job's id. It names no list, so that only an aggregator requeues it, and unchanged."""
        return Envelope(job_of(message).jid, is_whole=True, list_key=None)

    async def requeue(self, message: bytes, *, queue: str, ticket: str) -> None:
        """Queue a parked job, once for each ticket."""
        job_of(message)
        await self.store.redis.sadd(f"{self.prefix}queues", queue)
        push_once = load_script(self.store.redis, "aggregator.brokers.redis", "push_once.lua")
        await push_once(
            [f"{self.prefix}queue:{queue}", f"{self.store.keys.requeued}:{ticket}"], [message, KEEP_SECONDS]
        )
