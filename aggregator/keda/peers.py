"""Takes a replica that cannot answer out of KEDA's rotation, for as long as another can.

KEDA sends its calls to the replicas in turn, whatever their health, and needs two answers in a row. So one
unready replica of two would fail every query. With none ready, all stay: the fallback needs GetMetricSpec.
"""

import asyncio
import logging
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress

import aiohttp

from aggregator.keda.server import KedaPort
from heartbeat.urls import Server

log = logging.getLogger(__name__)

PEER_CHECK_SECONDS = 1.0
"""The pause between checks of the other replicas, and the limit on each. KEDA's queries fail meanwhile."""


async def open_or_close_port(
    port: KedaPort, why_unready: Callable[[], str | None], peers: Sequence[Server]
) -> None:
    """Close KEDA's port if this replica is unready and a peer is ready. Otherwise open it."""
    # Asked twice, since the one that is ready may be this replica, by now.
    is_spare = why_unready() and await _any_is_ready(peers) and why_unready()
    if is_spare and port.is_open:
        log.warning("this replica is not ready and another is, so it closes KEDA's port for now")
        await port.close()
    elif not (is_spare or port.is_open):
        log.info("opening KEDA's port again")
        await port.open()


async def _any_is_ready(peers: Sequence[Server]) -> bool:
    replicas = {replica for peer in peers for replica in await _replicas_behind(peer)}
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(PEER_CHECK_SECONDS)) as session:
        return any(await asyncio.gather(*(_is_ready(session, replica) for replica in replicas)))


async def _replicas_behind(name: Server) -> list[Server]:
    with suppress(OSError):
        async with asyncio.timeout(PEER_CHECK_SECONDS):
            found = await asyncio.get_running_loop().getaddrinfo(*name, type=socket.SOCK_STREAM)
        return [Server(str(address[0]), name.port) for *_, address in found]
    return []


async def _is_ready(session: aiohttp.ClientSession, replica: Server) -> bool:
    with suppress(OSError, aiohttp.ClientError):
        async with session.get(f"http://{replica}/readyz", allow_redirects=False) as response:
            return response.status == 200
    return False
