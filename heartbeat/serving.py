"""The plumbing of a server, which both sides share."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler

from heartbeat.errors import HeadroomError

_OPEN_PATHS = frozenset({"/healthz", "/startupz", "/readyz", "/livez", "/drained", "/metrics"})
_THIS_POD = frozenset({"127.0.0.1", "::1"})
"""Where `kubectl port-forward` and `exec` come from. A mesh's proxy brings others in from 127.0.0.6."""
_REFUSAL = "only this pod may ask for that: use kubectl port-forward, or set --expose-api (exposeApi)"


@web.middleware
async def closed_to_others(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Refuse other hosts all but the probes and the metrics."""
    if request.path in _OPEN_PATHS or request.remote in _THIS_POD:
        return await handler(request)
    return web.json_response({"error": _REFUSAL}, status=403)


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


def verdict(passed: bool, reason: str) -> web.Response:
    """A probe's answer: 200 or 503, with the reason as its body."""
    return web.Response(status=200 if passed else 503, text=f"{reason}\n")
