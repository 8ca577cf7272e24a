"""Sends the pod's heartbeats to Redis, each in one round trip with the record of its tasks."""

import logging
import time
from collections.abc import Sequence
from typing import NamedTuple

from redis.asyncio import Redis

from heartbeat.ageing import has_only_aged
from heartbeat.keys import Keys
from heartbeat.models import Findings, Heartbeat
from heartbeat.outages import FAILURES, Outage
from heartbeat.store import HeartbeatStore
from sidecar.reporting.recorder import Recorder, Watched

log = logging.getLogger(__name__)

_MOST_KILLERS = 100
"""The most ids to read of tasks that keep killing workers. Each leaves the list once it is parked."""
_WHOLE_SECONDS = 30.0
"""The longest time between two whole heartbeats, and so the age of a still worker's memory and CPU."""


class _Sent(NamedTuple):
    heartbeat: Heartbeat
    sent_at: float
    stored_at: float
    """On Redis's clock."""

    def stands_for(self, heartbeat: Heartbeat, now: float) -> bool:
        seconds = now - self.sent_at
        return seconds < _WHOLE_SECONDS and has_only_aged(self.heartbeat, heartbeat, seconds)


class Publisher:
    """Publishes heartbeats, and logs once when that begins or ceases to fail."""

    def __init__(self, redis: Redis, keys: Keys, recorder: Recorder) -> None:
        self._redis = redis
        self._store = HeartbeatStore(redis, keys)
        self._recorder = recorder
        self._killers_key = keys.killers
        self.killers: Sequence[str] = ()
        """The ids of the tasks that keep killing whatever runs them, as of the last heartbeat."""
        self._clock_offset: float | None = None
        self._sent: _Sent | None = None
        """The last whole heartbeat, if nothing has failed since."""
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
        sent_at, last, self._sent = time.monotonic(), self._sent, None
        last = last if last and last.stands_for(heartbeat, sent_at) else None
        try:
            if self._clock_offset is None:
                self._clock_offset = await self._store.now() - sent_at
            pipeline = self._redis.pipeline(transaction=False)
            confirm = self._recorder.write(pipeline, watched, sent_at + self._clock_offset)
            pipeline.zrangebyscore(self._killers_key, sent_at + self._clock_offset, "+inf", 0, _MOST_KILLERS)
            pipeline.time()
            findings, (*replies, killers, clock) = await self._store.beat(
                heartbeat, pipeline, unchanged_since=last.stored_at if last else None
            )
        except FAILURES as error:
            self.outage.note(error)
            return {}
        confirm(replies)
        if not isinstance(killers, Exception):
            self.killers = [each.decode(errors="replace") for each in killers]
        if not isinstance(clock, Exception):
            self._clock_offset = (now := clock[0] + clock[1] / 1e6) - sent_at
            is_stored = not isinstance(findings, Exception) and not (last and self._store.had_to_resend)
            self._sent = (last or _Sent(heartbeat, sent_at, now)) if is_stored else None
        if isinstance(findings, Exception):
            self.outage.note(findings)
            return {}
        self.outage.end()
        return findings
