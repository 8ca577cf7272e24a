"""Cyclic garbage goes with time, however little of it there is, and an outdated fleet goes in parts."""

import asyncio
import gc
import weakref
from itertools import pairwise

from aggregator.model.fleet import Fleet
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


def test_an_outdated_fleet_is_freed_wholly_with_turns_for_others_in_between():
    class Record:
        pass

    async def scenario():
        held, fleet = garbage.HeldFleet(), Fleet(pods={number: Record() for number in range(5000)})
        alive = weakref.WeakSet(fleet.pods.values())
        await held.replace(fleet)
        del fleet
        replacing, sizes = asyncio.create_task(held.replace(Fleet())), [len(alive)]
        while not replacing.done():
            await asyncio.sleep(0)
            sizes.append(len(alive))
        return sizes

    sizes = asyncio.run(scenario())
    assert (sizes[0], sizes[-1]) == (5000, 0)
    assert max(before - after for before, after in pairwise(sizes)) <= 500
