"""The aggregator's HTTP routes. All are read-only."""

from collections.abc import Callable
from dataclasses import asdict

from aiohttp import web
from aiohttp.typedefs import Handler

from aggregator.backstage import backstage
from aggregator.board import Board
from aggregator.diagnoses.doctor import Doctor
from aggregator.errors import UnavailableError
from aggregator.metrics.exporter import Exporter
from aggregator.skips import Skips
from aggregator.snapshot import Snapshot
from aggregator.views import Json, queues_view, workers_view
from heartbeat.serving import verdict


def application(board: Board, skips: Skips, doctor: Doctor, exporter: Exporter) -> web.Application:
    def api(view: Callable[[Snapshot], Json]) -> Handler:
        async def answer(_: web.Request) -> web.Response:
            try:
                snapshot = board.current()
            except UnavailableError as error:
                return web.json_response({"error": str(error)}, status=503)
            about = {"age_seconds": round(board.age_seconds, 3), "skipped": skips.counts}
            return web.json_response(await backstage(view, snapshot) | about)

        return answer

    async def diagnoses(_: web.Request) -> web.Response:
        return web.json_response({"diagnoses": list(map(asdict, await backstage(doctor.diagnose)))})

    async def healthz(_: web.Request) -> web.Response:
        return verdict(True, "the aggregator is running")

    async def readyz(_: web.Request) -> web.Response:
        unready = board.why_unready
        return verdict(not unready, unready or "the snapshot is fresh")

    app = web.Application()
    app.add_routes(
        [
            web.get("/api/queues", api(queues_view)),
            web.get("/api/workers", api(workers_view)),
            web.get("/api/diagnoses", diagnoses),
            web.get("/metrics", exporter.scrape),
            web.get("/healthz", healthz),
            web.get("/readyz", readyz),
        ]
    )
    return app
