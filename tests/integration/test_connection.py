"""A failover closes every connection of a pool, whatever its user is doing."""

import asyncio
import signal

import pytest
from redis import exceptions

from aggregator.settings import AggregatorSettings
from headroom.local.processes import LOOPBACK
from heartbeat.connection import connect, rest
from tests.support.redis_setups import Servers


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_connection_that_is_lost_around_a_rest_fails_as_any_other_does(stage, when):
    servers = Servers(stage)
    port = servers.start()
    address = AggregatorSettings(redis_url=f"rediss://{LOOPBACK}:{port}?{servers.query}").redis

    async def rest_through_a_failover():
        async with connect(address) as client:
            connection = await client.connection_pool.get_connection()
            # A server that dies with something unread resets the connection.
            servers.processes[port].send_signal(signal.SIGSTOP)
            await connection.send_command("PING")
            resting = asyncio.create_task(rest(connection, 0.5)) if when == "during" else None
            await asyncio.sleep(0)
            stage.processes.kill(servers.processes[port])
            await asyncio.sleep(0.05)
            await client.connection_pool.disconnect()
            await (resting or rest(connection, 0))
            with pytest.raises(exceptions.ConnectionError):
                await connection.read_response()

    asyncio.run(rest_through_a_failover())
