"""Wakes the worker's event loop from another thread. With nothing to do, it may sleep for 10 s."""

from __future__ import annotations

import os
from contextlib import suppress
from importlib import import_module
from typing import Any, Callable


class Waker:
    """Has `on_wake` run soon, where the pool and the broker's connection may be used."""

    def __init__(self, worker: Any, pool_type: str) -> None:
        self._worker = worker
        self._reader, self._writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.spawn = import_module(pool_type).spawn if worker.pool.is_green else None
        """Starts a greenlet, on a pool that has them."""
        self.on_wake: Callable[[], None] = lambda: None

    def attach(self) -> None:
        """Join the event loop, which forgets its readers at each reconnect."""
        if self._worker.hub:
            self._worker.hub.add_reader(self._reader, self._on_readable)

    def wake(self) -> None:
        """Ask for a turn. Any thread may."""
        if self.spawn:
            self.spawn(self.on_wake)
        else:
            with suppress(BlockingIOError):
                os.write(self._writer, b".")

    def _on_readable(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._reader, 65536)
        self.on_wake()
