"""The rates and the mean wait in a queue's record, on supplied time."""

import pytest

from aggregator.brokers.samples import QueueSample
from aggregator.fleet.celery.queue_map import parse_queue_map
from aggregator.model.snapshot import Snapshot
from aggregator.queues.records import QueueRecords, Sample
from aggregator.web.queue_figures import figures_of
from tests.support.records import NOW, Edge


class Watched(Edge):
    """One worker with no sidecar, and the records of its queues."""

    def __init__(self, queues="q"):
        super().__init__(queue_map=parse_queue_map(f":{queues}:500"))
        self.records = QueueRecords()

    def at(self, second, *, started=0, running=0, **samples):
        fleet = self.hear("w", NOW + second, processed=started, active=running).fleet(NOW + second)
        return self.records.update(
            Sample(NOW + second, NOW + second, fleet, self.roster.activity.take(), samples)
        )


def deliver_rates(shown):
    """A worker on queues a and b starts ten tasks a second. `shown` gives the deliveries seen in each."""
    watched = Watched("a,b")
    for second in range(200):
        a, b = (QueueSample(delivered=count) for count in shown(second))
        queues = watched.at(second, started=10 * second, a=a, b=b)
    return [queues[name].flow.deliver_rate for name in "ab"]


def test_starts_are_shared_by_what_the_broker_showed():
    assert deliver_rates(lambda _: (4, 1)) == pytest.approx([8, 2])


def test_a_queue_that_has_gone_quiet_reads_exactly_zero():
    assert deliver_rates(lambda second: (10, second < 20)) == [pytest.approx(10), 0]


def test_one_stray_delivery_does_not_take_all_the_unseen_ones():
    assert deliver_rates(lambda second: (0, second == 175)) == pytest.approx([5, 5])


def test_a_backlog_that_could_not_be_read_for_a_while_has_not_just_arrived():
    watched = Watched()
    for second in range(30):
        queues = watched.at(
            second, q=QueueSample(doubt="denied") if 5 <= second < 12 else QueueSample(queued=900)
        )
    assert queues["q"].flow.publish_rate == 0


def test_the_wait_follows_the_rate_but_is_no_longer_than_the_queue_is_old():
    watched = Watched()
    waits = [
        watched.at(second, started=2 * min(second, 110), q=QueueSample(queued=100 * (second > 20)))[
            "q"
        ].mean_wait_seconds
        for second in range(201)
    ]
    assert [waits[each] for each in (20, 23, 110, 200)] == [0, 3, 50, 180]


def test_a_backlog_of_unknown_age_has_an_unknown_wait_until_there_is_a_rate():
    watched = Watched()
    waits = [
        watched.at(second, started=2 * second, q=QueueSample(queued=100))["q"].mean_wait_seconds
        for second in range(20)
    ]
    assert (waits[1], waits[-1]) == (None, 50)


def test_tasks_that_have_only_started_are_not_completed():
    watched = Watched()
    rates = [
        watched.at(second, started=second, running=min(second, 100), q=QueueSample())["q"].finish_rate
        for second in range(200)
    ]
    assert (round(rates[99], 1), round(rates[199], 1)) == (0, 1)


def test_a_queue_that_the_broker_refuses_is_unknown_and_not_empty():
    figures = figures_of("q", Snapshot(NOW, Watched().at(0, q=QueueSample(doubt="denied"))))
    assert (figures.load, figures.queued, figures.reserved, figures.wait_seconds) == (None,) * 4


def test_an_earlier_burst_does_not_claim_the_starts_of_a_later_one():
    watched, started = Watched("a,b"), 0
    for second in range(60):
        a, b = 100 * (30 <= second < 34), 6 * (second == 55)
        started += a + b
        queues = watched.at(second, started=started, a=QueueSample(delivered=a), b=QueueSample(delivered=b))
        if b:
            assert queues["b"].flow.started > 5


def test_a_queue_that_is_no_longer_taken_from_gets_no_sliver_of_the_others_starts():
    watched = Watched("a,b")
    for second in range(200):
        a, b = QueueSample(delivered=10), QueueSample(delivered=10 * (second < 5), queued=500)
        queues = watched.at(second, started=10 * second, a=a, b=b)
    assert queues["b"].started_at < NOW + 20
