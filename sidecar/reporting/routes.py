"""The sidecar's HTTP routes. Each answers from memory, and none changes anything."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

from aiohttp import web
from aiohttp.typedefs import Handler

from heartbeat.encoding import in_full
from heartbeat.models import Heartbeat
from heartbeat.serving import verdict
from sidecar.drain.drain import Drain
from sidecar.reporting.probes import Probes, Verdict
from sidecar.reporting.publisher import Publisher

DRAIN_PATIENCE_SECONDS = 5.0
"""How long /drained waits for a drain to begin, since the kubelet starts all hooks together."""
_POLL_SECONDS = 0.05
"""The pause between checks while /drained waits. It is short, since that wait is grace time."""


class ReportedPod(Protocol):
    """What the routes read of the pod, as of its last look."""

    heartbeat: Heartbeat
    probes: Probes
    drain: Drain | None


def application(pod: ReportedPod, publisher: Publisher) -> web.Application:
    """The sidecar's HTTP server."""

    def probe(current: Callable[[], Verdict]) -> Handler:
        async def answer(_: web.Request) -> web.Response:
            return verdict(current().passed, current().reason)

        return answer

    async def status(_: web.Request) -> web.Response:
        heartbeat = in_full(pod.heartbeat)
        return web.json_response(heartbeat | {"redis": publisher.outage.description or "ok"})

    async def scrape(_: web.Request) -> web.Response:
        from sidecar.reporting.metrics import metrics  # A pod that is never scraped is spared the memory.

        return metrics(pod.heartbeat, reaches_redis=not publisher.outage.description)

    app = web.Application()
    app.add_routes(
        [
            web.get("/healthz", probe(lambda: Verdict(True, "the sidecar is running"))),
            web.get("/startupz", probe(lambda: pod.probes.started)),
            web.get("/readyz", probe(lambda: pod.probes.ready)),
            web.get("/livez", probe(lambda: pod.probes.live)),
            web.get("/drained", partial(_drained, pod)),
            web.get("/status", status),
            web.get("/metrics", scrape),
        ]
    )
    return app


async def _drained(pod: ReportedPod, _: web.Request) -> web.Response:
    give_up_at = time.monotonic() + DRAIN_PATIENCE_SECONDS
    while True:
        if pod.drain is None:
            if time.monotonic() > give_up_at:
                return verdict(False, "no drain has begun: run `headroom drain` as the sidecar's preStop")
        elif pod.drain.is_powerless:
            return verdict(False, "; ".join(pod.heartbeat.problems))
        elif pod.heartbeat.drain and not pod.drain.has_workers:
            return verdict(True, f"drained: {pod.heartbeat.drain.outcome}")
        await asyncio.sleep(_POLL_SECONDS)
