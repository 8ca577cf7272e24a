"""The aggregator's loops. Each outlives any failure of Redis or the broker, and logs it once."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aggregator.board import Board
from aggregator.broker import Broker
from aggregator.errors import UnavailableError
from aggregator.lease import Lease
from aggregator.sampler import Sampler
from aggregator.snapshot import Snapshot
from heartbeat.outages import FAILURES, Outage

log = logging.getLogger(__name__)

SAMPLE_SECONDS = 1.0
_SLOWEST_SAMPLE_SECONDS = 1.25
_SAMPLING_SHARE = 0.2
"""A fleet that would take more of the time is sampled less often, which leaves time for KEDA's calls."""
_LEAST_SECONDS_BETWEEN_SAMPLES = 0.1
_REPLY_SECONDS = 0.2
_WATCH_SECONDS = 0.1
_RETRY_SECONDS = 0.5


async def keep_sampling(sampler: Sampler, board: Board) -> None:
    outage = Outage(log, "read Redis and the broker")
    while True:
        began_at = time.monotonic()
        board.sample_wanted.clear()
        try:
            board.post(await sampler.sample())
        except FAILURES as error:
            sampler.interrupt()
            board.withdraw(outage.note(error))
        else:
            outage.end()
        period = (time.monotonic() - began_at) / _SAMPLING_SHARE
        due_at = began_at + min(max(SAMPLE_SECONDS, period), _SLOWEST_SAMPLE_SECONDS)
        await asyncio.sleep(_LEAST_SECONDS_BETWEEN_SAMPLES)
        pause = _REPLY_SECONDS if sampler.census.expects_replies else due_at - time.monotonic()
        with suppress(TimeoutError):
            await asyncio.wait_for(board.sample_wanted.wait(), pause)


async def keep_listening(sampler: Sampler, broker: Broker) -> None:
    census, outage = sampler.census, sampler.census.listening

    def on_start() -> None:
        outage.end()
        sampler.interrupt()

    while True:
        try:
            await broker.listen(
                on_start=on_start, on_event=lambda body: census.hear(body, sampler.clock.now())
            )
        except FAILURES as error:
            if not outage.description:
                sampler.interrupt()
                census.go_deaf()
            outage.note(error)
        await asyncio.sleep(_RETRY_SECONDS)


async def keep_watching(broker: Broker, board: Board) -> None:
    """Brings the next sample forward when an inactive trigger gets its first task."""
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        with suppress(*FAILURES):  # The sampler reports those.
            if (queues := board.watched_queues()) and await broker.has_grown(queues):
                board.sample_wanted.set()


async def while_leading(
    job: Callable[[Snapshot], Awaitable[None]], lease: Lease, board: Board, *, every_seconds: float, to: str
) -> None:
    """Repeats one of the lease holder's jobs apart from the sampler, which it would otherwise hold up."""
    outage = Outage(log, to)
    while True:
        await asyncio.sleep(every_seconds)
        try:
            if lease.held:
                await job(board.current())
                outage.end()
        except UnavailableError:
            continue
        except FAILURES as error:
            outage.note(error)
