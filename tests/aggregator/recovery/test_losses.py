"""What a silence is taken to have lost, on supplied time."""

import dataclasses

import pytest
from msgspec.structs import replace

from aggregator.model.account import Success
from aggregator.model.pod import Pool
from aggregator.model.snapshot import Snapshot
from aggregator.recovery.losses import Losses
from aggregator.recovery.repeats import Repeats
from heartbeat.readings import Ack, Tally, Task
from tests.support.records import NOW, seen_pod, snapshot, with_heartbeat, worker


def lost_and_unknown(*, outlives_by, failed_at=0, is_tapped=False):
    """A pod with two running tasks falls silent at NOW, and its worker so much later."""
    one = with_heartbeat(worker(heard=True, running=2, ack=Ack.EARLY), heard_at=NOW + outlives_by)
    bare = replace(with_heartbeat(one, pod_id=one.pod.id), pod=None)
    losses, pools = Losses(), {"pool": Pool(is_tapped=is_tapped)}
    losses.follow(Snapshot(NOW + 11, {}, [bare], [one.pod], pools, listening_since=0))
    later = Snapshot(NOW + 50, {}, [], [one.pod], pools, listening_since=0, failed_at=failed_at)
    found = [*losses.follow(later).values(), *(each for _, each in losses.of_vanished(one.pod, later))]
    return [(each.lost, each.unknown) for each in found]


@pytest.mark.parametrize("outlives_by", [0, 1.5, 8])
def test_a_worker_is_counted_once_whether_or_not_it_outlives_its_sidecar(outlives_by):
    assert lost_and_unknown(outlives_by=outlives_by) == [(2, 2)]


def test_tasks_that_may_have_finished_in_an_outage_or_be_parked_are_unknown_and_not_lost():
    assert lost_and_unknown(outlives_by=0, failed_at=NOW + 5) == [(0, 4)]
    assert lost_and_unknown(outlives_by=8, is_tapped=True) == [(0, 4)]


def test_one_run_that_both_a_tap_and_an_event_tell_of_is_no_repeat():
    ended = Task("work", "q", "succeeded", 1, id="a")
    tapped = worker(node="w@1", tallies={"q": Tally(outcomes={"succeeded": 1})}, finished=(ended,))
    repeats, seen = Repeats(), snapshot(tapped, heard_successes=[Success("a", 0, "work", "w@1", 5.0)])
    assert (repeats.find(seen), repeats.find(snapshot()), repeats.find(seen)) == ({}, {}, {})
    elsewhere = dataclasses.replace(seen, heard_successes=[Success("a", 0, "work", "w@2", 5.0)])
    assert [each.task_id for each in repeats.find(elsewhere).values()] == ["a"]


def test_a_pod_that_vanishes_before_it_has_told_of_a_worker_may_have_had_one():
    pod, pools = seen_pod(), {"pool": Pool(slots_per_pod=3)}
    later = Snapshot(NOW + 50, {}, [], [pod], pools, listening_since=0)
    assert [(each.lost, each.unknown) for _, each in Losses().of_vanished(pod, later)] == [(0, 3)]
