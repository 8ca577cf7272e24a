"""When a worker is called stuck, on supplied time."""

from collections import Counter

import pytest
from msgspec.structs import replace

from aggregator.brokers.samples import QueueSample
from aggregator.fleet.stuck import StuckDetector
from heartbeat.models import State
from heartbeat.readings import Tally
from tests.support.records import NOW, seen_pod, with_heartbeat, worker

WAITING = {"q": QueueSample(queued=5)}


def verdicts(detector, workers, now, samples=WAITING, pods=()):
    return len(detector.update(workers, [*(each.pod for each in workers), *pods], samples, now))


def test_a_verdict_takes_the_whole_time_and_an_outage_starts_it_again():
    detector, workers = StuckDetector(patience_seconds=60), [worker()]
    assert [verdicts(detector, workers, NOW + at) for at in (0, 59, 60)] == [0, 0, 1]
    detector.reset()
    assert [verdicts(detector, workers, NOW + at) for at in (61, 120, 121)] == [0, 0, 1]
    assert verdicts(detector, [replace(workers[0], took_at=NOW + 121)], NOW + 122) == 0


def test_a_disconnected_worker_is_stuck_only_if_its_heartbeats_reach_the_broker():
    detector, one = StuckDetector(patience_seconds=60), worker(state=State.DISCONNECTED, heard=True)
    assert [verdicts(detector, [one], NOW + at) for at in (0, 60)] == [0, 0]
    one = with_heartbeat(one, heard_at=NOW + 200)
    assert [verdicts(detector, [one], NOW + at) for at in (140, 200)] == [0, 1]


@pytest.mark.parametrize(
    ("version", "scheduled", "stuck"), [("5.6.0", 16, 0), ("5.6.0", 15, 1), ("5.5.3", 16, 1)]
)
def test_a_worker_that_may_be_at_its_limit_of_scheduled_tasks_passes(version, scheduled, stuck):
    samples = {"q": QueueSample(queued=5, held_scheduled=scheduled)}
    for seen in ({}, {"tallies": {"q": Tally(scheduled=scheduled)}}):
        detector, workers = StuckDetector(patience_seconds=60), [worker(celery_version=version, **seen)]
        assert [verdicts(detector, workers, NOW + at, samples) for at in (0, 60)] == [0, stuck]


def test_only_a_tenth_of_a_pool_is_stuck_at_once():
    detector, workers = (
        StuckDetector(patience_seconds=60),
        [worker() for _ in range(30)] + [worker(pool="other")],
    )
    assert [verdicts(detector, workers, NOW + at) for at in (0, 60)] == [0, 3 + 1]


def test_the_next_verdict_waits_until_the_last_stuck_worker_has_restarted():
    detector, workers = (
        StuckDetector(patience_seconds=60),
        sorted([worker(), worker()], key=lambda each: each.key),
    )
    assert [verdicts(detector, workers, NOW + at) for at in (0, 60)] == [0, 1]
    restarting = seen_pod(name=workers[0].pod.heartbeat.pod.name, state=State.STOPPED)
    assert verdicts(detector, workers[1:], NOW + 61, pods=[restarting]) == 0
    assert verdicts(detector, workers[1:], NOW + 62) == 1


@pytest.mark.parametrize(("limited", "stuck"), [(None, 0), (("task",), 0), (("other",), 1), ((), 1)])
def test_a_full_prefetch_excuses_an_idle_worker_only_if_those_tasks_may_have_a_rate_limit(limited, stuck):
    detector, free = StuckDetector(patience_seconds=60), worker(rate_limited=limited)
    samples = {"q": QueueSample(queued=5, held=Counter(task=16), held_long=16)}
    assert [verdicts(detector, [free], NOW + at, samples) for at in (0, 600)] == [0, stuck]
