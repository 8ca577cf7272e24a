"""The history in a real Redis, over a month of supplied time."""

import zlib
from collections import Counter
from itertools import pairwise
from random import Random

import pytest

from aggregator.history.store import MAX_ROW_BYTES, TIERS, History, OpenHistory
from aggregator.model.history import KEEP_SECONDS, Cause
from aggregator.queues.periods import NameFigures, Period, sum_of
from aggregator.queues.waits import wait_bucket
from heartbeat.histogram import MAX_BUCKET, bucket_of, percentiles
from tests.support.queued import Driver

START = 1_800_000_000 // 10800 * 10800


@pytest.fixture
def history(stage):
    driver = Driver(stage)
    return History(driver.store), driver.run, driver


def minute(start, tasks=10):
    waits = {bucket_of(2): tasks}
    return Period(start, start + 60, 60, arrivals={5: tasks}, waits=waits, pod_seconds=120, peak_pods=2)


def test_a_month_is_kept_at_a_falling_resolution_with_each_task_once(stage, history):
    store, run, _ = history
    now = START + 33 * 86400
    starts = [*range(START, now - 7 * 3600, 7200), *range(now - 7 * 3600, now, 60)]
    for start in starts:
        run(store.close_minutes({"q": minute(start)}))
    run(store.close_minutes({"q": minute(starts[-1])}))

    periods = run(store.read("q", OpenHistory(minute(now)), since=now - KEEP_SECONDS, now=now))
    whole, kept = sum_of(periods), 1 + sum(start >= now - KEEP_SECONDS for start in starts)
    assert (sum(whole.arrivals.values()), whole.pod_seconds, whole.peak_pods) == (10 * kept, 120 * kept, 2)
    assert list(dict.fromkeys(each.step_seconds for each in periods)) == [300, 15, 5]
    assert all(one.until <= other.start for one, other in pairwise(periods))
    for tier in TIERS:
        key = f"headroom:history:{tier.name}:q"
        assert stage.redis.hlen(key) <= tier.rows and 0 < stage.redis.ttl(key) <= KEEP_SECONDS + 10800


def test_the_most_varied_row_fits_its_bound_and_keeps_its_totals(stage, history):
    store, run, _ = history
    random = Random(0)

    def counts(keys):
        return {key: random.uniform(1, 1e4) for key in keys}

    minutes = [
        Period(
            start,
            start + 60,
            60,
            arrivals=counts(range(0, 60, 5)),
            waits=counts(range(MAX_BUCKET + 1)),
            durations=counts(range(MAX_BUCKET + 1)),
            causes=counts(Cause),
            names={random.randbytes(100).hex(): NameFigures(7, 1) for _ in range(500)},
        )
        for start in range(START, START + 900, 60)
    ]
    for each in minutes:
        run(store.close_minutes({"q": each}))
    rows = [row for tier in TIERS for row in stage.redis.hvals(f"headroom:history:{tier.name}:q")]
    assert max(map(len, rows)) <= MAX_ROW_BYTES
    [stored], whole = run(store.read("q", None, since=START, now=START + 86400)), sum_of(minutes)
    assert sum(stored.waits.values()) == pytest.approx(sum(whole.waits.values()))
    assert sum(each.started for each in stored.names.values()) == 15 * 500 * 7


def test_a_busy_queues_ordinary_row_keeps_its_percentiles_and_its_names(history):
    store, run, _ = history
    random, whole = Random(0), Period(START, START)
    names = [f"shop.tasks.{random.randbytes(6).hex()}" for _ in range(10)]
    for start in range(START, START + 900, 60):
        one = minute(start)
        one.names = {
            name: NameFigures(
                300,
                random.uniform(1, 900),
                measured=300,
                cpu_seconds=random.uniform(1, 90),
                peak_bytes=random.randrange(10**8),
            )
            for name in names
        }
        one.arrivals = {step: random.randrange(200, 400) for step in range(0, 60, 5)}
        one.waits = dict(Counter(wait_bucket(random.lognormvariate(0, 1.5)) for _ in range(3000)))
        one.durations = dict(Counter(bucket_of(random.lognormvariate(0, 1.5)) for _ in range(3000)))
        run(store.close_minutes({"q": one}))
        whole.add(one)
    [stored] = run(store.read("q", None, since=START, now=START + 86400))
    assert percentiles(stored.waits) == pytest.approx(percentiles(whole.waits), rel=0.1)
    assert sorted(stored.names) == sorted(names)


def test_garbage_in_the_history_costs_only_its_own_rows(stage, history):
    store, run, driver = history
    stage.redis.set("headroom:history:3h:q", "another program's")
    for start in (START, START + 60, START + 120):
        run(store.close_minutes({"q": minute(start)}))
    for start, text in ((START, b"\xff"), (START + 60, zlib.compress(b'{"start": []}'))):
        stage.redis.hset("headroom:history:1m:q", TIERS[0].field_of(start), text)
    periods = run(store.read("q", None, since=START - KEEP_SECONDS, now=START + 180))
    assert ([each.start for each in periods], driver.malformed.counts["record"]) == ([START + 120], 2)
