"""Tasks that are told to end do end, though a library swallows a cancellation."""

import asyncio
from contextlib import suppress

from heartbeat.waiting import cancel


async def swallow_cancellations(count):
    for _ in range(count):
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()


def test_a_task_that_cancels_its_own_tasks_ends_only_after_them():
    async def own(child):
        try:
            await asyncio.Event().wait()
        finally:
            await cancel(child)

    async def scenario():
        child = asyncio.create_task(swallow_cancellations(4))
        owner = asyncio.create_task(own(child))
        await asyncio.sleep(0)
        await cancel(owner)
        ended = child.done(), owner.cancelled()
        await cancel(child)
        return ended

    assert asyncio.run(scenario()) == (True, True)
