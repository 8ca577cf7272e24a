"""A thread for views of the whole fleet, so that a page or a scrape keeps no call from KEDA waiting."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# One thread, and not one of the sampler's: many viewers only wait for each other.
_THREAD = ThreadPoolExecutor(1, "views")


async def in_view_thread(job: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Run a function in that thread, and return its result."""
    return await asyncio.get_running_loop().run_in_executor(_THREAD, job, *arguments)
