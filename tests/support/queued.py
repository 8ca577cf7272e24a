"""Messages as kombu queues them, and a broker that a test drives by hand."""

import asyncio
import json
import time
import uuid

from aggregator.brokers.kombu_format import Exchanges
from aggregator.brokers.redis.broker import redis_broker
from aggregator.brokers.redis.layout import Layout
from aggregator.brokers.samples import Horizon
from aggregator.model.fleet import Fleet
from aggregator.runtime.malformed import MalformedInput
from aggregator.runtime.store import StateStore
from aggregator.settings import AggregatorSettings
from heartbeat.connection import connect
from heartbeat.keys import Keys


def message(name="t", *, size=10, eta=None):
    headers = {"lang": "py", "task": name, "id": str(uuid.uuid4()), "eta": eta, "retries": 0}
    properties = {"delivery_info": {"exchange": "", "routing_key": "q"}, "delivery_tag": str(uuid.uuid4())}
    return json.dumps({"body": "A" * size, "headers": headers, "properties": properties}).encode()


class Driver:
    def __init__(self, stage):
        self.run = stage.enter_context(asyncio.Runner()).run
        settings = AggregatorSettings(redis_url=stage.url)
        self.client = connect(settings.redis)
        stage.callback(lambda: self.run(self.client.aclose()))
        self.malformed = MalformedInput()
        self.store = StateStore(self.client, Keys("headroom"), self.malformed)
        self.broker = redis_broker(
            self.store, Layout(settings.transport_options, settings.redis.database), Exchanges()
        )

    def windows(self, now=0.0):
        return self.run(self.broker.reorderer.windows(["q"], now))["q"]

    def sample(self):
        return self.run(self.broker.queues.sample(["q"], Horizon(time.time(), lambda _: 60, 60), Fleet()))[
            "q"
        ]
