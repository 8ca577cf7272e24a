"""Connections and subscriptions to Redis, through a failover."""

import asyncio

import pytest
from redis import exceptions

from aggregator.brokers.redis.events import RedisEvents
from aggregator.brokers.redis.layout import Layout, TransportOptions
from aggregator.brokers.redis.messages import wrap
from aggregator.runtime.malformed import MalformedInput
from aggregator.runtime.store import StateStore
from aggregator.settings import AggregatorSettings
from headroom.local.processes import LOOPBACK, free_port
from heartbeat.connection import connect
from heartbeat.keys import Keys
from heartbeat.outages import FAILURES
from tests.support.redis_setups import Servers


@pytest.mark.parametrize("end", ["the server dies", "the pool moves on"])
def test_a_subscription_is_on_the_pools_own_server_and_ends_with_it(stage, end):
    servers = Servers(stage)
    port = servers.start()
    dead, alive = (f"rediss://{LOOPBACK}:{each}" for each in (free_port(), port))
    address = AggregatorSettings(redis_url=f"{dead};{alive}?{servers.query}").redis

    async def listen_through_a_failover():
        async with connect(address) as client:
            with pytest.raises(exceptions.ConnectionError):
                await client.ping()
            layout, started, bodies = Layout(TransportOptions(), 0), asyncio.Event(), asyncio.Queue()
            events = RedisEvents(StateStore(client, Keys("it"), MalformedInput()), layout, "events", ["one"])
            listening = asyncio.create_task(events.listen(on_start=started.set, on_event=bodies.put_nowait))
            await asyncio.wait_for(started.wait(), 30)
            await client.publish(*layout.channels("events", "one"), wrap([1], exchange="events"))
            assert await asyncio.wait_for(bodies.get(), 30) == b"[1]"
            if end == "the server dies":  # While the subscription rests.
                stage.processes.kill(servers.processes[port])
            else:
                await client.connection_pool.disconnect()
            with pytest.raises(FAILURES):
                await listening

    asyncio.run(listen_through_a_failover())
