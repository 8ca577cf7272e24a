import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggregator.queues.arrivals import ArrivalCounter


def arrivals(*steps):
    """One (stock, started) for each second."""
    inflow = ArrivalCounter()
    return [inflow.update(now, stock=stock, started=started) for now, (stock, started) in enumerate(steps)]


def test_tasks_that_never_wait_are_counted_by_their_starts():
    assert arrivals((0, 0), (0, 40), (0, 0), (0, 40)) == [0, 40, 0, 40]


def test_a_purge_is_neither_negative_nor_owed_for_long():
    assert arrivals((900, 0), (0, 0), *[(0, 5)] * 8) == [0] * 8 + [5, 5]


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)), max_size=60), st.integers(1, 6))
def test_every_arrival_counts_once_though_starts_are_reported_late(seconds, period):
    steps, stock, unreported = [(0, 0)], 0, 0
    for now, (came, could_start) in enumerate([*seconds, *[(0, 0)] * period], 1):
        started = min(stock + came, could_start)
        stock, unreported = stock + came - started, unreported + started
        steps.append((stock, 0 if now % period else unreported))
        unreported *= bool(now % period)
    assert min(arrivals(*steps)) >= 0
    assert sum(arrivals(*steps)) == pytest.approx(sum(came for came, _ in seconds))
