"""The apps as the HTTP port shows them, and which of them a request is about."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import NamedTuple

from aiohttp import web

from aggregator.advice.adviser import Adviser
from aggregator.diagnoses.diagnosis import Diagnosis, Severity, fault
from aggregator.diagnoses.doctor import Doctor, of_refusals, unreachable
from aggregator.diagnoses.wiring import of_apps_elsewhere
from aggregator.keda.routing import ScaledApp
from aggregator.model.errors import UnavailableError
from aggregator.runtime.replica import Replica
from aggregator.runtime.view_thread import in_view_thread
from aggregator.web.dashboard.screens import Screens
from aggregator.web.history_views import HistoryViews
from aggregator.web.metrics.drains import DrainCounts
from aggregator.web.views import Json
from heartbeat.apps import CURRENT_APP
from heartbeat.outages import Outage


class Views(NamedTuple):
    """What a running app has to show, beside its snapshot."""

    replica: Replica
    doctor: Doctor
    drains: DrainCounts
    history: HistoryViews
    screens: Screens
    adviser: Adviser


class ShownApp(ScaledApp):
    """An app, with its views while its jobs run."""

    views: Views | None = None

    def put_away(self) -> None:
        """Note that its jobs have stopped."""
        self.registry = self.views = None
        self.latest.withdraw("the app is starting again")

    def running(self) -> Views:
        """Its views. Raises UnavailableError, with the reason, while it has none."""
        if not self.views:
            raise UnavailableError(self.latest.why_unready or "the app is starting")
        return self.views

    def diagnose(self) -> list[Diagnosis]:
        """Its diagnoses, whether or not it runs."""
        try:
            return self.running().doctor.diagnose()
        except UnavailableError as error:
            return [unreachable(str(error)), *of_refusals(self.refusals)]


class Site(NamedTuple):
    """All the apps of a replica."""

    apps: Mapping[str, ShownApp]
    unrouted: ScaledApp
    """Has the calls that were about no app."""
    file_outage: Outage
    own_pods: int = 1
    """Headroom's own, whose cost the apps share."""

    @property
    def served(self) -> list[ShownApp]:
        """The apps that this process serves itself."""
        return [each for each in self.apps.values() if not each.about.served_at]

    def is_about_all(self, request: web.Request) -> bool:
        """Whether a request names no app, where there is not just one."""
        return not request.query.get("app") and len(self.served) != 1

    def app_of(self, request: web.Request) -> ShownApp:
        """The app that a request is about. Raises an HTTP error that names the choices."""
        name, served = request.query.get("app", "").strip(), self.served
        app = served[0] if len(served) == 1 and not (name and served[0].name) else self.apps.get(name)
        if app and not app.about.served_at:
            CURRENT_APP.set(app.name)
            return app
        if app:
            error = f"the app {name} has other aggregators: ask {app.about.served_at.partition(':')[0]}"
        else:
            problem = f"there is no app named {name[:100]!r}" if name else "there are several apps"
            error = f"{problem}: set --app, or ?app=, to one of {', '.join(sorted(self.apps))}"
        refusal = web.HTTPNotFound if name else web.HTTPBadRequest
        raise refusal(text=json.dumps({"error": error}), content_type="application/json")

    def of_no_app(self) -> list[Diagnosis]:
        """The diagnoses of the file of apps, and of triggers that reach no app."""
        problem, fix = self.file_outage.description, "correct the file; the apps go on as they were"
        return [
            *([fault("bad-apps", "aggregator", problem, fix)] if problem else []),
            *of_refusals(self.unrouted.refusals),
        ]

    async def diagnoses(self, request: web.Request) -> list[Json]:
        """The diagnoses of the app that a request names, or else of all, with the faults first."""
        apps = [self.app_of(request)] if request.query.get("app") else self.served
        unchecked = of_apps_elsewhere(each.about for each in self.apps.values())
        found = [(None, each) for each in (*self.of_no_app(), *unchecked)] * (not request.query.get("app"))
        named = [(app.name, each) for app in apps for each in await in_view_thread(app.diagnose)]
        ordered = sorted([*found, *named], key=lambda each: each[1].severity is not Severity.FAULT)
        return [asdict(each) | ({"app": name} if name else {}) for name, each in ordered]
