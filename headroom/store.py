"""How the operator's commands reach Headroom's state."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aggregator.runtime.malformed import MalformedInput
from aggregator.runtime.store import StateStore
from heartbeat.connection import connect
from heartbeat.errors import HeadroomError
from heartbeat.keys import Keys
from heartbeat.outages import FAILURES, explain
from heartbeat.settings import StoreSettings


@asynccontextmanager
async def open_store(settings: StoreSettings) -> AsyncIterator[StateStore]:
    """Connect to the state Redis. Any failure inside becomes a HeadroomError."""
    try:
        async with connect(settings.redis) as redis:
            yield StateStore(redis, Keys(settings.key_prefix), MalformedInput())
    except FAILURES as error:
        raise HeadroomError(f"cannot use Redis ({explain(error)}): check --redis-url") from None
