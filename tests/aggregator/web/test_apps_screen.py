"""How an app stands on the first screen, on supplied time."""

import pytest

from aggregator.history.recent import summary
from aggregator.model.history import RecentWaits
from aggregator.model.queue import Tasks
from aggregator.model.trigger import Registration, Trigger
from aggregator.queues.periods import Period
from aggregator.web.dashboard.apps import standing_of
from heartbeat.histogram import bucket_of
from tests.support.records import NOW, snapshot


@pytest.mark.parametrize(
    ("wait", "queued", "standing"),
    [(1, 3, "met"), (60, 3, "missing"), (None, 3, "unknown"), (None, 0, "idle")],
)
def test_an_app_is_within_its_target_only_by_a_measured_wait(wait, queued, standing):
    asked = [Registration(Trigger(queue="q", targetWaitSeconds=5), "shop/worker", NOW)]
    periods = [Period(int(NOW) - 5, int(NOW), 5, waits={bucket_of(wait): 100})] if wait else []
    waits = {"q": summary(RecentWaits(0), periods[0], periods, ())} if wait else {}

    assert standing_of(snapshot(tasks=Tasks(queued), registrations=asked, recent_waits=waits), []) == standing
