"""A thread for views of the whole fleet, so that a page or a scrape keeps no call from KEDA waiting."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar, TypeVarTuple

from heartbeat.apps import CURRENT_APP

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


@cache
def _thread_of(app: str) -> ThreadPoolExecutor:
    """One thread for each app, and not one of a sampler's: an app's viewers only wait for each other."""
    return ThreadPoolExecutor(1, f"views {app}")


async def in_view_thread(job: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Run a function in that thread, and return its result."""
    return await asyncio.get_running_loop().run_in_executor(_thread_of(CURRENT_APP.get()), job, *arguments)
