"""Which queue a task is put down to, when only Celery's task events tell of it."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from aggregator.brokers.samples import QueueSample
from aggregator.fleet.celery.task_events import TaskEvents
from tests.support.records import NOW, edge_of, worker


@pytest.mark.parametrize(
    ("queues", "reports", "expected"),
    [
        (("reports",), QueueSample(), "reports"),
        (("default", "reports"), QueueSample(queued_names={"build": 1}), "reports"),
        (("default", "reports"), QueueSample(held={"build": 1}), "reports"),
        (("default", "reports"), QueueSample(), ""),
    ],
    ids=["its only queue", "seen queued", "seen held", "never seen"],
)
def test_a_running_task_is_counted_on_a_queue_only_if_something_shows_it_there(queues, reports, expected):
    class Stream:
        async def listen(self, *, on_start, on_event):
            about = {"uuid": "a", "hostname": "w", "timestamp": NOW, "name": "build"}
            on_event(json.dumps([about | {"type": f"task-{each}"} for each in ("received", "started")]))
            events.pass_on(fleet, {"default": QueueSample(), "reports": reports}, NOW)
            found.extend(each.queue for each in events.running_on("w"))

    edge, found = edge_of(worker(node="w", queues=queues, running=1)), []
    clock, store = SimpleNamespace(now=lambda: NOW), SimpleNamespace(malformed=edge.malformed)
    events = TaskEvents(SimpleNamespace(clock=clock, store=store), Stream(), edge.roster)
    events.pass_on(fleet := edge.fleet(), {}, NOW)
    asyncio.run(events.listen())
    assert found == [expected]
