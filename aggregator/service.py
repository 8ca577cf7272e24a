"""Runs one replica: its two ports and its apps, until SIGTERM."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, aclosing
from functools import partial
from signal import SIGTERM

from aggregator.apps import Apps
from aggregator.keda.peers import PEER_CHECK_SECONDS, open_or_close_port
from aggregator.keda.routing import Router
from aggregator.keda.scaler import Scaler
from aggregator.keda.server import KedaPort
from aggregator.keda.tls import server_credentials
from aggregator.model.apps import MAX_APPS
from aggregator.runtime.garbage import keep_collecting
from aggregator.runtime.jobs import Jobs
from aggregator.settings import SharedSettings
from aggregator.web.routes import application
from aggregator.web.site import Site
from heartbeat.outages import Outage
from heartbeat.serving import closed_to_others, serve_http

log = logging.getLogger(__name__)
_THREADS = 8 * MAX_APPS
"""Threads are made only when all are busy. With too few, one app's hung name lookups would stall all."""


async def run(settings: SharedSettings) -> None:
    """Run one replica."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    loop.add_signal_handler(SIGTERM, stop.set)
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))
    keep_collecting()
    credentials = server_credentials(
        settings.grpc_cert_file, settings.grpc_key_file, settings.grpc_client_ca_file
    )
    apps = Apps(settings)
    router, why_unready = Router(apps.shown), apps.why_unready
    site = application(Site(apps.shown, router.unrouted, apps.outage, settings.own_pods), why_unready)
    site.middlewares.extend(() if settings.expose_api else [closed_to_others])
    async with AsyncExitStack() as stack:
        enter, stop_apps = stack.enter_async_context, asyncio.Event()
        running = asyncio.create_task(apps.run(stop_apps))
        running.add_done_callback(lambda _: stop.set())
        # The ports close first, so that no call finds an app that has stopped.
        stack.push_async_callback(asyncio.wait_for, running, None)
        stack.callback(stop_apps.set)
        await enter(serve_http(site, host=settings.host, port=settings.http_port, flag="--http-port"))
        port = KedaPort(Scaler(router), host=settings.host, port=settings.grpc_port, credentials=credentials)
        await enter(port)
        log.info("serving KEDA on port %d, and HTTP on port %d", settings.grpc_port, settings.http_port)
        if settings.peers:
            step = partial(open_or_close_port, port, why_unready, settings.peers)
            jobs = await enter(aclosing(Jobs()))
            jobs.start(Outage(log, "open or close KEDA's port"), step, pause_seconds=PEER_CHECK_SECONDS)
        await stop.wait()
