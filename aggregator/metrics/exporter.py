"""One scrape of the aggregator."""

from collections import Counter
from contextlib import suppress

from aiohttp import web

from aggregator.backstage import backstage
from aggregator.board import Board
from aggregator.diagnoses.diagnosis import Severity
from aggregator.diagnoses.doctor import Doctor
from aggregator.errors import UnavailableError
from aggregator.keda.calls import Calls
from aggregator.metrics.fleet import add_fleet
from aggregator.sampler import Sampler
from aggregator.skips import Skips
from heartbeat.exposition import Families, exposition

_USUAL_SKIPS = ("heartbeat", "event", "message")


class Exporter:
    def __init__(self, board: Board, sampler: Sampler, doctor: Doctor, skips: Skips, calls: Calls) -> None:
        self._board = board
        self._sampler = sampler
        self._doctor = doctor
        self._skips = skips
        self._calls = calls

    async def scrape(self, _: web.Request) -> web.Response:
        return await backstage(self._exposition)

    def _exposition(self) -> web.Response:
        families = Families("headroom")
        with suppress(UnavailableError):
            if not (snapshot := self._board.current()).warming_up:
                add_fleet(families, snapshot)
        self._sampler.drains.add_to(families)
        families.add(
            "snapshot_age_seconds", "Since Redis and the broker were last read.", self._board.age_seconds
        )
        families.add(
            "lease_held", "1 on the replica that does the jobs that write.", self._sampler.lease.held
        )
        for kind in dict.fromkeys((*_USUAL_SKIPS, *self._skips.counts)):
            families.add("skipped_total", "Malformed input.", self._skips.counts[kind], kind=kind)
        found = Counter(each.severity for each in self._doctor.diagnose())
        for severity in Severity:
            families.add(
                "diagnoses", "What `headroom doctor` would print.", found[severity], severity=severity
            )
        return exposition(families, self._calls.registry)
