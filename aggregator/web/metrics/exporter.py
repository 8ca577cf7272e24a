"""One scrape of the aggregator."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from aiohttp import web

from aggregator.diagnoses.diagnosis import Severity
from aggregator.model.errors import UnavailableError
from aggregator.web.metrics.fleet import add_fleet
from aggregator.web.metrics.waits import add_waits
from aggregator.web.site import ShownApp, Site
from heartbeat.exposition import Families, exposition

_USUAL_KINDS = ("heartbeat", "event", "message")
_DIAGNOSES = "diagnoses", "The faults and warnings that `headroom doctor` would print, by severity."


def scrape(apps: Sequence[ShownApp], site: Site) -> web.Response:
    """The metrics of these apps. Those of an app that has a name have it in the label `app`."""
    families = Families("headroom")
    for app in apps:
        families.labels = {"app": app.name} if app.name else {}
        _add_app(families, app)
    if "" not in site.apps:
        families.labels = {"app": ""}
        families.add(*_DIAGNOSES, len(site.of_no_app()), severity=Severity.FAULT)
        families.add_all(site.unrouted.calls.registry)
    return exposition(families)


def _add_app(families: Families, app: ShownApp) -> None:
    add = families.add
    with suppress(UnavailableError):
        if not (snapshot := app.latest.current()).warming_up:
            add_fleet(families, snapshot)
            add_waits(families, snapshot)
    add("snapshot_age_seconds", "The time since Redis and the broker were last read.", app.latest.age_seconds)
    if views := app.views:
        views.drains.add_to(families)
        add(
            "lease_held",
            "1 on the aggregator replica that plans and recovers tasks.",
            views.replica.lease.held,
        )
        for kind in dict.fromkeys((*_USUAL_KINDS, *(skipped := views.replica.store.malformed.counts))):
            add(
                "skipped_total",
                "Malformed heartbeats, events and messages skipped, by kind.",
                skipped[kind],
                kind=kind,
            )
    found = Counter(each.severity for each in app.diagnose())
    for severity in Severity:
        add(*_DIAGNOSES, found[severity], severity=severity)
    families.add_all(app.calls.registry)
