"""What a silence is taken to have lost, and what counts as a repeat, on supplied time."""

import pytest

from aggregator.fleet.celery.inspection import Inspection
from aggregator.model.account import Incident, Success, as_one_incident
from aggregator.model.pod import Pool
from aggregator.model.snapshot import Snapshot
from aggregator.recovery.losses import is_disproved, of_silent_workers, of_vanished_pod
from aggregator.recovery.repeats import Repeats
from heartbeat.models import DrainReport, Outcome, State
from heartbeat.readings import Ack, Tally, Task
from tests.support.records import NOW, Edge, edge_of, fleet_of, report, seen_pod, worker


def lost_and_unknown(*, outlives_by, failed_at=0, is_tapped=False):
    """A pod with two running tasks falls silent at NOW, and its worker so much later."""
    edge, pools = (
        edge_of(one := worker(heard=True, running=2, ack=Ack.EARLY)),
        {"pool": Pool(is_tapped=is_tapped)},
    )
    edge.inspections[one.node] = Inspection(
        7, NOW, queues=("q",), pool_type="prefork", concurrency=4, ack=Ack.EARLY
    )
    edge.fleet()
    edge.hear(one.node, NOW + outlives_by, active=2, processed=1).fleet(NOW + 11)
    later = Snapshot(NOW + 50, {}, edge.fleet(NOW + 50), pools, listening_since=0, failed_at=failed_at)
    return [
        (each.lost, each.unknown)
        for _, each in (*of_silent_workers(later), *of_vanished_pod(one.pod(), later))
    ]


@pytest.mark.parametrize("outlives_by", [0, 1.5, 8])
def test_a_worker_is_counted_once_whether_or_not_it_outlives_its_sidecar(outlives_by):
    assert lost_and_unknown(outlives_by=outlives_by) == [(2, 2)]


def test_tasks_that_may_have_finished_in_an_outage_or_be_parked_are_unknown_and_not_lost():
    assert lost_and_unknown(outlives_by=0, failed_at=NOW + 5) == [(0, 4)]
    assert lost_and_unknown(outlives_by=8, is_tapped=True) == [(0, 4)]


def test_a_silent_worker_that_is_heard_again_has_lost_nothing():
    edge = Edge().hear("w", active=2, processed=5)
    edge.fleet()
    [(_, incident)] = of_silent_workers(Snapshot(NOW + 30, {}, edge.fleet(NOW + 30), listening_since=0))
    back = Snapshot(NOW + 31, {}, edge.hear("w", NOW + 31, processed=5).fleet(NOW + 31), listening_since=0)
    assert (is_disproved(incident, back.fleet), list(of_silent_workers(back))) == (True, [])


def test_one_run_that_both_a_tap_and_an_event_tell_of_is_no_repeat():
    ended, edge, repeats = Task("work", "q", "succeeded", 1, id="a"), Edge(), Repeats()
    pod = worker(node="w@1", tallies={"q": Tally(outcomes={"succeeded": 1})}, finished=(ended,)).pod()
    with edge.roster.activity.reading() as successes:
        fleet = edge.beat(pod, pod).fleet()
    assert (len(successes), repeats.find(successes, fleet, NOW)) == (1, {})
    events = [
        Success("a", 0, "work", "", 1, None, NOW, each, 5.0)
        for each in Edge().hear("w@1").hear("w@2").fleet().workers
    ]
    events.sort(key=lambda each: each.worker.name)
    assert [[each.task_id for each in repeats.find([event], fleet, NOW).values()] for event in events] == [
        [],
        ["a"],
    ]


@pytest.mark.parametrize(("age", "found"), [(1, []), (5, ["a"])])
def test_an_id_that_runs_in_two_places_for_longer_than_a_retry_would_is_a_repeat(age, found):
    fleet = fleet_of(
        *(worker(tallies={}, tasks=(Task("work", "q", "running", each, id="a"),)) for each in (60, age))
    )
    assert [each.task_id for each in Repeats().find([], fleet, NOW).values()] == found


def test_a_pod_that_vanishes_before_it_has_told_of_a_worker_may_have_had_one():
    later = Snapshot(NOW + 50, {}, pools={"pool": Pool(slots_per_pod=3)}, listening_since=0)
    assert [(each.lost, each.unknown) for _, each in of_vanished_pod(seen_pod(), later)] == [(0, 3)]


