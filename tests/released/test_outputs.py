"""Every route, JSON field and metric that a release's docs show is still there, on the same busy fleet."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from headroom.local.http import get
from tests.released.busy_fleet import BusyFleet
from tests.released.installs import NEW
from tests.released.shapes import fields, gone, nodes, series
from tests.support.stage import Stage, eventually

pytestmark = pytest.mark.released

HISTORY_ROUTES = ["/api/tasks", "/api/report"]
MAY_BE_EMPTY = (
    *(".skipped", ".problems", ".hints", ".warnings", ".assumed", ".expects", ".value", ".worst_periods"),
    *("tasks.value[].retries", "incidents[].name", "incidents[].queue", "incidents[].task_id"),
)
"""This fleet leaves these empty, or fills them only by chance."""


def routes(release, package):
    source = "".join(path.read_text() for path in (release.source / package).rglob("*.py"))
    served = re.findall(r'web\.get\("([^"]+)"', source) + HISTORY_ROUTES * (package == "aggregator")
    return sorted({each for each in served if each in release.manual and "{" not in each})


def api(release):
    return [route for route in routes(release, "aggregator") if route.startswith("/api/")]


def documents(fleet, release):
    """Whether a report has a missed stretch depends on where in the minute the test began."""
    found = fleet.documents(api(release))
    for pool in found["/api/report"].get("pools", ()):
        pool["worst_periods"].clear()
    return found


def unfilled(fleet, release):
    """The fields that are null or empty wherever they appear, and the metrics that have no sample."""
    found = list(nodes(documents(fleet, release)))
    empty = {path for path, _ in found} - {path for path, value in found if value not in (None, [], {})}
    text = "".join(fleet.metrics())
    bare = {name for name in re.findall(r"# TYPE (\w+)", text) if f"\n{name}" not in text}
    return sorted(each for each in release.promised(empty) | bare if not each.endswith(MAY_BE_EMPTY))


@pytest.fixture(scope="module")
def fleets(release, tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("old")) as one, Stage(tmp_path_factory.mktemp("new")) as other:
        with ThreadPoolExecutor() as threads:
            old, new = threads.map(BusyFleet, (one, other), (release, NEW))
        assert all(map(release.runs, (old.aggregator.process, old.serving.sidecar, old.drained.sidecar)))
        eventually(lambda: unfilled(old, release), [])
        yield old, new


def test_every_field_of_the_api_and_of_the_sidecars_status_keeps_its_name_and_type(release, fleets):
    old, new = fleets
    assert "/api/queues" in api(release)
    eventually(
        lambda: gone(release.promised(fields(documents(old, release))), fields(documents(new, release))), []
    )


def test_every_metric_keeps_its_name_type_and_labels(fleets):
    def offered(fleet):
        return {(index, each) for index, text in enumerate(fleet.metrics()) for each in series(text)}

    old, new = fleets
    eventually(lambda: gone(offered(old), offered(new)), [])


@pytest.mark.parametrize("command", ["status", "doctor", "parked"])
def test_every_field_that_a_command_prints_keeps_its_name_and_type(release, fleets, command):
    old, new = fleets
    assert old.printed(command)
    eventually(lambda: gone(release.promised(fields(old.printed(command))), fields(new.printed(command))), [])


def test_every_route_answers_with_the_same_status(release, fleets):
    def statuses(fleet):
        found = {route: get(fleet.aggregator.http_port, route)[0] for route in routes(release, "aggregator")}
        for route in routes(release, "sidecar"):
            # A pod in service keeps /drained waiting.
            pods = [fleet.drained] if route == "/drained" else [fleet.serving, fleet.drained]
            found[f"sidecar {route}"] = [get(pod.port, route)[0] for pod in pods]
        return found

    old, new = fleets
    eventually(lambda: statuses(old)["sidecar /readyz"], [200, 503])
    eventually(lambda: gone(map(str, statuses(old).items()), map(str, statuses(new).items())), [])
