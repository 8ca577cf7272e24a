"""The parts of a snapshot whose failure must not cost KEDA its answers."""

import logging
from collections.abc import Awaitable, Callable

from heartbeat.outages import Outage

log = logging.getLogger(__name__)


class Extra:
    """One such part, and how to read it."""

    def __init__(
        self, doing: str, read: Callable[[], Awaitable[object]], *, otherwise: object = None
    ) -> None:
        """With `otherwise`, a failed read gives the last value, or at first that one. Else it gives None."""
        self.outage = Outage(log, doing)
        self._read, self._fallback = read, otherwise

    async def read(self) -> object:
        """The part's value, whatever goes wrong."""
        with self.outage.noting(Exception):
            value = await self._read()
            self._fallback = None if self._fallback is None else value
            return value
        return self._fallback
