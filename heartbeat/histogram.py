"""Histograms of durations that merge by adding their counts, and give any percentile to within 3%.

A histogram is a dict from bucket to count. The buckets grow by a fixed ratio, as DDSketch's do. No library is
used, since the tap fills the same buckets, and may import only the standard library.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import TypeVar

Histogram = dict[int, float]

_BUCKETS_PER_DOUBLING = 12
"""A bucket's value is then within 3% of every duration in it."""
_FIRST_SECONDS = 0.001
"""The value of bucket 0, which also holds everything shorter."""
MAX_BUCKET = 400
"""Its value is about four months."""
Key = TypeVar("Key")


def bucket_of(seconds: float) -> int:
    """The bucket that holds a duration."""
    if seconds <= _FIRST_SECONDS:
        return 0
    return min(round(_BUCKETS_PER_DOUBLING * math.log2(seconds / _FIRST_SECONDS)), MAX_BUCKET)


def seconds_of(bucket: int) -> float:
    """The duration that a bucket stands for."""
    return _FIRST_SECONDS * 2 ** (bucket / _BUCKETS_PER_DOUBLING)


def add_counts(total: dict[Key, float], more: Mapping[Key, float]) -> None:
    """Merge a histogram, or any other counts, into a total."""
    for key, count in more.items():
        total[key] = total.get(key, 0) + count


def percentiles(histogram: Mapping[int, float], shares: Sequence[float] = (0.5, 0.95, 0.99)) -> list[float]:
    """For each share, the duration that this share of the counts do not exceed. It must not be empty."""
    buckets = sorted(histogram)
    totals = list(accumulate(map(histogram.__getitem__, buckets)))
    return [round(seconds_of(buckets[bisect_left(totals, share * totals[-1])]), 3) for share in shares]


def count_over(histogram: Mapping[int, float], seconds: float) -> float:
    """How many are longer than this. Those in its own bucket count as half."""
    limit = bucket_of(seconds)
    return sum(count for bucket, count in histogram.items() if bucket > limit) + histogram.get(limit, 0) / 2
