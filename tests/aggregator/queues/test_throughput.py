"""The wait and the completion rate that people are shown."""

from dataclasses import replace

from aggregator.model.queue import Flow, Tasks
from aggregator.queues.throughput import ThroughputMeter
from aggregator.web.queue_figures import figures_of
from tests.support.records import NOW, snapshot, worker


def pace(throughputs, second, *, queued=0, started=None, running=0):
    fleet = snapshot(worker(running=running), tasks=Tasks(queued=queued), flow=Flow(deliver_rate=started))
    return throughputs.update(replace(fleet, now=NOW + second))["q"]


def test_the_wait_follows_the_rate_but_is_no_longer_than_the_queue_is_old():
    throughputs = ThroughputMeter()
    waits = [
        pace(throughputs, *when, queued=queued, started=2).wait_seconds
        for *when, queued in ((0, 0), (3, 100), (90, 100))
    ]
    assert waits == [0, 3, 50]
    assert pace(throughputs, 200, queued=100, started=0).wait_seconds == 200


def test_a_backlog_of_unknown_age_has_an_unknown_wait_until_there_is_a_rate():
    throughputs = ThroughputMeter()
    assert [pace(throughputs, 1, queued=100, started=rate).wait_seconds for rate in (None, 2)] == [None, 50]


def test_tasks_that_have_only_started_are_not_completed():
    throughputs = ThroughputMeter()
    rates = [
        pace(throughputs, second, started=1, running=min(second, 100)).finish_rate for second in range(200)
    ]
    assert (round(rates[99], 1), round(rates[199], 1)) == (0, 1)


def test_a_queue_that_the_broker_refuses_is_unknown_and_not_empty():
    fleet = snapshot()
    fleet = replace(fleet, queues={"q": replace(fleet.queues["q"], unread=True, doubt="denied")})
    signals = figures_of("q", replace(fleet, throughputs=ThroughputMeter().update(fleet)))
    assert (signals.load, signals.queued, signals.reserved, signals.wait_seconds) == (None,) * 4
