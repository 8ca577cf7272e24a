"""Which part of a pool's stored history its advice rests on."""

from dataclasses import replace
from itertools import pairwise

import pytest

from aggregator.advice.evidence import evidence_of
from aggregator.advice.item import MIB
from aggregator.advice.memory import memory
from aggregator.model.pod import Pool
from aggregator.model.queue import Durations
from aggregator.model.snapshot import Snapshot
from aggregator.model.usage import PoolUsage
from aggregator.queues.periods import NameFigures, Period
from tests.support.histories import MIXED, SETTINGS, history


def test_what_a_pool_did_under_other_settings_or_with_a_name_that_has_moved_is_left_out():
    def first_minute(pool, queue, **fields):
        snapshot = Snapshot(600, {}, pools={"pool": Pool(queues=("q",))}, **fields)
        return evidence_of("pool", pool, {"q": queue}, snapshot).periods[0].start // 60

    (old_pool, old_queue), (pool, queue) = (
        history(MIXED, settings=replace(SETTINGS, slots=2)),
        history({"mail": MIXED["mail"]}),
    )
    assert first_minute(old_pool[:4] + pool[4:], queue) == 5
    moved = {("slow", "report"): Durations(1, 1, 1)}
    assert [first_minute(pool, old_queue[:3] + queue[3:], durations=each) for each in ({}, moved)] == [0, 3]


def stored_day(pool, queue):
    """The evidence of a day as it is stored: in quarters of an hour, and its last six hours in minutes."""
    starts = [*range(0, 18 * 3600, 900), *range(18 * 3600, 86401, 60)]
    own, queues = ([make(*span) for span in pairwise(starts)] for make in (pool, queue))
    elsewhere = {("urgent", "export"): Durations(1, 1, 1)}
    snapshot = Snapshot(86400, {}, pools={"pool": Pool(queues=("q",))}, durations=elsewhere)
    return evidence_of("pool", own, {"q": queues}, snapshot)


def pods_over(start, until, pods=4, **fields):
    return Period(
        start, until, until - start, pod_seconds=pods * (until - start), settings=SETTINGS, **fields
    )


def test_an_hourly_name_that_also_runs_on_another_queue_has_not_moved():
    def queue(start, until):
        return Period(start, until, names={"export": NameFigures(100, 1000)} if start % 3600 == 0 else {})

    assert stored_day(pods_over, queue).whole.seconds == 86400


@pytest.mark.parametrize(("peak", "hours", "is_fixed"), [(5, 0.25, True), (20, 0.25, False), (5, 8, False)])
def test_a_rollout_does_not_make_a_pool_of_a_fixed_size_look_scaled(peak, hours, is_fixed):
    evidence = stored_day(
        lambda start, until: pods_over(start, until, peak if until <= 3600 * hours else 4), Period
    )
    assert (evidence.scaling.goal is None) == is_fixed
    assert not is_fixed or evidence.scaling.behaviour.max_replicas == 4


def test_a_leak_that_takes_a_whole_day_is_seen():
    def pool(start, until):
        least, most = (round(400 * MIB * (1 + at / 86400)) for at in (start, until))
        return pods_over(
            start, until, 1, usage=PoolUsage(least, most, most, 100 * MIB, 1000, until - start, 1, 0, 0)
        )

    def queue(start, until):
        runs = until - start
        figures = NameFigures(runs, runs, measured=runs, growth_bytes=400 * MIB * runs // 86400)
        return Period(start, until, runs, names={"work": figures})

    assert ["work leaks" in each.summary for each in memory(stored_day(pool, queue))] == [True]
