"""Sends the pod's heartbeats to Redis."""

import logging

from pydantic import ValidationError

from heartbeat.models import Findings, Heartbeat
from heartbeat.outages import FAILURES, Outage
from heartbeat.store import HeartbeatStore

log = logging.getLogger(__name__)


class Publisher:
    """Publishes heartbeats, and logs once when that begins or ceases to fail."""

    def __init__(self, store: HeartbeatStore) -> None:
        self._store = store
        self.outage = Outage(log, "publish to Redis")

    async def publish(self, heartbeat: Heartbeat) -> Findings:
        """Store a heartbeat. Returns the aggregator's findings, of which there are none after a failure."""
        try:
            findings = await self._store.beat(heartbeat)
        except ValidationError:
            self.outage.note(ValueError("the aggregator's findings are unreadable: is it much newer?"))
        except FAILURES as error:
            self.outage.note(error)
        else:
            self.outage.end()
            return findings
        return {}
