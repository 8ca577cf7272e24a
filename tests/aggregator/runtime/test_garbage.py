"""Cyclic garbage goes with time, however little of it there is."""

import asyncio
import gc
import weakref

from aggregator.runtime import garbage


class Cycle:
    def __init__(self):
        self.itself = self


def test_one_cycle_after_another_is_collected(monkeypatch):
    async def scenario():
        garbage.keep_collecting()
        for _ in range(2):
            collected = asyncio.Event()
            weakref.finalize(Cycle(), collected.set)
            assert not collected.is_set()
            await asyncio.wait_for(collected.wait(), 30)

    monkeypatch.setattr(garbage, "_COLLECT_SECONDS", 0.01)
    thresholds = gc.get_threshold()
    try:
        asyncio.run(scenario())
    finally:
        gc.set_threshold(*thresholds)
