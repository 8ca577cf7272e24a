"""Reads whose failure must not cost KEDA its answers."""

import logging
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from heartbeat.outages import Outage

log = logging.getLogger(__name__)
T = TypeVar("T")


class OptionalRead(Generic[T]):
    """A part of the snapshot that is shown to people, and that scaling does not need."""

    def __init__(self, doing: str, read: Callable[[], Awaitable[T]]) -> None:
        self.outage = Outage(log, doing)
        self._read = read

    async def read(self, *, otherwise: T) -> T:
        """The value, or `otherwise` if anything at all goes wrong."""
        try:
            value = await self._read()
        except Exception as error:
            self.outage.note(error)
            return otherwise
        self.outage.end()
        return value
