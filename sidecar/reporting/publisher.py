"""Sends the pod's heartbeats to Redis, each in one round trip with the record of its tasks."""

import logging
import time
from collections.abc import Sequence

from redis.asyncio import Redis

from heartbeat.keys import Keys
from heartbeat.models import Findings, Heartbeat
from heartbeat.outages import FAILURES, Outage
from heartbeat.store import HeartbeatStore
from sidecar.reporting.recorder import Recorder, Watched

log = logging.getLogger(__name__)


class Publisher:
    """Publishes heartbeats, and logs once when that begins or ceases to fail."""

    def __init__(self, redis: Redis, keys: Keys, recorder: Recorder) -> None:
        self._redis = redis
        self._store = HeartbeatStore(redis, keys)
        self._recorder = recorder
        self._clock_offset: float | None = None
        self.outage = Outage(log, "publish to Redis")

    @property
    def has_reached_redis(self) -> bool:
        """Whether Redis has ever answered."""
        return self._clock_offset is not None

    @property
    def has_failed(self) -> bool:
        """Whether any of the last write failed."""
        return bool(self.outage.description or self._recorder.outage.description)

    @property
    def is_behind(self) -> bool:
        """Whether another write should follow at once."""
        return self._recorder.is_behind and not self.has_failed

    async def publish(self, heartbeat: Heartbeat, watched: Sequence[Watched]) -> Findings:
        """Store a heartbeat and a record. Returns the aggregator's findings, or none after a failure."""
        try:
            sent_at = time.monotonic()
            if self._clock_offset is None:
                self._clock_offset = await self._store.now() - sent_at
            pipeline = self._redis.pipeline(transaction=False)
            confirm = self._recorder.write(pipeline, watched, sent_at + self._clock_offset)
            pipeline.time()
            findings, (*replies, clock) = await self._store.beat(heartbeat, pipeline)
        except FAILURES as error:
            self.outage.note(error)
            return {}
        confirm(replies)
        if not isinstance(clock, Exception):
            self._clock_offset = clock[0] + clock[1] / 1e6 - sent_at
        if isinstance(findings, Exception):
            self.outage.note(findings)
            return {}
        self.outage.end()
        return findings
