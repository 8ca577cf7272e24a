"""The figures by task name claim no outcome that nothing has told of, and miss no slot time."""

import json

import pytest

from aggregator.queues.periods import NameFigures, Period
from aggregator.web.task_figures import tasks_view
from heartbeat.histogram import bucket_of
from heartbeat.readings import Task
from tests.support.records import NOW, Edge, report, seen_pod, snapshot, worker


@pytest.mark.parametrize(
    ("started", "running", "outcomes", "failures"),
    [(5, 1, {}, None), (1, 1, {}, 0), (5, 1, {"succeeded": 4}, 0), (5, 1, {"failed": 4}, 4)],
)
def test_failures_are_unknown_where_tasks_have_ended_untold(started, running, outcomes, failures):
    minute = Period(0, 60, names={"work": NameFigures(started=started, outcomes=outcomes)})
    one = worker(running=running, tallies={}, tasks=(Task("work", "q", "running", 1),) * running)

    [figures] = tasks_view(snapshot(one), {"q": [minute]})

    assert figures["failures"] == failures


def slot_seconds(edge):
    return [(row[1], row[5]) for each in edge.roster.activity.take().rows for row in each.rows]


def busy_edge():
    tasks = Task("report", "q", "running", 1200), Task("mail", "q", "running", 1)
    return Edge().beat(seen_pod(report(node="w@a", running=2, tallies={}, tasks=tasks), name="a"))


def test_a_killed_tasks_slot_time_counts_and_one_that_ended_as_its_worker_went_counts_once():
    ended = json.dumps([["q", "mail", 0, [], {"succeeded": 1}, 2, {bucket_of(2): 1}]])

    edge = busy_edge().beat(seen_pod(name="a", at=NOW + 2, activity=((1, 0, ended),)))

    assert sorted(slot_seconds(edge)) == [("mail", 2), ("report", 1200)]


def test_a_short_runs_end_does_not_stand_for_a_long_one_of_its_name_that_was_killed():
    ended = json.dumps([["q", "report", 1, [], {"succeeded": 1}, 0.5, {bucket_of(0.5): 1}]])

    edge = busy_edge().beat(seen_pod(name="a", at=NOW + 2, activity=((1, 0, ended),)))

    assert ("report", 1200) in slot_seconds(edge)


def test_a_worker_that_has_only_lost_its_sidecar_has_no_task_cut_off():
    edge = busy_edge()
    for at in range(0, 80, 2):
        edge.hear("w@a", NOW + at, active=2).fleet(NOW + at)
    assert slot_seconds(edge) == []


def test_a_silent_pods_slot_time_counts_once_it_is_given_up_and_not_while_it_may_be_heard_again():
    edge = busy_edge()
    edge.fleet(NOW + 20)
    assert slot_seconds(edge) == []
    edge.fleet(NOW + 70)
    assert slot_seconds(edge) == [("report", 1200), ("mail", 1)]
