"""Which pods are marked against eviction, and that no mark is left behind or taken from the user."""

import pytest

from aggregator.kubernetes.marks import MARKS, RECORD, next_changes, runs_long_task
from aggregator.kubernetes.missed_pods import why_missed
from aggregator.model.pod import Pool
from aggregator.model.queue import Durations
from heartbeat.models import State
from heartbeat.pod_metadata import INJECT, NOTE, STATUS, PodMetadata
from heartbeat.readings import Task
from tests.support.records import report, seen_pod, snapshot, worker

SAFE, DISRUPT = MARKS


@pytest.mark.parametrize(
    ("grace", "age", "longest", "expected"),
    [
        (60, 2, 900, False),
        (60, 6, 900, True),
        (60, 40, 50, False),
        (60, 20, 0, False),
        (60, 31, 0, True),
        (3600, 6, 900, True),
        (3600, 6, 500, False),
    ],
)
def test_a_task_is_long_if_it_may_outlast_the_grace_period_or_a_nodes_drain(grace, age, longest, expected):
    tapped = worker(running=1, tallies={}, tasks=(Task("work", "q", "running", age),), pod={"grace": grace})
    untapped = worker(running=1, idle=age, pod={"grace": grace})
    by_name = {"durations": {("q", "work"): Durations(5, 1, longest)}}
    for each, known in ((tapped, by_name), (untapped, {"pools": {"pool": Pool(longest_seconds=longest)}})):
        seen = snapshot(each, **known)
        assert runs_long_task(*seen.fleet.pods.values(), seen) is expected


@pytest.mark.parametrize(("state", "expected"), [(State.READY, True), (State.DRAINING, False)])
def test_a_long_task_is_protected_while_only_another_container_drains(state, expected):
    long = report(state=state, running=1, tallies={}, tasks=(Task("work", "q", "running", 100),))
    seen = snapshot(pods=[seen_pod(report(state=State.DRAINING, pid=8), long)])
    assert runs_long_task(*seen.fleet.pods.values(), seen) is expected


def step(pod, is_needed, now=0):
    changes = next_changes(pod, is_needed=is_needed, now=now, most_seconds=100)
    for part, values in changes.items():
        setattr(pod, part, {key: each for key, each in (getattr(pod, part) | values).items() if each})
    return {key: value for key, value in pod.annotations.items() if key != RECORD}


@pytest.mark.parametrize("own", [{}, {SAFE: "true"}, {SAFE: "false"}, MARKS])
def test_a_mark_comes_and_goes_and_the_users_own_stays(own):
    pod = PodMetadata(annotations=own)
    assert [step(pod, each) for each in (None, True, None, True, False)] == [own, *[MARKS | own] * 3, own]
    assert pod == PodMetadata(annotations=own, labels={})


def test_a_mark_lapses_with_no_news_and_is_not_set_again_for_the_same_task():
    pod = PodMetadata()
    moments = (True, 0), (None, 99), (None, 100), (True, 101), (False, 102), (True, 103)
    assert [bool(step(pod, *each)) for each in moments] == [True, True, False, False, False, True]


def test_a_mark_that_the_user_has_changed_is_theirs():
    step(pod := PodMetadata(), True)
    pod.annotations[DISRUPT] = "2h"
    assert step(pod, False) == {DISRUPT: "2h"}


@pytest.mark.parametrize(
    ("metadata", "why"),
    [
        ({"name": "web-1"}, None),
        ({"labels": {INJECT: "true"}}, "webhook was down"),
        ({"labels": {INJECT: "true"}, "creationTimestamp": "1970-01-01T02:46:00Z"}, None),
        (
            {"ownerReferences": [{"name": "mail-7d"}], "labels": {"pod-template-hash": "7d"}},
            "webhook was down",
        ),
        ({"name": "mail", "annotations": {INJECT: "false"}}, None),
        ({"annotations": {STATUS: "skipped", NOTE: "with hostPID"}}, "with hostPID"),
        ({"annotations": {STATUS: "injected"}}, "Secret"),
        ({"annotations": {STATUS: "injected", "celery-headroom/kind": "sidekiq"}}, None),
    ],
)
def test_a_pod_with_no_heartbeat_is_missed_if_it_was_meant_to_have_a_sidecar(metadata, why):
    found = why_missed(PodMetadata(namespace="shop", **metadata), {("shop", "mail")}, snapshot())
    assert why in found if why else found is None
