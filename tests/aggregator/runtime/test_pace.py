"""The pace of sampling, on a model of a fleet whose heartbeats pile up between samples."""

from itertools import pairwise

import pytest

from aggregator.sampling.loops import Pace

REST_SECONDS, LEAST_PAUSE_SECONDS = 0.25, 0.1


def ages_of_snapshots(busy_share):
    """A sample reads until it has caught up with the heartbeats, which take this share of the time."""
    now, read_until, pace, posts = 2.0, 0.0, Pace(), []
    for _ in range(30):
        reading = busy_share * (now - read_until) / (1 - busy_share)
        read_until, ended_at = now + reading, now + reading + REST_SECONDS
        posts.append((ended_at, read_until))
        now = max(ended_at + LEAST_PAUSE_SECONDS, pace.next_at(now, ended_at))
    return [replaced_at - read_at for (_, read_at), (replaced_at, _) in pairwise(posts)]


@pytest.mark.parametrize("busy_share", [0.1, 0.3, 0.5, 0.6])
def test_after_one_long_sample_the_snapshots_settle_at_one_age(busy_share):
    settled = ages_of_snapshots(busy_share)[-10:]
    assert max(settled) < 1.6
    assert max(settled) - min(settled) < 0.1


def test_quick_samples_are_a_second_apart():
    assert Pace().next_at(100.0, 100.02) == 101
