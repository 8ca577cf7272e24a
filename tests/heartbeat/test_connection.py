"""Connections to Redis: through a failover, and within the releases of redis-py whose insides we know."""

import asyncio
import signal
import tomllib
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from redis import exceptions

from aggregator.settings import AggregatorSettings
from headroom.local.processes import LOOPBACK, free_port
from heartbeat.connection import connect, rest
from tests.support.redis_setups import Servers
from tests.support.stage import ROOT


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


def test_only_the_tested_series_of_redis_py_can_be_installed():
    """connection.py uses private parts of it. Move the bound together with the pin, and run every tier."""
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [allowed] = (each.specifier for each in map(Requirement, declared) if each.name == "redis")
    major, minor, _ = Version(tested := version("redis")).release
    releases = f"{major}.{minor - 1}.99", tested, f"{major}.{minor + 1}.0", f"{major + 1}.0.0"
    assert list(allowed.filter(releases)) == [tested]


def test_the_private_parts_of_redis_py_do_what_we_use_them_for(stage):
    servers = Servers(stage)
    dead, alive = (f"rediss://{LOOPBACK}:{port}" for port in (free_port(), servers.start()))
    address = AggregatorSettings(redis_url=f"{dead};{alive}?{servers.query}").redis

    async def fail_over_and_rest():
        async with connect(address) as client:
            with pytest.raises(exceptions.ConnectionError):
                await client.ping()
            connection = await client.connection_pool.get_connection()  # On the next server, over TLS.
            resting = asyncio.create_task(rest(connection, 1))
            await asyncio.sleep(0)
            await connection.send_command("PING")
            assert await connection.read_response() == b"PONG"
            assert resting.done()

    asyncio.run(fail_over_and_rest())
