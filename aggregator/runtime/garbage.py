"""Collects cyclic garbage by the clock, since a count of new objects is a poor sign of it here.

Each sample makes many objects with no cycles, and walking them would keep KEDA's calls waiting. The cycles
come from gRPC, which leaves about 600 bytes of them for each call.
"""

import asyncio
import gc

_OBJECTS_BETWEEN_COLLECTIONS = 300_000
"""The collector's own threshold, which only a flood of garbage reaches."""
_COLLECT_SECONDS = 60.0
"""Between collections. One takes about 50 ms with 5,000 pods."""


def keep_collecting() -> None:
    """Collect garbage at intervals, for as long as the event loop runs."""
    loop = asyncio.get_running_loop()

    def collect() -> None:
        gc.collect()
        loop.call_later(_COLLECT_SECONDS, collect)

    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    loop.call_later(_COLLECT_SECONDS, collect)
