"""Each worker counts once, whether its sidecar reports it, it is heard, or both."""

from aggregator.fleet.celery.heartbeats import CeleryHeartbeats, Event
from aggregator.fleet.matching import match_workers
from aggregator.runtime.malformed import MalformedInput
from heartbeat.readings import Source
from tests.support.records import NOW, report, seen_pod


def hearing(*events):
    heartbeats = CeleryHeartbeats(MalformedInput())
    for kind, node, pid in events:
        heartbeats.hear(Event(f"worker-{kind}", node, active=0, pid=pid), NOW)
    return heartbeats.all()


def test_a_worker_that_is_seen_both_ways_counts_once_and_goes_when_its_sidecar_says_so():
    [match] = match_workers([seen_pod(report(node="w@a"), name="a")], hearing(("heartbeat", "w@a", 7)), NOW)
    assert match_workers([seen_pod(name="a")], [match.own_heartbeat], NOW + 1) == []


def test_a_worker_whose_sidecar_dies_still_counts_in_its_pool():
    pod = seen_pod(report(node="w@a"), at=NOW - 9)
    [match] = match_workers([pod], hearing(("heartbeat", "w@a", 7)), NOW)
    [match] = match_workers([pod], [match.own_heartbeat], NOW + 2)
    assert (match.pod, match.own_heartbeat.pool) == (None, "pool")


def test_a_worker_that_names_itself_is_joined_by_host_and_pid():
    pods = [seen_pod(report(node=f"celery@{name}", source=Source.ASSUMED), name=name) for name in "ab"]
    matches = match_workers(pods, hearing(("heartbeat", "x@b", 7), ("heartbeat", "x@a", 7)), NOW)
    assert [match.node for match in matches] == ["x@a", "x@b"]


def test_a_worker_that_a_variable_names_counts_once_and_takes_no_heartbeat_from_another_host():
    pods = [seen_pod(report(node=f"celery@{name}"), name=name) for name in "ab"]
    matches = match_workers(pods, hearing(("heartbeat", "mail@a", 7), ("heartbeat", "mail@c", 7)), NOW)
    assert [(each.node, bool(each.pod), each.ambiguous) for each in matches] == [
        ("mail@a", True, False),
        ("celery@b", True, False),
        ("mail@c", False, False),
    ]


def test_a_new_pod_does_not_inherit_its_namesakes_goodbye():
    heard = hearing(("offline", "w@a", 7))
    matches = match_workers([seen_pod(report(node="w@a", age=1), at=NOW + 5)], heard, NOW + 5)
    assert (matches[0].own_heartbeat, matches[0].ambiguous) == (None, False)
