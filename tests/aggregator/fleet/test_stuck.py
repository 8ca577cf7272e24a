"""When a worker is called stuck, on supplied time."""

import pytest

from aggregator.brokers.samples import QueueSample
from aggregator.fleet.stuck import StuckDetector
from heartbeat.models import State
from heartbeat.readings import Tally
from tests.support.records import NOW, fleet_of, seen_pod, worker

WAITING = {"q": QueueSample(queued=5)}


def verdicts(detector, fleet, seconds, samples=WAITING):
    return len(detector.update(fleet, samples, {}, NOW + seconds))


def test_a_verdict_takes_the_whole_time_and_an_outage_starts_it_again():
    detector, fleet = StuckDetector(patience_seconds=60), fleet_of(one := worker())
    assert [verdicts(detector, fleet, at) for at in (0, 59, 60)] == [0, 0, 1]
    detector.reset()
    assert [verdicts(detector, fleet, at) for at in (61, 120, 121)] == [0, 0, 1]
    assert verdicts(detector, fleet_of(worker(pod=one.about, idle=0), now=NOW + 121), 122) == 0


def test_a_disconnected_worker_is_stuck_only_if_its_heartbeats_reach_the_broker():
    detector, one = StuckDetector(patience_seconds=60), worker(state=State.DISCONNECTED, heard=True)
    assert [verdicts(detector, fleet_of(one), at) for at in (0, 60)] == [0, 0]
    assert [verdicts(detector, fleet_of(one, now=NOW + at), at) for at in (140, 200)] == [0, 1]


@pytest.mark.parametrize(
    ("version", "scheduled", "stuck"), [("5.6.0", 16, 0), ("5.6.0", 15, 1), ("5.5.3", 16, 1)]
)
def test_a_worker_that_may_be_at_its_limit_of_scheduled_tasks_passes(version, scheduled, stuck):
    samples = {"q": QueueSample(queued=5, held_scheduled=scheduled)}
    for seen in ({}, {"tallies": {"q": Tally(scheduled=scheduled)}}):
        detector, fleet = StuckDetector(patience_seconds=60), fleet_of(worker(celery_version=version, **seen))
        assert [verdicts(detector, fleet, at, samples) for at in (0, 60)] == [0, stuck]


def test_only_a_tenth_of_a_pool_is_stuck_at_once():
    detector, fleet = (
        StuckDetector(patience_seconds=60),
        fleet_of(*(worker() for _ in range(30)), worker(pool="other")),
    )
    assert [verdicts(detector, fleet, at) for at in (0, 60)] == [0, 3 + 1]


def test_the_next_verdict_waits_until_the_last_stuck_worker_has_restarted():
    detector, workers = StuckDetector(patience_seconds=60), [worker(pod={"name": name}) for name in "ab"]
    assert [verdicts(detector, fleet_of(*workers), at) for at in (0, 60)] == [0, 1]
    assert verdicts(detector, fleet_of(workers[1], pods=[seen_pod(name="a", state=State.STOPPED)]), 61) == 0
    assert verdicts(detector, fleet_of(workers[1]), 62) == 1


@pytest.mark.parametrize(("limited", "stuck"), [(None, 0), (("task",), 0), (("other",), 1), ((), 1)])
def test_a_full_prefetch_excuses_an_idle_worker_only_if_those_tasks_may_have_a_rate_limit(limited, stuck):
    detector, fleet = StuckDetector(patience_seconds=60), fleet_of(worker(rate_limited=limited))
    samples = {"q": QueueSample(queued=5, held={"task": 16}, held_long=16)}
    assert [verdicts(detector, fleet, at, samples) for at in (0, 600)] == [0, stuck]
