"""`headroom webhook`: wires the sidecar into labelled pods, as Kubernetes makes them."""

import asyncio
import logging
from argparse import ArgumentParser
from contextlib import aclosing
from signal import SIGTERM

from aggregator.runtime.jobs import Jobs
from headroom.flags import read_settings
from headroom.logs import set_up_logging
from headroom.webhook.apps import WebhookApps
from headroom.webhook.routes import application
from headroom.webhook.self_signed import CHECK_SECONDS, SelfSigned
from headroom.webhook.settings import WebhookSettings
from headroom.webhook.tls import server_context
from heartbeat.outages import Outage
from heartbeat.serving import serve_http

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1


def main(parser: ArgumentParser, arguments: list[str]) -> int:
    """Run the webhook until SIGTERM."""
    settings = read_settings(WebhookSettings, parser, arguments)
    set_up_logging(settings)
    asyncio.run(_run(settings))
    return 0


async def _run(settings: WebhookSettings) -> None:
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(SIGTERM, stop.set)
    apps = WebhookApps(settings)
    async with aclosing(Jobs()) as jobs:
        if settings.self_signed:
            certificate = SelfSigned(settings)
            jobs.start(Outage(log, "keep its certificate"), certificate.check, pause_seconds=CHECK_SECONDS)
            while not certificate.is_ready:
                await asyncio.sleep(_POLL_SECONDS)
                if stop.is_set():
                    return
        app = application(
            apps, settings.aggregator_host, spared_namespaces={"kube-system", settings.pod_namespace} - {""}
        )
        tls = server_context(settings.cert_file, settings.key_file)
        async with serve_http(app, host=settings.host, port=settings.port, flag="--port", tls=tls):
            log.info("serving the API server on port %d", settings.port)
            await stop.wait()
