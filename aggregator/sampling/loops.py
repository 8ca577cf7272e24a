"""When to sample: once a second, and sooner when there is news."""

import asyncio
import logging
import time
from contextlib import suppress

from aggregator.brokers.protocols import QueueReader
from aggregator.runtime.garbage import HeldFleet
from aggregator.runtime.jobs import on_the_tick
from aggregator.runtime.latest_snapshot import LatestSnapshot
from aggregator.runtime.replica import Replica
from aggregator.sampling.sampler import Sampler, SamplingSettings, Sources
from heartbeat.outages import FAILURES, Outage
from heartbeat.waiting import is_set_within

log = logging.getLogger(__name__)

SAMPLE_SECONDS = 1.0
"""Half of a heartbeat's period, so that none waits long to be read."""
WATCH_SECONDS = 0.1
"""Between looks for an idle pool's first task. It is most of the delay of a pushed activation."""
_SERVED_SECONDS = 1.5
"""The time for a pause and a sample of twice the usual length. It keeps a snapshot under 2 s old."""
_SAMPLING_SHARE = 0.2
"""A fleet that would take more of the time is sampled less often, which leaves time for KEDA's calls."""
_LATEST_WEIGHT = 0.25
"""The latest sample's weight in the usual duration. Any more, and a nearly saturated pace would swing."""
_LEAST_PAUSE_SECONDS = 0.1
"""So that a flood of new triggers cannot make the sampler spin."""
_REPLY_SECONDS = 0.2
"""Workers reply to remote control within this long."""


class Pace:
    """Spaces the samples by how long they usually take.

    A long sample leaves little for the next to read. If that short one then got a long pause, the two would
    go on alternating, and every other snapshot would be late.
    """

    def __init__(self) -> None:
        self._usual_seconds = 0.0

    def next_at(self, began_at: float, ended_at: float) -> float:
        """When to sample again, after a sample that ran between these times."""
        self._usual_seconds += _LATEST_WEIGHT * (ended_at - began_at - self._usual_seconds)
        usual = self._usual_seconds
        if (period := usual / _SAMPLING_SHARE) > SAMPLE_SECONDS:
            return ended_at + min(period - usual, _SERVED_SECONDS - 2 * usual)
        return on_the_tick(began_at + SAMPLE_SECONDS / 2 + _LEAST_PAUSE_SECONDS, SAMPLE_SECONDS)


async def keep_sampling(settings: SamplingSettings, replica: Replica, sources: Sources) -> None:
    """Post snapshots for ever.

    An error that is not Redis's or the broker's is raised, and ends the process: only a restart clears all
    the state that may have caused it.
    """
    sampler, latest = Sampler(settings, replica, sources), replica.latest
    outage = Outage(log, "read Redis and the broker")
    held, pace = HeldFleet(), Pace()
    while True:
        began_at = time.monotonic()
        latest.sample_wanted.clear()
        try:
            latest.post(await sampler.sample())
        except FAILURES as error:
            sampler.interrupt()
            latest.withdraw(outage.note(error))
        else:
            outage.end()
        due_at = pace.next_at(began_at, time.monotonic())
        await asyncio.sleep(_LEAST_PAUSE_SECONDS)
        await held.replace(sampler.last.fleet)
        pause = _REPLY_SECONDS if sources.kind.expects_replies else due_at - time.monotonic()
        await is_set_within(latest.sample_wanted, pause)


async def watch_for_first_tasks(queues: QueueReader, latest: LatestSnapshot) -> None:
    """Bring the next sample forward if an inactive trigger has got a task."""
    with suppress(*FAILURES):  # The sampler reports those.
        if (watched := latest.watched_queues()) and await queues.has_grown(watched):
            latest.sample_wanted.set()
