"""Joining, stuck verdicts and pool memory, as timelines."""

from collections import Counter

import pytest

from aggregator.answers import Answer
from aggregator.broker import QueueSample
from aggregator.pools import PoolHistorian
from aggregator.roster import roster
from aggregator.skips import Skips
from aggregator.stuck import StuckDetector
from aggregator.vanishing import Vanishings
from aggregator.voices import Event, Voices
from heartbeat.models import DrainReport, Outcome, State
from heartbeat.readings import Source, Tally
from tests.support.records import NOW, report, seen_pod, worker

WAITING = {"q": QueueSample(queued=5)}


def hearing(*events):
    voices = Voices(Skips())
    for kind, node, pid in events:
        voices.hear(Event(f"worker-{kind}", node, active=0, pid=pid), NOW)
    return voices


def test_a_worker_that_is_seen_both_ways_counts_once_and_goes_when_its_sidecar_says_so():
    voices = hearing(("heartbeat", "w@a", 7))
    [member] = roster([seen_pod(report(node="w@a"), name="a")], voices, NOW)
    assert member.voice
    assert roster([seen_pod(name="a")], voices, NOW + 1) == []


def test_a_worker_whose_sidecar_dies_still_counts_in_its_pool():
    voices, pod = hearing(("heartbeat", "w@a", 7)), seen_pod(report(node="w@a"), at=NOW - 9)
    roster([pod], voices, NOW)
    [member] = roster([pod], voices, NOW + 2)
    assert (member.pod, member.voice.pool) == (None, "pool")


def test_a_worker_that_names_itself_is_joined_by_host_and_pid():
    pods = [seen_pod(report(node=f"celery@{name}", source=Source.ASSUMED), name=name) for name in "ab"]
    members = roster(pods, hearing(("heartbeat", "x@b", 7), ("heartbeat", "x@a", 7)), NOW)
    assert [member.node for member in members] == ["x@a", "x@b"]


def test_a_worker_that_a_variable_names_counts_once_and_takes_no_voice_from_another_host():
    pods = [seen_pod(report(node=f"celery@{name}"), name=name) for name in "ab"]
    members = roster(pods, hearing(("heartbeat", "mail@a", 7), ("heartbeat", "mail@c", 7)), NOW)
    assert [(each.node, bool(each.pod), each.ambiguous) for each in members] == [
        ("mail@a", True, False),
        ("celery@b", True, False),
        ("mail@c", False, False),
    ]


def test_a_new_pod_does_not_inherit_its_namesakes_goodbye():
    voices = hearing(("offline", "w@a", 7))
    members = roster([seen_pod(report(node="w@a", age=1), at=NOW + 5)], voices, NOW + 5)
    assert (members[0].voice, members[0].ambiguous) == (None, False)


def verdicts(detector, workers, now, samples=WAITING, pods=()):
    return len(detector.update(workers, [*(each.pod for each in workers), *pods], samples, now))


def test_a_verdict_takes_the_whole_time_and_an_outage_starts_it_again():
    detector, workers = StuckDetector(patience_seconds=60), [worker()]
    assert [verdicts(detector, workers, NOW + at) for at in (0, 59, 60)] == [0, 0, 1]
    detector.reset()
    assert [verdicts(detector, workers, NOW + at) for at in (61, 120, 121)] == [0, 0, 1]
    assert verdicts(detector, [workers[0]._replace(took_at=NOW + 121)], NOW + 122) == 0


def test_a_disconnected_worker_is_stuck_only_if_its_heartbeats_reach_the_broker():
    detector, one = StuckDetector(patience_seconds=60), worker(state=State.DISCONNECTED, heard=True)
    assert [verdicts(detector, [one], NOW + at) for at in (0, 60)] == [0, 0]
    one.voice.heard_at = NOW + 200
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


def test_a_worker_limited_at_run_time_is_told_from_one_beside_a_busy_neighbour():
    detector, free = StuckDetector(patience_seconds=60), worker(answer=Answer(7, 0, rate_limited=False))
    samples = {"q": QueueSample(queued=5, held=Counter(task=16), held_long=16)}
    assert [verdicts(detector, [free], NOW + at, samples) for at in (0, 600)] == [0, 0]
    assert verdicts(detector, [free, worker(running=4)], NOW + 601, samples) == 1


def test_a_pool_remembers_its_shape_start_time_and_drains_at_zero_pods():
    historian, one = PoolHistorian(), worker(concurrency=6)
    name = one.pod.heartbeat.pod.name
    pools = historian.update({}, [seen_pod(name=name, age=1)], [], NOW)
    pools = historian.update(pools, [seen_pod(one.report, name=name, age=42)], [one], NOW + 41)
    for outcome in (Outcome(cut_off=2), Outcome(cut_off=1)):
        leaving = seen_pod(name=name, state=State.STOPPED, drain=DrainReport("1", 29, 1, 0, outcome))
        pools = historian.update(pools, [leaving], [], NOW + 100)
    [pool] = historian.update(pools, [], [], NOW + 86400).values()

    assert (pool.queues, pool.slots_per_pod, pool.start_seconds) == (("q",), 6, 42)
    assert [drain.outcome for drain in pool.drains] == [Outcome(cut_off=1)]
    assert pool.recommended_grace_seconds == 44


def test_a_goodbye_is_doubted_only_just_after_an_outage_and_longer_after_a_long_one():
    ready = worker()
    leaving = ready._replace(state=State.DRAINING)

    def doubted_seconds(outage_seconds):
        vanishings = Vanishings()
        vanishings.update([ready], [], NOW)
        if outage_seconds:
            vanishings.interrupt()
        return sum(bool(vanishings.update([leaving], [], NOW + outage_seconds + at)) for at in range(60))

    assert [doubted_seconds(seconds) for seconds in (0, 4, 100, 3600)] == [0, 15, 28, 40]
