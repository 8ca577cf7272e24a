"""Whatever a Celery worker sends is read, or is counted as malformed."""

import json
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from aggregator.brokers.protocols import Reply
from aggregator.fleet.celery.inspection import COMMANDS, Inspection, with_reply
from aggregator.fleet.celery.queue_map import parse_queue_map
from heartbeat.readings import Source, Tally
from tests.support.records import NOW, Edge, fleet_of, worker
from tests.support.strategies import damaged


@settings(max_examples=200)
@given(
    damaged(
        {"type": "worker-heartbeat", "hostname": "w", "active": 1, "freq": 2}
        | {"x_worker_info": {"queues": ["q"], "concurrency": 2}}
    )
)
def test_any_event_is_heard_or_counted_as_skipped(event):
    edge = Edge()
    edge.heartbeats.hear(json.dumps(event).encode(), NOW)
    assert len(edge.fleet().pods) + edge.malformed.counts.total() == 1


@given(
    st.sampled_from(list(COMMANDS)), damaged({"pid": 7, "pool": {"max-concurrency": 2}, "prefetch_count": 8})
)
def test_any_reply_gives_an_answer_or_is_invalid(command, body):
    with suppress(ValidationError):
        assert with_reply(Inspection(7, 0), Reply("w", command, body), scheduled_tasks=0).pid == 7


def test_the_map_may_have_a_catch_all_and_gives_a_concurrency_that_the_heartbeat_lacks():
    edge = Edge(queue_map=parse_queue_map("beat:none:0;:mapped:8"))
    [worker] = edge.hear("w", x_worker_info={"queues": ["said"], "concurrency": None}).fleet().workers
    assert (worker.setup.queues, worker.setup.slots) == ({"said"}, 8)


def test_a_count_that_is_no_longer_current_is_assumed_and_then_forgotten_with_no_further_event():
    edge = Edge().hear("w", active=2)
    sources = [
        [each.setup.reading.running.source for each in edge.fleet(NOW + at).groups] for at in (1, 4, 11)
    ]
    assert sources == [[Source.CELERY], [Source.ASSUMED], []]


def test_a_worker_holds_no_more_as_reserved_than_its_own_prefetch_however_many_are_beside_it():
    def full(reserved):
        return worker(source=Source.TAP, running=4, tallies={"q": Tally(running=4, reserved=reserved)})

    [group] = fleet_of(full(500), full(0), full(2)).groups
    assert (group.of("q").reserved, group.of("q").stranded) == (16 + 2, 484)
