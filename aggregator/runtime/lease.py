"""Only one replica at a time does the jobs that write. Each is safe to repeat, should two overlap."""

import logging
import uuid
from contextlib import suppress

from redis.asyncio import Redis

from heartbeat.connection import load_script
from heartbeat.outages import FAILURES

log = logging.getLogger(__name__)

LEASE_SECONDS = 4
"""How long the lease lasts unless it is renewed.

It outlasts two missed samples, and passes to another replica before snapshots are too old to serve.
"""


class Lease:
    """This replica's claim to be the one that writes."""

    def __init__(self, redis: Redis, key: str) -> None:
        self._script = load_script(redis, "aggregator.runtime", "lease.lua")
        self._key = key
        self._id = uuid.uuid4().hex
        self.held = False

    async def renew(self, *, wanted: bool) -> None:
        """Take or keep the lease if it is free or ours. Unless it is wanted, give it up."""
        milliseconds = LEASE_SECONDS * 1000 if wanted else 0
        held = bool(await self._script([self._key], [self._id, milliseconds])) and wanted
        if held != self.held:
            log.info("this replica %s the lease", "holds" if held else "has lost")
        self.held = held

    async def release(self) -> None:
        """Give the lease up, if Redis can be reached. Otherwise it expires by itself."""
        with suppress(*FAILURES):
            await self._script([self._key], [self._id, 0])
