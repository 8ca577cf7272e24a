"""All the apps on one screen, the worst first."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict

from aggregator.diagnoses.diagnosis import Diagnosis, Severity
from aggregator.model.errors import UnavailableError
from aggregator.model.snapshot import Snapshot
from aggregator.runtime.view_thread import in_view_thread
from aggregator.web.dashboard.pods import pod_counts
from aggregator.web.dashboard.promise import is_busy, present_wait
from aggregator.web.site import ShownApp, Site
from aggregator.web.views import Json
from heartbeat.apps import CURRENT_APP
from heartbeat.models import State
from heartbeat.readings import total

_STANDINGS = (
    "unreachable",
    "lost",
    "fault",
    "missing",
    "warning",
    "unknown",
    "met",
    "idle",
    "no target",
    "elsewhere",
)


async def apps_screen(site: Site) -> Json:
    """The page's first view, where there are several apps."""
    return {
        "screen": "apps",
        "apps": await app_rows(site),
        "diagnoses": list(map(asdict, site.of_no_app())),
        "age_seconds": 0,
        "words": {},
    }


async def app_rows(site: Site) -> list[Json]:
    """How each app stands, for that view and for /api/apps."""
    rows = await asyncio.gather(*map(_read_row, site.apps.values()))
    return sorted(
        rows, key=lambda row: (_STANDINGS.index(row["standing"]), -row["share_of_target"], row["name"])
    )


async def _read_row(app: ShownApp) -> Json:
    CURRENT_APP.set(app.name)
    return await in_view_thread(_row, app)


def _row(app: ShownApp) -> Json:
    about = app.about
    row: Json = {
        "name": about.name,
        "kind": about.kind,
        "namespaces": about.namespaces,
        "served_at": about.served_at or None,
    }
    row |= dict.fromkeys(("problem", "p95", "target", "waiting", "pods")) | {
        "estimated": False,
        "share_of_target": 0,
    }
    if about.served_at:
        return row | {"standing": "elsewhere"}
    diagnoses = sorted(app.diagnose(), key=lambda each: (each.kind != "unreachable", each.kind != "lost"))
    row["problem"] = f"{diagnoses[0].subject}: {diagnoses[0].problem}" if diagnoses else None
    try:
        snapshot = app.latest.current()
    except UnavailableError:
        return row | {"standing": "unreachable"}
    row |= present_wait(list(snapshot.queues), snapshot)
    return row | {
        "standing": standing_of(snapshot, diagnoses),
        "waiting": total([None if each.unread else each.tasks.waiting for each in snapshot.queues.values()]),
        "pods": pod_counts(snapshot).get(State.READY, 0),
    }


def standing_of(snapshot: Snapshot, diagnoses: Sequence[Diagnosis]) -> str:
    """The worst thing that holds of an app. Its targets count as met only by measured waits."""
    if snapshot.warming_up:
        return "unknown"
    waits = {
        name: present_wait([name], snapshot)
        for name in snapshot.queues
        if snapshot.coverage.target_wait(name)
    }
    unmeasured = [name for name, wait in waits.items() if wait["p95"] is None]
    signs = {
        "lost": any(each.kind == "lost" for each in diagnoses),
        "fault": any(each.severity is Severity.FAULT for each in diagnoses),
        "missing": any(wait["share_of_target"] > 1 for wait in waits.values()),
        "warning": any(each.severity is Severity.WARNING for each in diagnoses),
        "unknown": is_busy(unmeasured, snapshot),
        "met": len(waits) > len(unmeasured),
        "idle": bool(waits),
    }
    return next((name for name, holds in signs.items() if holds), "no target")
