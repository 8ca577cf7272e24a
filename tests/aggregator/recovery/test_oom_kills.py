"""Which task an OOM kill of a whole container is put down to."""

import pytest

from aggregator.model.queue import Durations
from aggregator.model.snapshot import Snapshot
from aggregator.recovery.oom_kills import incident_of
from heartbeat.in_flight import InFlightHeader, InFlightTask
from heartbeat.models import PodIdentity

HEADER = InFlightHeader(1, PodIdentity("ns", "pod", "uid", "pod"), "w@pod", 7, True, None, 1000, "pool")
PEAKS = {"small": 10, "large": 500, "threaded": None, "threaded too": None}


@pytest.mark.parametrize(
    ("running", "likeliest"),
    [
        (["small", "large", "small"], "large"),
        (["large", "never finished"], "never finished"),
        (["threaded", "threaded"], "threaded"),
        (["threaded", "threaded too"], None),
        ([], None),
    ],
)
def test_the_incident_names_what_ran_and_the_likeliest_only_where_something_tells(running, likeliest):
    snapshot = Snapshot(
        1000, {}, durations={("q", name): Durations(1, 1, 1, each) for name, each in PEAKS.items()}
    )
    tasks = [InFlightTask("tag", "q", name, 0, is_running=True, has_message=False) for name in running]
    incident = incident_of(HEADER, tasks, snapshot)
    assert (incident.name, incident.oom_kills, incident.tasks) == (likeliest, 1, 0)
    assert all(name in str(incident) for name in running)
