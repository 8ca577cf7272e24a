"""Waiting for an event, and for tasks to end, as both sides do."""

import asyncio
from contextlib import suppress


async def is_set_within(event: asyncio.Event, seconds: float) -> bool:
    """Wait for an event, for at most this long. Returns whether it is set."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def cancel(*tasks: asyncio.Task[None]) -> None:
    """Cancel tasks until they have ended. Once is not enough: on Python 3.11, wait_for() can swallow it.

    A cancellation of the caller is put off until then, or a task that had swallowed its own would run on.
    """
    interruption = None
    while [task for task in tasks if task.cancel()]:
        try:
            await asyncio.wait(tasks, timeout=0.1)
        except asyncio.CancelledError as error:
            interruption = error
    if interruption:
        raise interruption
