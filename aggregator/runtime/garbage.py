"""Frees memory in ways that keep KEDA's calls from waiting long."""

import asyncio
import gc

from aggregator.model.fleet import Fleet
from heartbeat.store import batches

_OBJECTS_BETWEEN_COLLECTIONS = 300_000
"""The collector's own threshold, which only a flood of garbage reaches."""
_COLLECT_SECONDS = 60.0
"""Between collections. One takes about 50 ms with 5,000 pods."""
_FREED_AT_ONCE = 500
"""Records to free before the event loop gets a turn, which is about half a millisecond's work."""


def keep_collecting() -> None:
    """Collect cyclic garbage by the clock, for as long as the event loop runs.

    A count of new objects is a poor sign of it here, since each sample makes many with no cycles. The cycles
    come from gRPC, which leaves about 600 bytes of them for each call.
    """
    loop = asyncio.get_running_loop()

    def collect() -> None:
        gc.collect()
        loop.call_later(_COLLECT_SECONDS, collect)

    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    loop.call_later(_COLLECT_SECONDS, collect)


class HeldFleet:
    """Holds a fleet until it is outdated, and then frees it in parts. At once, 20,000 pods take 40 ms."""

    def __init__(self) -> None:
        self._parts: list[object] = []

    async def replace(self, fleet: Fleet) -> None:
        """Let go of the last fleet over many turns of the event loop, and hold this one."""
        while self._parts:
            self._parts.pop()
            await asyncio.sleep(0)
        records = [*fleet.pods.values(), *fleet.heard.values()]
        self._parts = [*batches(records, _FREED_AT_ONCE), fleet.pods, fleet.heard, fleet.groups]
