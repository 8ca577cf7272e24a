"""A steady stream of tasks, sent in the background."""

import time
from threading import Event, Thread
from typing import Self

from headroom.local.ledger import Ledger


class Traffic:
    def __init__(self, ledger: Ledger, rate: float, seconds: float, *, queue: str = "celery") -> None:
        self._ledger = ledger
        self._ids: set[str] = set()
        self._stop = Event()
        self._thread = Thread(target=self._send, args=(rate, seconds, queue))

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def true_rates(self, seconds: float) -> list[float]:
        """Published and started, by the ledger."""
        since, ids = time.time() - seconds, set(self._ids)
        published = sum(self._ledger.sent[task_id] > since for task_id in ids)
        started = sum(entry.at > since and entry.task_id in ids for entry in self._ledger.entries("started"))
        return [published / seconds, started / seconds]

    def _send(self, rate: float, seconds: float, queue: str) -> None:
        due_at = time.monotonic()
        while not self._stop.wait(max(0, due_at - time.monotonic())):
            self._ids.update(self._ledger.send(seconds, queue=queue))
            due_at += 1 / rate
