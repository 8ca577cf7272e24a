"""Held tasks and blocked workers, where the broker gives only totals."""

import pytest

from aggregator.brokers.samples import QueueSample, Totals
from aggregator.queues.blocking import LAPSE_SECONDS, PATIENCE_SECONDS, BlockedWorkers
from aggregator.queues.counting import count_tasks
from aggregator.queues.held_estimates import estimate_held
from heartbeat.models import State
from heartbeat.readings import Ack, Source, Tally
from tests.support.records import NOW, worker


def totals(unacknowledged, *, queued=0, consumers=1):
    return {"q": QueueSample(queued=queued, totals=Totals(consumers, unacknowledged))}


def tapped(pool_type="prefork", **tally):
    running = tally.get("running", 0)
    return worker(source=Source.TAP, pool_type=pool_type, running=running, tallies={"q": Tally(**tally)})


@pytest.mark.parametrize(
    ("samples", "workers", "reserved", "scheduled"),
    [
        (totals(6), [worker(running=4)], 6, 0),
        (totals(10), [worker(running=4, ack=Ack.LATE)], 6, 0),
        (totals(1000), [worker(running=4)], 16, 984),
        (totals(1000), [worker(running=1)], 0, 1000),
        (totals(0, queued=1), [worker(running=4)], 16, 0),
        (totals(0, queued=1), [worker(running=0)], 0, 0),
        (totals(None), [worker(running=4)], 0, 0),
        (totals(None, queued=1), [worker(running=4)], 16, 0),
        (totals(50), [tapped(running=4, reserved=3, scheduled=2)], 3, 2),
        (totals(9), [tapped("gevent", running=4, reserved=1)], 9, 0),
        (totals(9, consumers=2), [tapped(running=4, reserved=3), worker(running=4)], 9, 0),
    ],
)
def test_unacknowledged_tasks_are_due_only_where_a_worker_could_be_sitting_on_them(
    samples, workers, reserved, scheduled
):
    tasks = count_tasks(estimate_held(samples, workers), workers)["q"]
    assert (tasks.reserved, tasks.scheduled, tasks.stranded) == (reserved, scheduled, 0)


def test_a_worker_may_hold_a_whole_prefetch_from_each_of_its_queues():
    samples, workers = dict.fromkeys("abc", totals(16)["q"]), [worker(running=4, queues=tuple("abc"))]
    counts = count_tasks(estimate_held(samples, workers), workers)
    assert [(each.reserved, each.stranded) for each in counts.values()] == [(16, 0)] * 3


def test_a_queue_that_goes_blank_under_ready_workers_is_in_doubt():
    blank = {"q": QueueSample(totals=Totals(0, has_gone_blank=True))}
    assert "leader" in estimate_held(blank, [worker()])["q"].doubt
    assert estimate_held(blank, [worker(state=State.DRAINING)])["q"].doubt is None


def test_a_blockage_takes_time_to_show_and_lasts_while_the_prefetch_is_full():
    blockages, workers = BlockedWorkers(), [worker(running=1)]
    timeline = [
        (0, totals(16), False),
        (1, totals(16, queued=1), False),
        (PATIENCE_SECONDS, totals(16, queued=1), False),
        (PATIENCE_SECONDS + 1, totals(16, queued=1), True),
        (100, totals(16), True),
        (101, totals(1), False),
        (200, totals(None, queued=1), False),
        (220, totals(None, queued=1), True),
        (221, totals(None), True),
        (220 + LAPSE_SECONDS, totals(None), False),
    ]
    for seconds, samples, is_blocked in timeline:
        assert blockages.mark(workers, samples, NOW + seconds)[0].blocked is is_blocked, seconds
