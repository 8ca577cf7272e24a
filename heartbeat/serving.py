"""The plumbing of a server, which both sides share."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from heartbeat.errors import HeadroomError


@asynccontextmanager
async def serve_http(
    app: web.Application, *, host: str, port: int, flag: str, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """Serve an application while this is open. If the port is taken, the error names `flag`."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, handler_cancellation=True)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host or None, port, ssl_context=tls).start()
        except OSError as error:
            raise HeadroomError(f"cannot listen on port {port} ({error.strerror}): change {flag}") from None
        yield
    finally:
        await runner.cleanup()


async def cancel(*tasks: asyncio.Task[None]) -> None:
    """Cancel tasks until they have ended. Once is not enough: on Python 3.11, wait_for() can swallow it."""
    while [task for task in tasks if task.cancel()]:
        await asyncio.wait(tasks, timeout=0.1)


def verdict(passed: bool, reason: str) -> web.Response:
    """A probe's answer: 200 or 503, with the reason as its body."""
    return web.Response(status=200 if passed else 503, text=f"{reason}\n")
