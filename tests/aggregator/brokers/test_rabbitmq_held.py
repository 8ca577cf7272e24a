"""Held tasks and blocked workers, where the broker gives only totals."""

import asyncio
from types import SimpleNamespace

import pytest

from aggregator.brokers.held_totals import add_held_tasks
from aggregator.brokers.rabbitmq.blocking import LAPSE_SECONDS, PATIENCE_SECONDS, BlockedWorkers
from aggregator.brokers.rabbitmq.depths import Depth
from aggregator.brokers.rabbitmq.queues import RabbitQueues
from aggregator.brokers.samples import Horizon, QueueSample
from aggregator.queues.counting import count_tasks
from heartbeat.models import State
from heartbeat.readings import Ack, Source, Tally
from tests.support.records import NOW, fleet_of, worker


def totals(unacknowledged, *, queued=0, consumers=1, queues="q"):
    samples = {name: QueueSample(queued=queued, consumers=consumers, shows_messages=False) for name in queues}
    return samples, dict.fromkeys(queues, unacknowledged)


def counted(told, workers):
    (samples, unacknowledged), fleet = told, fleet_of(*workers, transport="amqp")
    add_held_tasks(samples, unacknowledged, fleet)
    return count_tasks(samples, fleet)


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
    tasks = counted(samples, workers)["q"]
    assert (tasks.reserved, tasks.scheduled, tasks.stranded) == (reserved, scheduled, 0)


def test_a_worker_may_hold_a_whole_prefetch_from_each_of_its_queues():
    counts = counted(totals(16, queues="abc"), [worker(running=4, queues=tuple("abc"))])
    assert [(each.reserved, each.stranded) for each in counts.values()] == [(16, 0)] * 3


@pytest.mark.parametrize(("state", "is_doubted"), [(State.READY, True), (State.DRAINING, False)])
def test_a_queue_that_goes_blank_under_ready_workers_is_in_doubt(state, is_doubted):
    depths = iter([Depth(5, 1, exists=True), Depth(exists=True)])

    async def call(_):
        return {"q": next(depths)}

    queues, fleet = RabbitQueues(SimpleNamespace(call=call), None), fleet_of(worker(state=state))
    *_, blank = (asyncio.run(queues.sample(["q"], Horizon(NOW, lambda _: 60, 60), fleet)) for _ in range(2))
    assert ("leader" in (blank["q"].doubt or "")) is is_doubted


def test_a_blockage_takes_time_to_show_and_lasts_while_the_prefetch_is_full():
    blockages, fleet = BlockedWorkers(), fleet_of(worker(running=1))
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
    for seconds, (samples, unacknowledged), is_blocked in timeline:
        blockages.mark(samples, unacknowledged, fleet, NOW + seconds)
        assert bool(samples["q"].blocked) is is_blocked, seconds


@pytest.mark.parametrize(
    ("told", "workers", "keeps_a_pod"),
    [
        pytest.param(totals(4, consumers=0), [], True, id="in flight on SQS, with no sidecar"),
        pytest.param(totals(None, consumers=3), [], True, id="consumers that are not heard"),
        pytest.param(totals(None), [worker(running=None, ack=Ack.LATE)], True, id="uncounted late acks"),
        pytest.param(totals(None), [worker(running=0)], False, id="an idle worker"),
        pytest.param(totals(None, consumers=0), [], False, id="no worker"),
        pytest.param(totals(0, consumers=0), [], False, id="nothing in flight"),
    ],
)
def test_a_pool_is_not_taken_to_zero_while_tasks_may_run_unseen(told, workers, keeps_a_pod):
    add_held_tasks(*told, fleet_of(*workers, transport="amqp"))
    assert told[0]["q"].needs_holder is keeps_a_pod
