"""The aggregator's HTTP routes. All are read-only."""

from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web
from pydantic import ValidationError

from aggregator.history.costs import Cost
from aggregator.model.errors import UnavailableError
from aggregator.model.snapshot import Snapshot
from aggregator.runtime.view_thread import in_view_thread
from aggregator.web.dashboard.apps import app_rows, apps_screen
from aggregator.web.dashboard.page import Page
from aggregator.web.dashboard.query import Query
from aggregator.web.metrics.exporter import scrape
from aggregator.web.site import ShownApp, Site
from aggregator.web.views import Json, queues_view, workers_view
from heartbeat.outages import FAILURES, explain
from heartbeat.serving import verdict

_View = Callable[[ShownApp, web.Request], Awaitable[Json]]
_ADVICE_SECONDS = 8.0
"""How long a request waits for advice that is being worked out: less than a client's usual timeout."""


def application(site: Site, why_unready: Callable[[], str | None]) -> web.Application:
    """The HTTP server's API, dashboard, metrics and probes."""

    async def of_one_app(view: _View, request: web.Request) -> web.Response:
        app = site.app_of(request)
        return await _answer(view(app, request), **({"app": app.name} if app.name else {}))

    async def screen(request: web.Request) -> web.Response:
        if site.is_about_all(request):
            response = await _answer(apps_screen(site))
        else:
            app, is_one = site.app_of(request), len(site.served) == 1
            response = await _answer(_screen(app, request), app=app.name, is_only_app=is_one)
        response.headers.update(page.headers)
        response.enable_compression()
        return response

    async def apps(_: web.Request) -> web.Response:
        return web.json_response({"apps": await app_rows(site)})

    async def diagnoses(request: web.Request) -> web.Response:
        return web.json_response({"diagnoses": await site.diagnoses(request)})

    async def metrics(_: web.Request) -> web.Response:
        return await in_view_thread(scrape, site.served, site)

    async def healthz(_: web.Request) -> web.Response:
        return verdict(True, "the aggregator is running")

    async def readyz(_: web.Request) -> web.Response:
        unready = why_unready()
        return verdict(not unready, unready or "the snapshot is fresh")

    views: dict[str, _View] = {
        "queues": partial(_of_snapshot, queues_view),
        "workers": partial(_of_snapshot, workers_view),
        **{name: partial(_of_history, name) for name in ("tasks", "history")},
        "report": partial(_report, site),
        "advice": _advice,
    }
    server, page = web.Application(), Page()
    server.add_routes([web.get(f"/api/{name}", partial(of_one_app, view)) for name, view in views.items()])
    server.add_routes(
        [
            web.get("/api/apps", apps),
            web.get("/api/diagnoses", diagnoses),
            web.get("/", page.file),
            web.get("/static/{name}", page.file),
            web.get("/view", screen),
            web.get("/metrics", metrics),
            web.get("/healthz", healthz),
            web.get("/readyz", readyz),
        ]
    )
    return server


async def _answer(view: Awaitable[Json], **about: object) -> web.Response:
    try:
        return web.json_response(await view | about)
    except ValidationError as error:
        first = error.errors()[0]
        return web.json_response({"error": f"{first['loc'][0]}: {first['msg']}"}, status=400)
    except (UnavailableError, *FAILURES) as error:
        return web.json_response({"error": explain(error)} | about, status=503)


async def _of_snapshot(view: Callable[[Snapshot], Json], app: ShownApp, _: web.Request) -> Json:
    snapshot, skipped = app.latest.current(), app.running().replica.store.malformed.counts
    about = {"age_seconds": round(app.latest.age_seconds, 3), "skipped": skipped}
    return await in_view_thread(view, snapshot) | about


async def _of_history(name: str, app: ShownApp, request: web.Request) -> Json:
    return await app.running().history.read(name, request.query)


async def _report(site: Site, app: ShownApp, request: web.Request) -> Json:
    report = await _of_history("report", app, request)
    hours = max((each["observed_hours"] for each in report["pools"]), default=0)
    own = Cost("headroom", round(hours * site.own_pods / len(site.served), 4))
    return report | {"costs": [*report["costs"], own._asdict()]}


async def _advice(app: ShownApp, _: web.Request) -> Json:
    app.latest.current()  # With no snapshot, there is no advice to wait for.
    return await app.running().adviser.read(_ADVICE_SECONDS)


async def _screen(app: ShownApp, request: web.Request) -> Json:
    query = Query.model_validate(dict(request.query))
    return await app.running().screens.read(app.latest.current(), query) | {
        "age_seconds": app.latest.age_seconds
    }
