"""Sends tasks to the local app, and keeps account of what becomes of each."""

import json
import sys
import time
import uuid
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from celery import Celery
from kombu import pools
from kombu.utils.collections import eqhash

CELERY = (sys.executable, "-m", "celery", "-A", "headroom.local.app")


class Entry(NamedTuple):
    """One line of the ledger: a task started or finished, when and where."""

    task_id: str
    at: float
    node: str


class Balance(NamedTuple):
    """How many tasks were sent, and what became of them."""

    sent: int
    finished: int
    lost: int
    duplicated: int

    def __str__(self) -> str:
        return ", ".join(f"{name} {count}" for name, count in self._asdict().items())


class Ledger:
    """A producer that remembers what it sent, and reads what the workers recorded."""

    kind = "celery"

    def __init__(self, folder: Path, broker_url: str, config: Mapping[str, Any] | None = None) -> None:
        self._path = folder / "ledger"
        self._path.touch()
        self._config = {
            "broker_url": broker_url,
            "broker_connection_retry_on_startup": True,
            **(config or {}),
        }
        self.app = Celery(set_as_current=False)
        # Celery prefers the user's CELERY_BROKER_URL to broker_url, but not to these two.
        self.app.conf.update(self._config, broker_read_url=broker_url, broker_write_url=broker_url)
        self.sent: dict[str, float] = {}

    def close(self) -> None:
        """Close the producer's connections."""
        self.app.pool.force_close_all()
        # kombu shares pools by URL. A later ledger must not get this one, and other brokers' are in use.
        for shared in (pools.connections, pools.producers):
            shared.pop(eqhash(self.app.connection_for_write()), None)
        self.app.close()

    def worker_command(self, name: str, slots: int) -> list[str]:
        """The command for a worker with this many slots."""
        return [*CELERY, "worker", f"--concurrency={slots}", f"--hostname={name}@%h"]

    def worker_env(self, **config: Any) -> dict[str, str]:
        """The variables for a worker that writes to this ledger, with these Celery settings."""
        return {
            "APP_CONFIG": json.dumps(self._config | config),
            "APP_LEDGER": str(self._path),
            "C_FORCE_ROOT": "1",
        }

    def send(self, seconds: float, count: int = 1, task: str = "work", **options: Any) -> list[str]:
        """Send tasks of this length, and return their ids."""
        task_ids = [str(uuid.uuid4()) for _ in range(count)]
        for task_id in task_ids:
            self.sent[task_id] = time.time()
            self.app.send_task(task, [seconds], task_id=task_id, **options)
        return task_ids

    def entries(self, event: str) -> list[Entry]:
        """The lines of one kind: started or finished."""
        lines = (line.split() for line in self._path.read_text("utf-8").split("\n")[:-1])
        return [Entry(task_id, float(at), node) for kind, task_id, at, node in lines if kind == event]

    def waits(self) -> list[float]:
        """The time from sending to starting, of each task that has started."""
        return [entry.at - self.sent[entry.task_id] for entry in self.entries("started")]

    def balance(self) -> Balance:
        """The balance so far. A task that has yet to finish counts as lost."""
        finishes = Counter(entry.task_id for entry in self.entries("finished"))
        duplicated = sum(count > 1 for count in finishes.values())
        return Balance(len(self.sent), len(finishes), len(self.sent.keys() - finishes.keys()), duplicated)
