"""A queue's waits over the last five minutes, and its histograms for Prometheus."""

from bisect import bisect_left
from collections.abc import Sequence

from aggregator.model.history import METRIC_BUCKETS, RECENT_SECONDS, Cumulative, MeasuredWait, RecentWaits
from aggregator.queues.periods import Period
from heartbeat.histogram import MAX_BUCKET, Histogram, percentiles, seconds_of

_STEP_SECONDS = 15
"""The step in which the five-minute window moves, and so the most by which it falls short."""
_METRIC_BUCKET = [bisect_left(METRIC_BUCKETS, seconds_of(bucket)) for bucket in range(MAX_BUCKET + 1)]
"""For each of our buckets, the one of Prometheus's that holds it."""


def add_to_window(window: list[Period], new: Period) -> None:
    """Add a slice's waits to the window, and drop what has become too old."""
    start = new.start // _STEP_SECONDS * _STEP_SECONDS
    if new.waits or new.causes or new.unmeasured:
        if not window or window[-1].start != start:
            window.append(Period(start, start + _STEP_SECONDS))
        window[-1].add_waits(new)
    window[:] = [each for each in window if 0 <= new.until - each.start <= RECENT_SECONDS]


def summary(
    before: RecentWaits, new: Period, window: Sequence[Period], backlog: tuple[tuple[float, float], ...]
) -> RecentWaits:
    """What every replica is to show of a queue: its totals with one more slice, and its window's waits."""
    whole = Period(0, 0)
    for each in window:
        whole.add_waits(each)
    tasks, measured = round(sum(whole.waits.values())), None
    if tasks:
        p50, p95, p99 = percentiles(whole.waits)
        measured = MeasuredWait(p50, p95, p99, tasks, estimated=bool(whole.estimated or whole.unmeasured))
    waits = _add(before.waits, new.waits)
    durations = _add(before.durations, new.durations)
    moments = before.moments.add((seconds_of(bucket), count) for bucket, count in new.durations.items())
    late = before.late + new.late
    return RecentWaits(new.until, measured, whole.cause, waits, durations, late, moments, backlog)


def _add(total: Cumulative, histogram: Histogram) -> Cumulative:
    if not histogram:
        return total
    counts, seconds = list(total.counts), total.seconds
    for bucket, count in histogram.items():
        counts[_METRIC_BUCKET[bucket]] += count
        seconds += count * seconds_of(bucket)
    return Cumulative(tuple(counts), seconds)
