"""The verdict on a pool, its worst periods, and why its tasks waited."""

from dataclasses import replace

import pytest

from aggregator.history.attainment import attainment, overdue_tasks
from aggregator.history.causes import Causes
from aggregator.history.slices import complete
from aggregator.model.history import Cause, RecentWaits
from aggregator.model.pod import Pool
from aggregator.model.queue import Queue, Tasks
from aggregator.model.trigger import WATCH, Registration, Trigger
from aggregator.queues.periods import Period
from aggregator.web.dashboard.scaling import past_view
from heartbeat.histogram import bucket_of
from tests.support.records import NOW, snapshot, worker


def minute(number, *, late=0, tasks=100, pods=2, **fields):
    waits = {bucket: count for bucket, count in ((0, tasks - late), (bucket_of(60), late)) if count}
    use = {"pod_seconds": 60 * pods, "peak_pods": pods, "slot_seconds": 240 * pods, "busy_seconds": 60 * pods}
    judged = {"judged": tasks, "late": late, "target_seconds": 10}
    return Period(60 * number, 60 * number + 60, 60, waits=waits, **use | judged | fields)


def test_misses_are_joined_ranked_and_explained_and_the_cost_is_set_beside_the_peaks():
    periods = [minute(number) for number in range(60)]
    periods[5] = minute(5, late=10, causes={Cause.PREFETCH: 5})
    periods[20] = minute(20, tasks=0, oldest_seconds=40, causes={Cause.STARTING: 900})
    periods[21] = minute(21, late=90, pods=8, causes={Cause.MAXIMUM: 100})
    found = attainment(periods, overdue=0)
    assert (found.tasks, found.within_target, found.met) == (5900, round(58 / 59, 4), True)
    assert [(each.start, each.until, each.cause) for each in found.worst_periods] == [
        (1200, 1320, Cause.STARTING),
        (300, 360, Cause.PREFETCH),
    ]
    assert (found.pod_hours, found.fixed_fleet_pod_hours, found.use) == (2.1, 8, 0.25)


@pytest.mark.parametrize(
    ("period", "overdue", "met"),
    [
        (minute(0, late=5), 0, True),
        (minute(0, late=6), 0, False),
        (minute(0), 50, False),
        (minute(0, unmeasured=30), 0, None),
        (minute(0, judged=0, target_seconds=None), 0, None),
    ],
)
def test_the_promise_is_kept_only_when_that_is_known(period, overdue, met):
    assert attainment([period], overdue=overdue).met is met


@pytest.mark.parametrize(
    ("queued", "oldest", "stalled", "overdue"),
    [(800, 60, 0, 500), (800, 60, 11, 800), (200, 60, 0, 200), (800, 9, 0, 0)],
    ids=["it trickles", "it has stalled", "some have gone since", "the old ones have gone"],
)
def test_tasks_that_still_wait_are_late_once_they_are_past_the_target(queued, oldest, stalled, overdue):
    trigger = Trigger.model_validate({"queue": "q", "mode": "TargetWait", "targetWaitSeconds": 10})
    recent = RecentWaits(NOW, backlog=((NOW - 60, 400), (NOW - 11, 100), (NOW - 9, 300)))
    queue = Queue(Tasks(queued=queued), known=True, oldest_wait_seconds=oldest, stalled_seconds=stalled)
    seen = snapshot(registrations=[Registration(trigger, WATCH, NOW)], recent_waits={"q": recent})
    assert overdue_tasks(replace(seen, queues={"q": queue}), "q") == overdue


def causes_of(pods_in_turn, scaled_object):
    """One full pool's causes, every 30 s."""
    causes, found = Causes(), []
    for turn, pods in enumerate(pods_in_turn):
        now, trigger = NOW + 30 * turn, Trigger.model_validate({"queue": "q", "mode": "Load"})
        workers = [worker(concurrency=2, running=2) for _ in range(pods)]
        full = snapshot(
            *workers, tasks=Tasks(queued=50), registrations=[Registration(trigger, scaled_object, now)]
        )
        found.append(causes.of(replace(full, now=now), ["q"])["q"])
    return found


def test_no_wait_is_put_down_to_starting_pods_if_none_comes():
    assert causes_of([1, 1, 1, 1], "shop/worker") == [{}, {}, {Cause.MAXIMUM: 150}, {Cause.MAXIMUM: 50}]


def test_a_queue_that_is_only_watched_is_not_scaled_until_it_is_seen_to_grow():
    assert causes_of([1, 2, 2, 2], WATCH) == [{Cause.NOT_SCALED: 50}, {}, {}, {Cause.MAXIMUM: 150}]


def test_the_wait_before_a_pod_comes_is_put_down_to_its_start():
    assert causes_of([1, 1, 2], "shop/worker") == [{}, {}, {Cause.STARTING: 100}]


def test_a_period_knows_when_it_was_not_observed():
    whole = Period(0, 0)
    for start in 0, 5, 50, 55, 65:
        whole.add(Period(start, start + 5, 5))

    assert whole.gaps == ((10, 50),)
    assert [
        (each["at"], each["until"]) for each in past_view([whole], attainment([], overdue=0))["periods"]
    ] == [(0, 10), (50, 70)]


def test_prefetched_tasks_beside_a_free_slot_are_held_in_prefetch():
    workers = worker(concurrency=2, running=2), worker(concurrency=2, running=0)
    assert Causes().of(snapshot(*workers, tasks=Tasks(reserved=6)), ["q"]) == {"q": {Cause.PREFETCH: 6}}


def test_a_pool_is_unmeasured_for_no_longer_than_its_queues_were():
    slices = {name: Period(0, 5, 5, arrivals={0: 0}, unmeasured=2) for name in "abc"}
    assert complete(slices, snapshot(pools={"p": Pool(queues=tuple(slices))}), {})["pool:p"].unmeasured == 2


def test_an_outage_that_ends_just_after_a_minute_has_begun_is_not_drawn_into_that_minute():
    (period := Period(60, 60)).add(Period(65, 70, 1))
    points = past_view([period], attainment([period], overdue=0))["periods"]
    assert [(each["at"], each["until"]) for each in points] == [(65, 70)]


@pytest.mark.parametrize(("purged", "met"), [(2, True), (6000, None)])
def test_a_stalled_backlog_that_goes_without_starting_leaves_no_green_verdict(purged, met):
    stalled = minute(1, tasks=0, oldest_seconds=60, arrivals={0: purged})
    assert attainment([minute(0, arrivals={0: 100}), stalled], overdue=0).met is met
