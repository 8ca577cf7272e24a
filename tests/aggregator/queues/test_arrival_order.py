"""Waits from the curves of arrivals and starts."""

from collections import deque
from random import Random

import pytest

from aggregator.queues.arrivals import ArrivalOrder


@pytest.mark.parametrize("seed", range(3))
def test_the_oldest_age_is_a_real_queues_even_when_the_backlog_is_hours_old(seed):
    random, order, real = Random(seed), ArrivalOrder(), deque()
    for now in range(10_000):
        arrived, started = random.randrange(9), random.randrange(5)
        order.add(now, arrived)
        real.extend([now] * arrived)
        order.start(started, now)
        for _ in range(min(started, len(real))):
            real.popleft()
        assert order.count == pytest.approx(len(real))
        if real:
            assert now - order.earliest == pytest.approx(now - real[0], rel=0.05, abs=1)


def test_a_purge_leaves_the_held_tasks_their_age_and_no_later_task_takes_it():
    order = ArrivalOrder()
    order.add(0, 300)
    order.add(10, 24)
    order.drop(292, behind=2, emptied_at=7)
    assert order.take(32) == [(0, 2), (7, 6), (10, 24)]
