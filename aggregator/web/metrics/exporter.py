"""One scrape of the aggregator."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web

from aggregator.diagnoses.diagnosis import Severity
from aggregator.diagnoses.doctor import Doctor
from aggregator.keda.calls import Calls
from aggregator.model.errors import UnavailableError
from aggregator.runtime.replica import Replica
from aggregator.runtime.view_thread import in_view_thread
from aggregator.web.metrics.drains import DrainCounts
from aggregator.web.metrics.fleet import add_fleet
from aggregator.web.metrics.waits import add_waits
from heartbeat.exposition import Families, exposition

_USUAL_KINDS = ("heartbeat", "event", "message")


@dataclass(frozen=True)
class Exporter:
    """Serves /metrics."""

    replica: Replica
    doctor: Doctor
    drains: DrainCounts
    calls: Calls

    async def scrape(self, _: web.Request) -> web.Response:
        """Answer one scrape."""
        return await in_view_thread(self._exposition)

    def _exposition(self) -> web.Response:
        families, latest = Families("headroom"), self.replica.latest
        with suppress(UnavailableError):
            if not (snapshot := latest.current()).warming_up:
                add_fleet(families, snapshot)
                add_waits(families, snapshot)
        self.drains.add_to(families)
        add, skipped = families.add, self.replica.store.malformed.counts
        add("snapshot_age_seconds", "The time since Redis and the broker were last read.", latest.age_seconds)
        add("lease_held", "1 on the replica that does the jobs that write.", self.replica.lease.held)
        for kind in dict.fromkeys((*_USUAL_KINDS, *skipped)):
            add("skipped_total", "Malformed input that has been skipped, by kind.", skipped[kind], kind=kind)
        found = Counter(each.severity for each in self.doctor.diagnose())
        for severity in Severity:
            add("diagnoses", "What `headroom doctor` would print.", found[severity], severity=severity)
        return exposition(families, self.calls.registry)
