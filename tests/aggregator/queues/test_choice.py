"""Which queues a pattern stands for."""

import pytest

from aggregator.brokers.samples import QueueSample
from aggregator.brokers.sqs.queues import _Queue, _sample_of
from aggregator.model.fleet import Fleet
from aggregator.queues.choice import Chosen


@pytest.mark.parametrize(("deleted", "matched"), [("", "ab"), ("b", "a"), ("ab", "ab")])
def test_a_pattern_leaves_out_a_deleted_queue_unless_all_seem_to_be(deleted, matched):
    samples = {name: QueueSample(declared=True, may_be_deleted=name in deleted) for name in "ab"}
    samples["?"] = _sample_of("?", _Queue(), Fleet())  # SQS gives no count for a pattern.
    chosen = Chosen(set(samples), {"?"}, set("ab"), {"?": frozenset("ab")})
    assert chosen.take_patterns(samples) == {"?": set(matched)}
