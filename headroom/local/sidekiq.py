"""Sends jobs to the local Sidekiq app, and keeps account of what becomes of each."""

import json
import secrets
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from redis import Redis

from headroom.local.ledger import Ledger
from heartbeat.errors import HeadroomError


def require_sidekiq() -> None:
    """Raise HeadroomError unless Sidekiq is installed."""
    if not shutil.which("sidekiq"):
        raise HeadroomError(
            "sidekiq is not on PATH: get it with `gem install sidekiq`, or `apt-get install ruby-sidekiq`"
        )


class SidekiqLedger(Ledger):
    """The Ledger for Sidekiq. It writes jobs as Sidekiq's own client does."""

    kind = "sidekiq"

    def __init__(self, folder: Path, broker_url: str, config: Mapping[str, Any] | None = None) -> None:
        super().__init__(folder, broker_url, config)
        self._url, self._redis = broker_url, Redis.from_url(broker_url)

    def close(self) -> None:
        """Close the producer's connections."""
        self._redis.close()
        super().close()

    def worker_command(self, name: str, slots: int) -> list[str]:
        """The command for a process with this many threads."""
        return ["sidekiq", "-r", str(Path(__file__).with_name("app.rb")), "-c", str(slots), "-g", name]

    def worker_env(self, **config: Any) -> dict[str, str]:
        """The variables for a process that writes to this ledger."""
        return super().worker_env() | {"REDIS_URL": self._url, "REDIS_PROVIDER": "REDIS_URL"}

    def send(self, seconds: float, count: int = 1, task: str = "Work", **options: Any) -> list[str]:
        """Send jobs of this length, and return their ids. Options but `countdown` are their fields."""
        countdown = options.pop("countdown", None)
        jids = [secrets.token_hex(12) for _ in range(count)]
        for jid in jids:
            now = self.sent[jid] = time.time()
            job = {
                "class": task,
                "args": [seconds],
                "queue": "default",
                "jid": jid,
                "retry": True,
                "created_at": now,
            } | options
            if countdown is None:
                self._redis.sadd("queues", str(job["queue"]))
                self._redis.lpush(f"queue:{job['queue']}", json.dumps({"enqueued_at": now} | job))
            else:
                self._redis.zadd("schedule", {json.dumps(job): now + countdown})
        return jids
