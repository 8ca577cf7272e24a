"""The page's files, and the one request that it repeats. That request is the page's own, and may change."""

import re
from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from pathlib import PurePath

from aiohttp import web
from pydantic import ValidationError

from aggregator.diagnoses.doctor import Doctor
from aggregator.model.errors import UnavailableError
from aggregator.runtime.replica import Replica
from aggregator.web.dashboard.query import Query
from aggregator.web.dashboard.screens import Screens
from aggregator.web.dashboard.timelines import Timelines
from heartbeat.outages import FAILURES, explain

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Dashboard:
    """Serves the page, and the data that it polls for."""

    def __init__(self, replica: Replica, doctor: Doctor, timelines: Timelines) -> None:
        self._latest = replica.latest
        self._screens = Screens(replica.store, doctor, timelines)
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
            screen = await self._screens.read(
                self._latest.current(), Query.model_validate(dict(request.query))
            )
        except (UnavailableError, *FAILURES) as error:
            return web.json_response({"error": explain(error)}, status=503, headers=self._headers)
        except ValidationError as error:
            return web.json_response({"error": f"{error.errors()[0]['loc'][0]} is not valid"}, status=400)
        response = web.json_response(
            screen | {"age_seconds": self._latest.age_seconds}, headers=self._headers
        )
        response.enable_compression()
        return response


def _policy(page: bytes) -> str:
    [script] = re.findall(rb"<script>(.*?)</script>", page)
    digest = b64encode(sha256(script).digest()).decode()
    return (
        f"default-src 'none'; script-src 'self' 'sha256-{digest}'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    )
