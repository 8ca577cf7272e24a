"""The figures by task name claim no outcome that nothing has told of."""

import pytest

from aggregator.queues.periods import NameFigures, Period
from aggregator.web.task_figures import tasks_view
from heartbeat.readings import Task
from tests.support.records import snapshot, worker


@pytest.mark.parametrize(
    ("started", "running", "outcomes", "failures"),
    [(5, 1, {}, None), (1, 1, {}, 0), (5, 1, {"succeeded": 4}, 0), (5, 1, {"failed": 4}, 4)],
)
def test_failures_are_unknown_where_tasks_have_ended_untold(started, running, outcomes, failures):
    minute = Period(0, 60, names={"work": NameFigures(started=started, outcomes=outcomes)})
    one = worker(running=running, tallies={}, tasks=(Task("work", "q", "running", 1),) * running)

    [figures] = tasks_view(snapshot(one), {"q": [minute]})

    assert figures["failures"] == failures
