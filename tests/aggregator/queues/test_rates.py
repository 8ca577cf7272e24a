import pytest

from aggregator.brokers.samples import QueueSample
from aggregator.model.queue import Tasks
from aggregator.queues.rates import RateMeters
from tests.support.records import NOW, with_heartbeat, worker


def deliver_rates(shown):
    """A worker on queues a and b starts ten tasks a second. `shown` gives the deliveries seen in each."""
    meters, one = RateMeters(), worker(queues=("a", "b"), heard=True)
    for second in range(200):
        one = with_heartbeat(one, started=10 * second)
        samples = {
            name: QueueSample(delivered=count) for name, count in zip("ab", shown(second), strict=True)
        }
        flows = meters.update(samples, dict.fromkeys("ab", Tasks()), [one], NOW + second)
    return [flows[name].deliver_rate for name in "ab"]


def test_starts_are_shared_by_what_the_broker_showed():
    assert deliver_rates(lambda _: (4, 1)) == pytest.approx([8, 2])


def test_a_queue_that_has_gone_quiet_reads_exactly_zero():
    assert deliver_rates(lambda second: (10, second < 20)) == [pytest.approx(10), 0]


def test_one_stray_delivery_does_not_take_all_the_unseen_ones():
    assert deliver_rates(lambda second: (0, second == 175)) == pytest.approx([5, 5])


def test_a_backlog_that_could_not_be_read_for_a_while_has_not_just_arrived():
    meters, one = RateMeters(), worker(heard=True)
    for second in range(30):
        is_read = not 5 <= second < 12
        samples = {"q": QueueSample(doubt=None if is_read else "denied")}
        flows = meters.update(samples, {"q": Tasks(queued=900 * is_read)}, [one], NOW + second)
    assert flows["q"].publish_rate == 0
