"""Puts the capabilities of a Redis broker together."""

from functools import partial

from aggregator.brokers.kombu_format import (
    TASK_EVENTS,
    WORKER_EVENTS,
    Broadcasts,
    CeleryBroker,
    Exchanges,
)
from aggregator.brokers.redis.bindings import Bindings
from aggregator.brokers.redis.events import RedisEvents
from aggregator.brokers.redis.layout import Layout
from aggregator.brokers.redis.queues import RedisQueues
from aggregator.brokers.redis.remote_control import RedisRemoteControl
from aggregator.brokers.redis.restoring import RedisRecovery
from aggregator.brokers.redis.window import RedisReorderer
from aggregator.runtime.malformed import MalformedInput
from aggregator.runtime.store import StateStore


def redis_broker(store: StateStore, layout: Layout, exchanges: Exchanges) -> CeleryBroker:
    """A Celery broker on `store.redis`, which may or may not be the state Redis too."""
    bindings = Bindings(store.redis, layout)
    events = partial(RedisEvents, store, layout, exchanges.events)
    # A command in another serializer is none of our business, and is not counted.
    commands = RedisEvents(
        store._replace(malformed=MalformedInput(is_quiet=True)), layout, f"{exchanges.control}.pidbox", [""]
    )
    return CeleryBroker(
        broadcasts=(broadcasts := Broadcasts(commands)),
        revocations=broadcasts,
        transport="redis",
        memory_info=partial(store.redis.info, "memory"),
        queues=RedisQueues(store, layout, bindings),
        requeuer=(recovery := RedisRecovery(store, layout, bindings)),
        restorer=recovery,
        reorderer=RedisReorderer(store, layout),
        heartbeats=events(WORKER_EVENTS),
        task_events=events(TASK_EVENTS),
        control=RedisRemoteControl(store, layout, exchanges.control),
        visibility_timeout=layout.options.visibility_timeout,
    )
