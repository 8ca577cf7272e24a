"""The aggregator's HTTP routes. All are read-only."""

from collections.abc import Callable
from dataclasses import asdict

from aiohttp import web
from aiohttp.typedefs import Handler

from aggregator.diagnoses.doctor import Doctor
from aggregator.model.errors import UnavailableError
from aggregator.model.snapshot import Snapshot
from aggregator.runtime.replica import Replica
from aggregator.runtime.view_thread import in_view_thread
from aggregator.web.metrics.exporter import Exporter
from aggregator.web.views import Json, queues_view, workers_view
from heartbeat.serving import verdict


def application(replica: Replica, doctor: Doctor, exporter: Exporter) -> web.Application:
    """The HTTP server's API, metrics and probes."""
    latest = replica.latest

    def api(view: Callable[[Snapshot], Json]) -> Handler:
        async def answer(_: web.Request) -> web.Response:
            try:
                snapshot = latest.current()
            except UnavailableError as error:
                return web.json_response({"error": str(error)}, status=503)
            about = {"age_seconds": round(latest.age_seconds, 3), "skipped": replica.store.malformed.counts}
            return web.json_response(await in_view_thread(view, snapshot) | about)

        return answer

    async def diagnoses(_: web.Request) -> web.Response:
        return web.json_response({"diagnoses": list(map(asdict, await in_view_thread(doctor.diagnose)))})

    async def healthz(_: web.Request) -> web.Response:
        return verdict(True, "the aggregator is running")

    async def readyz(_: web.Request) -> web.Response:
        unready = latest.why_unready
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
