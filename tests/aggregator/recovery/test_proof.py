import dataclasses

import pytest

from aggregator.model.fleet import Fleet
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import OwnHeartbeat
from aggregator.recovery.proof import UNHEARD_SECONDS, Proof, proof_of
from heartbeat.in_flight import InFlightHeader
from tests.support.records import NOW, Edge, worker

LONG_AGO = NOW - 60


def verdict(*, pod_at=LONG_AGO, heard=None, listening_since=LONG_AGO, hears_workers=True, **changes):
    pod = (one := worker()).pod(pod_at)
    own = OwnHeartbeat(one.node, 7, 0, **{"started_at": None, "heard_at": LONG_AGO} | (heard or {}))
    header = InFlightHeader(1, pod.heartbeat.pod, one.node, 7, False, NOW - 10, LONG_AGO)
    known = Fleet(pods=Edge().beat(pod).fleet(pod_at).pods, heard={(one.node, 7): own})
    fleet = Snapshot(NOW, {}, known, listening_since=listening_since, hears_workers=hears_workers)
    return proof_of(dataclasses.replace(header, **changes), fleet, None, None) in (Proof.DEAD, Proof.CUT_OFF)


@pytest.mark.parametrize(
    "doubt",
    [
        {"deadline": None},
        {"deadline": NOW - 2},
        {"at": NOW - 2},
        {"pod_at": NOW - 2},
        {"heard": {"heard_at": NOW - 2}},
        {"heard": {"heard_at": NOW - 20, "period": 30}},
        {"listening_since": NOW - 20, "hears_workers": False},
        {"listening_since": NOW - 2},
    ],
    ids=str,
)
def test_a_silent_pod_past_its_deadline_is_dead_unless_there_is_any_doubt(doubt):
    assert (verdict(), verdict(**doubt)) == (True, False)
    assert verdict(is_dead=True, **doubt)


@pytest.mark.parametrize("successor", [{"pod_id": "another"}, {"started_at": NOW - 5}], ids=str)
def test_a_successor_with_the_same_name_and_pid_does_not_speak_for_the_dead(successor):
    assert verdict(heard={"heard_at": NOW, **successor})


def test_an_aggregator_that_never_may_listen_still_recovers_tasks_in_the_end():
    then = NOW - UNHEARD_SECONDS
    assert verdict(hears_workers=False, listening_since=then, pod_at=then, at=then, heard={"heard_at": then})
