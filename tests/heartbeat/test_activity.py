"""The tap's batches and histograms, as the aggregator reads them."""

import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggregator.queues.names import MAX_NAMES, MAX_NAMES_PER_QUEUE, TaskNames
from heartbeat.activity import OTHER, ROWS, task_key
from heartbeat.histogram import add_counts, bucket_of, percentiles
from sidecar.tap.headroom_tap import activity as tap

DURATIONS = st.lists(st.floats(0.001, 1e6), min_size=1)


@given(DURATIONS, DURATIONS)
def test_merged_histograms_give_the_percentiles_of_all_their_durations(some, more):
    merged, every = dict(Counter(map(bucket_of, some))), sorted(some + more)
    add_counts(merged, Counter(map(bucket_of, more)))
    truth = [every[math.ceil(share * len(every)) - 1] for share in (0.5, 0.95, 0.99)]
    assert percentiles(merged) == pytest.approx(truth, rel=0.03, abs=0.001)


@given(st.floats(0, 1e6), st.text(max_size=80), st.integers(0, 3))
def test_the_tap_and_the_aggregator_agree_on_buckets_and_keys(seconds, task_id, retries):
    activity = tap.Activity()
    activity.start("q", "n", (99, 0.5, task_id, retries, False))
    activity.finish("q", "n", "failed", seconds)
    activity.seal(100, is_last=False)
    start = 1, 0.5, task_key(task_id, retries), False
    row = "q", "n", 1, [start], {"failed": 1}, round(seconds, 4), {bucket_of(seconds): 1}
    assert ROWS.decode(activity.batches[0][1]) == [row]


def test_a_batch_is_bounded_however_many_tasks_and_names_it_counts():
    activity = tap.Activity()
    for number in range(20_000):
        activity.start("q", f"name-{number}", (99, 0, f"{number:036}", 0, False))
    activity.seal(100, is_last=False)
    rows = ROWS.decode(text := activity.batches[0][1])
    assert (sum(row[2] for row in rows), rows[-1][1], len(text) < 20_000) == (20_000, OTHER, True)


def test_names_are_bounded_in_each_queue_and_in_all_and_idle_ones_make_room():
    names = TaskNames()
    kept = [{names.admit(queue, str(number), 0) for number in range(900)} - {OTHER} for queue in "abcdef"]
    assert (len(kept[0]), sum(map(len, kept))) == (MAX_NAMES_PER_QUEUE, MAX_NAMES)
    names.expire(3600)
    assert names.admit("f", "new", 3600) == "new"
