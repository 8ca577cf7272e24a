"""Wires the sidecar's parts together, and runs them until it is told to stop and its workers have gone."""

import asyncio
import logging
import os
import select
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from signal import SIGTERM

from heartbeat.connection import connect
from heartbeat.keys import Keys
from heartbeat.models import BEAT_SECONDS, Heartbeat, PodIdentity, State
from heartbeat.readings import Source, reading_from
from heartbeat.serving import cancel, serve_http
from heartbeat.store import HeartbeatStore
from sidecar.celery.kind import CeleryKind
from sidecar.pod import Pod, PodSettings
from sidecar.proc.processes import ProcessTable
from sidecar.reporting.publisher import Publisher
from sidecar.reporting.recorder import Recorder
from sidecar.reporting.routes import application
from sidecar.run_dir import RunDir, default_path
from sidecar.settings import SidecarSettings

log = logging.getLogger(__name__)

_EARLY_SECONDS = 0.05
"""A look that comes this little before a heartbeat is due sends it, and saves another look."""
_GOODBYE_SECONDS = 1.0
"""For the last heartbeat, which only informs, so a dead Redis should not hold the pod up."""
_LAST_RECORD_SECONDS = 5.0
"""For the last record of tasks in flight, which may be the only one of them."""
_SECONDS_BETWEEN_LOOKS = {State.DRAINING: 0.2, State.STOPPED: 0.2, State.STARTING: 0.4}
"""Sooner than each heartbeat: in a drain, a supervisor's new worker must be caught during its imports."""


async def run(settings: SidecarSettings) -> None:
    """Run the sidecar."""
    run_dir = RunDir(settings.run_dir or default_path(settings.port), prefetch=settings.prefetch)
    uid, keys = settings.pod_uid or run_dir.uid, Keys(settings.key_prefix)
    identity = PodIdentity(settings.pod_namespace, settings.pod_name, uid, socket.gethostname())
    given = reading_from(Source.SETTINGS, queues=settings.queues or None, concurrency=settings.concurrency)
    about = PodSettings(identity, settings.pool_name, settings.grace_seconds, given)
    pod = Pod(about, CeleryKind(run_dir), ProcessTable(under=settings.under), run_dir, time.time())
    wake = _listen_for_requests(pod, run_dir)
    with closing(pod):
        async with connect(settings.redis) as redis:
            publisher, recorder = Publisher(HeartbeatStore(redis, keys)), Recorder(redis, keys, identity)
            async with serve_http(
                application(pod, publisher), host=settings.host, port=settings.port, flag="--port"
            ):
                log.info("watching pod %s of pool %s", settings.pod_name, settings.pool_name)
                await _watch_and_report(pod, publisher, recorder, wake)


def _listen_for_requests(pod: Pod, run_dir: RunDir) -> asyncio.Event:
    """An event that the hook's doorbell and SIGTERM set."""
    wake, loop = asyncio.Event(), asyncio.get_running_loop()

    def on_doorbell() -> None:
        os.read(run_dir.doorbell, select.PIPE_BUF)
        wake.set()

    def on_sigterm() -> None:
        pod.terminate(time.time())
        wake.set()

    loop.add_reader(run_dir.doorbell, on_doorbell)
    loop.add_signal_handler(SIGTERM, on_sigterm)
    return wake


async def _watch_and_report(pod: Pod, publisher: Publisher, recorder: Recorder, wake: asyncio.Event) -> None:
    """Redis is written to in tasks of their own, so that no look at the workers ever waits for it."""

    async def publish() -> None:
        pod.learn(await publisher.publish(pod.heartbeat))

    async def record() -> None:
        seconds_left = pod.drain.deadline - time.time() if pod.drain else None
        await recorder.record(pod.journals_at_risk(), seconds_left=seconds_left)

    beat_due, record_due = asyncio.Event(), asyncio.Event()
    async with asyncio.TaskGroup() as group:
        writers = [
            group.create_task(_whenever(*each)) for each in ((beat_due, publish), (record_due, record))
        ]
        await _watch(pod, wake, beat_due, record_due)
        await cancel(*writers)
    for last_write, seconds in (publish, _GOODBYE_SECONDS), (record, _LAST_RECORD_SECONDS):
        with suppress(TimeoutError):
            await asyncio.wait_for(last_write(), seconds)


async def _whenever(due: asyncio.Event, write: Callable[[], Awaitable[None]]) -> None:
    while await due.wait():
        due.clear()
        await write()


async def _watch(pod: Pod, wake: asyncio.Event, beat_due: asyncio.Event, record_due: asyncio.Event) -> None:
    """Look at the pod, until the sidecar has been told to stop and its workers have gone."""
    next_beat, published = 0.0, None
    while True:
        wake.clear()
        pod.look(time.time())
        if pod.drain and pod.drain.final and pod.drain.may_exit(time.time()):
            return
        record_due.set()
        now = time.monotonic()
        if now >= next_beat - _EARLY_SECONDS or _news(pod.heartbeat) != published:
            beat_due.set()
            published, next_beat = _news(pod.heartbeat), now + BEAT_SECONDS
        pause = min(_SECONDS_BETWEEN_LOOKS.get(pod.heartbeat.state, BEAT_SECONDS), next_beat - now)
        with suppress(TimeoutError):
            async with asyncio.timeout(pause):
                await wake.wait()


def _news(heartbeat: Heartbeat) -> object:
    """The part of a heartbeat whose change cannot wait for the next beat."""
    drain = heartbeat.drain and (heartbeat.drain.tasks_left, heartbeat.drain.outcome)
    return heartbeat.state, drain, [(worker.id, worker.state) for worker in heartbeat.workers]
