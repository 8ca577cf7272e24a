"""Whatever a Celery worker sends is read, or is counted as malformed."""

from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from aggregator.brokers.protocols import Reply
from aggregator.fleet.celery.heartbeats import CeleryHeartbeats, event_of
from aggregator.fleet.celery.inspection import COMMANDS, with_reply
from aggregator.fleet.celery.queue_map import parse_queue_map
from aggregator.model.worker import Inspection
from aggregator.runtime.malformed import MalformedInput
from tests.support.strategies import damaged


@settings(max_examples=200)
@given(
    damaged(
        {"type": "worker-heartbeat", "hostname": "w", "active": 1, "freq": 2}
        | {"x_worker_info": {"queues": ["q"], "concurrency": 2}}
    )
)
def test_any_event_is_heard_or_counted_as_skipped(event):
    heartbeats = CeleryHeartbeats(malformed := MalformedInput())
    if valid := event_of(event, malformed):
        heartbeats.hear(valid, 0)
    assert len(heartbeats.all()) + malformed.counts.total() == (not isinstance(event, list))


@given(
    st.sampled_from(list(COMMANDS)), damaged({"pid": 7, "pool": {"max-concurrency": 2}, "prefetch_count": 8})
)
def test_any_reply_gives_an_answer_or_is_invalid(command, body):
    with suppress(ValidationError):
        assert with_reply(Inspection(7, 0), Reply("w", command, body), scheduled_tasks=0).pid == 7


def test_the_map_may_have_a_catch_all_and_gives_a_concurrency_that_the_heartbeat_lacks():
    heartbeats = CeleryHeartbeats(MalformedInput(), queue_map=parse_queue_map("beat:none:0;:mapped:8"))
    info = {"queues": ["said"], "concurrency": None}
    body = {"type": "worker-heartbeat", "hostname": "w", "active": 0, "x_worker_info": info}
    heartbeats.hear(event_of(body, MalformedInput()), 0)
    [heard] = heartbeats.all()
    assert (heard.declared.queues.value, heard.declared.concurrency.value) == (("said",), 8)
