"""Which workers count as gone without a goodbye, and for how long."""

import pytest

from aggregator.fleet.vanished import VanishedWorkers
from heartbeat.models import State
from tests.support.records import NOW, Edge, edge_of, report, seen_pod, worker


def look(vanished, edge, now):
    return vanished.update(edge.fleet(now), edge.reshaped(), now)


def test_a_goodbye_is_doubted_only_just_after_an_outage_and_longer_after_a_long_one():
    def doubted_seconds(outage_seconds):
        vanished, edge = VanishedWorkers(), Edge().beat(seen_pod(report(), name="a"))
        look(vanished, edge, NOW)
        if outage_seconds:
            vanished.interrupt()
        times = [NOW + outage_seconds + at for at in range(60)]
        return sum(
            bool(look(vanished, edge.beat(seen_pod(report(state=State.DRAINING), name="a", at=at)), at))
            for at in times
        )

    assert [doubted_seconds(seconds) for seconds in (0, 4, 100, 3600)] == [0, 15, 28, 40]


@pytest.mark.parametrize(
    ("successor", "is_missed"),
    [({"pid": 7}, False), ({"pid": 8, "kind": "online"}, False), ({"pid": 8}, True)],
    ids=["its sidecar has died", "it has been restarted", "only a namesake is left"],
)
def test_a_worker_that_is_still_heard_or_has_been_replaced_has_not_vanished(successor, is_missed):
    vanished, edge = VanishedWorkers(), edge_of(one := worker(heard=True))
    look(vanished, edge, NOW)
    assert bool(look(vanished, edge.hear(one.node, NOW + 11, **successor), NOW + 11)) is is_missed


def test_a_namesake_that_gains_a_sidecar_has_not_vanished():
    vanished, edge = VanishedWorkers(), Edge().hear("w@same")
    look(vanished, edge, NOW)
    assert look(vanished, edge.beat(*(seen_pod(report(node="w@same")) for _ in range(2))), NOW + 1) == []
