from dataclasses import replace

import pytest

from aggregator.recovery.proof import is_proven_dead
from heartbeat.in_flight import Manifest
from tests.support.records import NOW, snapshot, worker

LONG_AGO = NOW - 60


def verdict(*, pod_at=LONG_AGO, voice=None, listening_since=LONG_AGO, **changes):
    one = worker(heard=True)
    heard = {"heard_at": LONG_AGO} | (voice or {})
    one = one._replace(pod=one.pod._replace(at=pod_at), voice=replace(one.voice, **heard))
    manifest = Manifest(1, one.pod.heartbeat.pod, one.voice.node, one.pid, False, NOW - 10, LONG_AGO)
    return is_proven_dead(replace(manifest, **changes), snapshot(one), listening_since=listening_since)


@pytest.mark.parametrize(
    "doubt",
    [
        {"deadline": None},
        {"deadline": NOW - 2},
        {"at": NOW - 2},
        {"pod_at": NOW - 2},
        {"voice": {"heard_at": NOW - 2}},
        {"listening_since": None},
        {"listening_since": NOW - 2},
    ],
    ids=str,
)
def test_a_silent_pod_past_its_deadline_is_dead_unless_there_is_any_doubt(doubt):
    assert (verdict(), verdict(**doubt)) == (True, False)
    assert verdict(is_dead=True, **doubt)


@pytest.mark.parametrize("successor", [{"pod_id": "another"}, {"started_at": NOW - 5}], ids=str)
def test_a_successor_with_the_same_name_and_pid_does_not_speak_for_the_dead(successor):
    assert verdict(voice={"heard_at": NOW, **successor})