def test_a_worker_that_vanishes_after_another_containers_drain_has_its_losses_told():
    later, working = Snapshot(NOW + 50, {}, listening_since=0), report(running=2)
    pod = seen_pod(working, state=State.DRAINING, drain=DrainReport("d", 1, 20, 0, Outcome()))
    told, alone = (
        [(each.lost, each.unknown) for _, each in of_vanished_pod(one, later)]
        for one in (pod, seen_pod(working))
    )
    assert told == alone != []


def seconds_told(edge, seconds, meanwhile=lambda now: None):
    """The seconds after NOW at which a silent worker's loss is told."""
    edge.fleet()
    told = []
    for second in range(1, seconds):
        meanwhile(now := NOW + second)
        told += [second for _ in of_silent_workers(Snapshot(now, {}, edge.fleet(now), listening_since=0))]
    return told


@pytest.mark.parametrize(("period", "stale_seconds", "first"), [(2, 10, 20), (60, 10, 151), (2, 90, 91)])
def test_a_loss_is_told_however_long_its_worker_takes_to_go_stale(period, stale_seconds, first):
    edge = Edge(stale_seconds=stale_seconds).hear("w", active=3, freq=period)
    assert seconds_told(edge, 200)[0] == first


def test_a_loss_is_not_told_again_once_the_sidecar_is_back_to_tell_it():
    edge = edge_of(one := worker(heard=True, running=3))

    def meanwhile(now):
        if now <= NOW + 20:
            edge.hear(one.node, now, active=3, processed=1)
        if now >= NOW + 45:
            edge.beat(seen_pod(at=now, age=1000, **one.about))

    assert seconds_told(edge, 100, meanwhile) == list(range(40, 45))


def test_a_worker_that_outlives_its_sidecar_is_no_loss_though_we_stop_listening_for_a_moment():
    edge = edge_of(one := worker(heard=True, running=3))
    for now in range(int(NOW), int(NOW) + 40):
        fleet = edge.hear(one.node, now, active=3, processed=1).fleet(now)
        if now == NOW + 15:
            edge.roster.depart((one.node, 7))
    assert list(of_vanished_pod(one.pod(), Snapshot(now, {}, fleet))) == []


def test_incidents_that_are_too_many_to_list_keep_every_count():
    whole = as_one_incident(
        [
            Incident(1, NOW, "a", "a-1", "killed", lost=1, unknown=2, delayed=3, estimated=True),
            Incident(1, NOW + 5, "b", "b-1", "killed", lost=4, repeated=6, oom_kills=7),
        ]
    )

    assert (whole.lost, whole.unknown, whole.delayed, whole.repeated, whole.oom_kills) == (5, 2, 3, 6, 7)
    assert (whole.at, whole.estimated) == (NOW + 5, True)


@pytest.mark.parametrize(
    ("silent_seconds", "processed", "lost"),
    [(4, 0, [2]), (12, 1, [2]), (1.5, 0, []), (2.3, 5, [])],
    ids=["a restart", "a slow one", "a namesake", "a namesake, beside a late heartbeat"],
)
def test_a_restart_under_the_same_name_and_pid_is_a_loss(silent_seconds, processed, lost):
    def lost_after(seconds):
        now = back_at + seconds
        fleet = edge.hear("w", now, processed=processed).fleet(now)
        return [each.lost for _, each in of_silent_workers(Snapshot(now, {}, fleet, listening_since=0))]

    edge, back_at = Edge().hear("w", active=2, processed=5), NOW + silent_seconds
    edge.fleet()
    edge.fleet(back_at)
    edge.hear("w", back_at, "online")
    assert [lost_after(1), lost_after(6)] == [[], lost]


@pytest.mark.parametrize(
    ("about", "queue", "repeats"),
    [
        ({"queues": ("q", "all"), "unpolled": ("all",)}, "all", 0),
        ({"queues": ("q", "bcast.1")}, "bcast.1", 0),
        ({"queues": ("q", "bcast.1")}, "", 0),
        ({"queues": ("q", "bcast.1")}, "q", 1),
    ],
)
def test_a_broadcast_task_is_meant_to_run_on_every_worker(about, queue, repeats):
    task = Task("work", queue, "running", 10, id="a")
    fleet = fleet_of(*(worker(tallies={"q": Tally()}, tasks=(task,), **about) for _ in range(2)))
    successes = [Success("b", 0, "work", queue, 1, None, NOW, each, 1) for each in fleet.workers]
    assert len(Repeats().find(successes, fleet, NOW)) == 2 * repeats
