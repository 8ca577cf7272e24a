"""Each worker counts once, whether its sidecar reports it, it is heard, or both."""

import pytest

from aggregator.fleet.celery.inspection import Inspection
from heartbeat.models import State
from heartbeat.readings import Source, Tally
from tests.support.records import NOW, Edge, report, seen_pod


def found(fleet):
    return sorted((each.node_pid[0], each.setup.has_sidecar, each.setup.is_heard) for each in fleet.workers)


def test_a_worker_that_is_seen_both_ways_counts_once_and_goes_when_its_sidecar_says_so():
    edge = Edge().hear("w@a")
    assert found(edge.fleet()) == [("w@a", False, True)]
    assert found(edge.beat(seen_pod(report(node="w@a"), name="a")).fleet()) == [("w@a", True, True)]
    assert found(edge.beat(seen_pod(name="a", at=NOW + 1)).fleet(NOW + 1)) == []


def test_a_worker_whose_sidecar_dies_still_counts_in_its_pool():
    edge = Edge().beat(seen_pod(report(node="w@a"), at=NOW - 9)).hear("w@a")
    edge.fleet()
    [worker] = edge.fleet(NOW + 2).workers
    assert (worker.setup.has_sidecar, worker.setup.pool) == (False, "pool")


def test_a_tapped_worker_whose_sidecar_dies_keeps_its_queues_and_slots_until_it_says_otherwise():
    def counted(now):
        [worker] = edge.hear("w@a", now, active=4).fleet(now).workers
        return worker.setup.has_sidecar, worker.setup.queues, worker.setup.slots, worker.running

    tapped = report(node="w@a", source=Source.TAP, running=4, tallies={"q": Tally(running=4)})
    edge = Edge().beat(seen_pod(tapped))
    assert counted(NOW) == (True, {"q"}, 4, 4)
    assert counted(NOW + 11) == (False, {"q"}, 4, 4)
    edge.roster.depart(("w@a", 7))  # As when the aggregator subscribes again.
    assert counted(NOW + 13) == (False, {"q"}, 4, 4)
    edge.inspections["w@a"] = Inspection(7, NOW, queues=("moved",), pool_type="prefork", concurrency=8)
    edge.roster.touch(["w@a/7"])
    assert counted(NOW + 15) == (False, {"moved"}, 8, 4)


@pytest.mark.parametrize("hosts", ["a", "abc"])
def test_a_new_pod_of_unknown_name_leaves_alone_the_older_workers_that_have_its_pid(hosts):
    edge = Edge()
    for at in (NOW - 60, NOW):
        for host in hosts:
            edge.hear(f"w@{host}", at)
    fleet = edge.beat(seen_pod(report(source=Source.ASSUMED, age=5))).fleet()
    assert found(fleet)[1:] == [(f"w@{host}", False, True) for host in hosts]
    assert not edge.roster.own.contested


def test_workers_that_may_be_a_pods_own_are_in_doubt_only_while_that_pod_is_heard():
    edge = Edge().beat(seen_pod(report(source=Source.ASSUMED))).hear("w@a").hear("w@b")
    edge.fleet()
    assert len(edge.roster.own.contested) == 2
    edge.hear("w@a", NOW + 11).hear("w@b", NOW + 11).fleet(NOW + 11)
    assert not edge.roster.own.contested


def test_a_heartbeat_with_the_same_counts_does_not_have_a_pod_described_again():
    def workers_after(seconds, **counts):
        edge.roster.renew(pod.id, NOW + seconds)
        return edge.hear("w@a", NOW + seconds, **counts).fleet(NOW + seconds).pods[pod.id].workers

    edge = Edge().beat(pod := seen_pod(report(node="w@a")))
    *_, settled = map(workers_after, range(0, 20, 2))
    assert workers_after(20) is settled
    assert workers_after(22, active=3)[0].running == 3


def test_a_worker_that_names_itself_is_joined_by_host_and_pid():
    pods = [seen_pod(report(node=f"celery@{name}", source=Source.ASSUMED), name=name) for name in "ab"]
    fleet = Edge().beat(*pods).hear("x@b").hear("x@a").fleet()
    assert [pod.workers[0].name for pod in fleet.pods.values()] == ["x@a", "x@b"]


def test_a_worker_that_a_variable_names_counts_once_and_takes_no_heartbeat_from_another_host():
    edge = Edge().beat(*(seen_pod(report(node=f"celery@{name}"), name=name) for name in "ab"))
    assert found(edge.hear("mail@a").hear("mail@c").fleet()) == [
        ("celery@b", True, False),
        ("mail@a", True, True),
        ("mail@c", False, True),
    ]


def test_a_new_pod_does_not_inherit_its_namesakes_goodbye():
    edge = Edge().hear("w@a", kind="offline").beat(pod := seen_pod(report(node="w@a", age=1), at=NOW + 5))
    fleet = edge.fleet(NOW + 5)
    assert (fleet.pods[pod.id].shape.setups[0].state, fleet.shared_names) == (State.READY, set())


def test_namesakes_are_not_heard_until_only_one_is_left():
    pods = [seen_pod(report(node="w@same"), name=name) for name in "ab"]
    edge = Edge().beat(*pods).hear("w@same")
    assert found(edge.fleet()) == [("w@same", True, False)] * 2
    edge.beat(seen_pod(name="a", state=State.STOPPED, at=NOW + 1)).fleet(NOW + 1)
    assert found(edge.hear("w@same", NOW + 2).fleet(NOW + 2)) == [("w@same", True, True)]


def test_a_blind_sidecar_has_the_workers_of_its_host_for_as_long_as_they_are_heard():
    edge = (
        Edge().beat(pod := seen_pod(name="a", is_blind=True)).hear("x@a").hear("y@a.svc", pid=8).hear("x@b")
    )
    fleet = edge.fleet()
    assert (fleet.pods[pod.id].shape.state, len(fleet.pods[pod.id].workers), len(fleet.pods)) == (
        State.READY,
        2,
        2,
    )
    edge.roster.renew(pod.id, NOW + 11)
    assert found(edge.fleet(NOW + 11)) == []
