"""Where views of the whole fleet are made, so that a page or a scrape keeps no call from KEDA waiting."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# One thread, and not one of the sampler's: many viewers only wait for each other.
_THREAD = ThreadPoolExecutor(1, "backstage")


async def backstage(job: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREAD, job, *arguments)
