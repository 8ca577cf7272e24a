"""Which workers count as gone without a goodbye, and for how long."""

import dataclasses

import pytest
from msgspec.structs import replace

from aggregator.fleet.celery.workers import worker_of
from aggregator.fleet.matching import Match
from aggregator.fleet.vanished import VanishedWorkers
from heartbeat.models import State
from tests.support.records import NOW, with_heartbeat, worker


def test_a_goodbye_is_doubted_only_just_after_an_outage_and_longer_after_a_long_one():
    ready = worker()
    leaving = replace(ready, state=State.DRAINING)

    def doubted_seconds(outage_seconds):
        vanished = VanishedWorkers()
        vanished.update([ready], [], NOW)
        if outage_seconds:
            vanished.interrupt()
        return sum(bool(vanished.update([leaving], [], NOW + outage_seconds + at)) for at in range(60))

    assert [doubted_seconds(seconds) for seconds in (0, 4, 100, 3600)] == [0, 15, 28, 40]


@pytest.mark.parametrize(
    ("successor", "is_missed"),
    [({"pid": 7}, False), ({"pid": 8, "started_at": NOW + 1}, False), ({"pid": 8}, True)],
    ids=["its sidecar has died", "it has been restarted", "only a namesake is left"],
)
def test_a_worker_that_is_still_heard_or_has_been_replaced_has_not_vanished(successor, is_missed):
    vanished, before = VanishedWorkers(), worker(heard=True)
    after = replace(with_heartbeat(before, **successor), key="another", pod=None)
    vanished.update([before], [before.pod], NOW)
    assert bool(vanished.update([after], [], NOW + 1)) is is_missed


def test_a_namesake_that_gains_a_sidecar_has_not_vanished():
    vanished, reported = VanishedWorkers(), worker(heard=True)
    vanished.update([replace(reported, key="bare", place="bare", pod=None)], [], NOW)
    match = dataclasses.replace(
        Match.reported(reported.pod, reported.report, reported.own_heartbeat), ambiguous=True
    )
    assert vanished.update([worker_of(match, None, NOW)], [reported.pod], NOW + 1) == []
