"""The page's files, and the one request that it repeats. That request is the page's own, and may change."""

import re
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from importlib.resources import files
from pathlib import PurePath

from aiohttp import web
from pydantic import ValidationError

from aggregator.diagnoses.doctor import Doctor
from aggregator.model.errors import UnavailableError
from aggregator.model.snapshot import Snapshot
from aggregator.recovery.parking import Parking
from aggregator.runtime.replica import Replica
from aggregator.runtime.view_thread import in_view_thread
from aggregator.web.dashboard.overview import RECENT, overview, parked_view
from aggregator.web.dashboard.pods import Query, pods_page
from aggregator.web.dashboard.timelines import QUIET_STEP_SECONDS, STEP_SECONDS, Point, Timelines
from aggregator.web.queue_figures import QueueFigures
from aggregator.web.views import Json
from heartbeat.outages import FAILURES

_SPACING = {"step": STEP_SECONDS, "gap": 1.5 * QUIET_STEP_SECONDS}
"""For the charts: the time between rows, and the time beyond which a lack of rows is a gap."""
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Dashboard:
    """Serves the page, and the data that it polls for."""

    def __init__(self, replica: Replica, doctor: Doctor, timelines: Timelines) -> None:
        self._latest = replica.latest
        self._doctor = doctor
        self._timelines = timelines
        self._parking = Parking(replica.store)
        self._overview: tuple[Snapshot, Json] | None = None
        static = files(__package__).joinpath("static").iterdir()
        self._files = {
            each.name: each.read_bytes() for each in static if PurePath(each.name).suffix in _TYPES
        }
        self._headers = {
            "Content-Security-Policy": _policy(self._files["index.html"]),
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "no-referrer",
            "Cache-Control": "no-cache",
        }

    def routes(self) -> list[web.RouteDef]:
        """Its routes, for the aggregator's HTTP server."""
        return [web.get("/", self._file), web.get("/static/{name}", self._file), web.get("/view", self._view)]

    async def _file(self, request: web.Request) -> web.Response:
        if (name := request.match_info.get("name", "index.html")) not in self._files:
            raise web.HTTPNotFound
        kind = _TYPES[PurePath(name).suffix]
        return web.Response(body=self._files[name], content_type=kind, charset="utf-8", headers=self._headers)

    async def _view(self, request: web.Request) -> web.Response:
        try:
            snapshot, query = self._latest.current(), Query.model_validate(dict(request.query))
        except UnavailableError as error:
            return web.json_response({"error": str(error)}, status=503, headers=self._headers)
        except ValidationError as error:
            return web.json_response({"error": f"{error.errors()[0]['loc'][0]} is not valid"}, status=400)
        view = await in_view_thread(self._from_snapshot, snapshot, query)
        queue = request.query.get("queue")
        view |= await self._from_redis(snapshot, queue if queue in snapshot.queues else _busiest(snapshot))
        response = web.json_response(view | {"age_seconds": self._latest.age_seconds}, headers=self._headers)
        response.enable_compression()
        return response

    def _from_snapshot(self, snapshot: Snapshot, query: Query) -> Json:
        if not self._overview or self._overview[0] is not snapshot:
            self._overview = snapshot, overview(snapshot, self._doctor.diagnose())
        return self._overview[1] | {"pod_table": pods_page(snapshot, query)}

    async def _from_redis(self, snapshot: Snapshot, queue: str | None) -> Json:
        rows: Sequence[Point] = []
        parked = []
        with suppress(*FAILURES):  # The next snapshot reports those.
            rows = await self._timelines.read(queue, snapshot.now) if queue else []
            parked = await self._parking.some(RECENT) if snapshot.parked else []
        timeline = {"queue": queue, "columns": ("at", *QueueFigures._fields), "rows": rows, **_SPACING}
        return {"timeline": timeline, "parked_tasks": list(map(parked_view, parked))}


def _busiest(snapshot: Snapshot) -> str | None:
    def activity(name: str) -> tuple[float, float]:
        queue = snapshot.queues[name]
        return queue.tasks.waiting, queue.flow.publish_rate or 0

    return max(sorted(snapshot.queues), key=activity, default=None)


def _policy(page: bytes) -> str:
    [script] = re.findall(rb"<script>(.*?)</script>", page)
    digest = b64encode(sha256(script).digest()).decode()
    return (
        f"default-src 'none'; script-src 'self' 'sha256-{digest}'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    )
