"""Whatever a broker sends is read, or is called malformed."""

import json
import re
from contextlib import suppress

from amqp import Message
from hypothesis import given, settings
from hypothesis import strategies as st

from aggregator.brokers.kombu_format import envelope_of
from aggregator.brokers.protocols import MalformedError
from aggregator.brokers.rabbitmq.management import name_patterns, statistics_of
from aggregator.brokers.rabbitmq.own_queues import body_of
from aggregator.brokers.rabbitmq.requeuing import message_of
from aggregator.brokers.redis import messages
from tests.support.queued import message
from tests.support.strategies import JSON, damaged


@settings(max_examples=200)
@given(damaged(json.loads(message(eta="2030-01-01T00:00:00")) | {"content-type": "application/json"}))
def test_any_message_is_read_or_called_malformed(value):
    text, held = json.dumps(value).encode(), json.dumps([value, "", "q"]).encode()
    assert 0 <= messages.priority_of(text) <= 9
    for parse in (messages.queued_task, messages.held_task, messages.held_message, messages.redelivered):
        for each in (text, held, text[:-1]):
            with suppress(MalformedError):
                parse(each)
    for parse in (envelope_of, message_of, messages.body_in):
        with suppress(MalformedError, messages.UnreadableError):
            parse(text)


@given(
    damaged(
        {"name": "q", "messages_unacknowledged": 1, "message_stats": {"publish_details": {"avg_rate": -1}}}
    )
)
def test_any_answer_of_the_management_api_gives_sound_numbers_or_is_refused(queue):
    with suppress(OSError):
        [found] = statistics_of(json.dumps({"items": [queue]}).encode()).values()
        assert all(0 <= number < float("inf") for number in (found.unacknowledged or 0, *(found.rates or ())))


@given(st.text(min_size=1, max_size=60), st.integers(1, 600))
def test_the_management_api_is_asked_for_each_queue_once_in_short_requests(stem, count):
    patterns = list(name_patterns([f"{stem}{number}" for number in range(count)]))
    assert all(len(pattern.encode()) <= 1024 for pattern in patterns)
    for number, matches in ((0, 1), (count - 1, 1), (count, 0)):
        assert sum(bool(re.match(pattern, f"{stem}{number}")) for pattern in patterns) == matches


@given(st.binary(max_size=20) | JSON.map(json.dumps), st.sampled_from(["application/json", "pickle", None]))
def test_only_json_is_read_from_an_amqp_message(body, content_type):
    with suppress(MalformedError):
        body_of(Message(body, content_type=content_type))
        assert content_type == "application/json"
