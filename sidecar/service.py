"""Wires the sidecar's parts together, and runs them until it is told to stop and its workers have gone."""

import asyncio
import logging
import math
import os
import select
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from signal import SIGTERM
from typing import Any

from heartbeat.connection import connect
from heartbeat.keys import Keys
from heartbeat.models import BEAT_SECONDS, State
from heartbeat.serving import closed_to_others, serve_http
from heartbeat.waiting import cancel, is_set_within
from sidecar.celery.kind import CeleryKind
from sidecar.drain.drain import seconds_for_tasks
from sidecar.pod import Pod
from sidecar.proc.exits import kill_notices
from sidecar.proc.processes import ProcessTable
from sidecar.reporting.publisher import Publisher
from sidecar.reporting.recorder import Recorder
from sidecar.reporting.revocations import RevocationRelay
from sidecar.reporting.routes import application
from sidecar.run_dir import RunDir, default_path
from sidecar.settings import SidecarSettings
from sidecar.sidekiq.kind import SidekiqKind
from sidecar.tap.headroom_tap import clock
from sidecar.workers.kind import WorkerKind

log = logging.getLogger(__name__)

_EARLY_SECONDS = 0.05
"""A look that comes this little before a heartbeat is due sends it, and saves another look."""
_GOODBYE_SECONDS = 15.0
"""How long to keep trying the last write, without which the pod seems to have vanished with its tasks."""
_RETRY_SECONDS = 0.25
"""The pause between tries of the last write to Redis."""
_SHORT_PAUSE_SECONDS = 0.2
"""The pause between looks while processes come and go: in a drain, and after a kill."""
_SECONDS_BETWEEN_LOOKS = {
    State.DRAINING: _SHORT_PAUSE_SECONDS,
    State.STOPPED: _SHORT_PAUSE_SECONDS,
    State.STARTING: 0.4,
}
"""The pause between looks, in the states that need them sooner than each heartbeat.

In a drain, a supervisor's new worker must be caught during its imports.
"""
_AFTER_A_KILL_SECONDS = 6.0
"""How long the pauses stay short after a process is killed. Its replacement starts within 5 s."""


class _Wake(asyncio.Event):
    """An event that ends the pause between two looks, with the time at which a process was last killed."""

    killed_at = -math.inf

    @property
    def follows_a_kill(self) -> bool:
        """Whether a process has been killed lately."""
        return time.monotonic() - self.killed_at < _AFTER_A_KILL_SECONDS


async def run(settings: SidecarSettings) -> None:
    """Run the sidecar."""
    if problem := settings.redis_problem:
        log.error("running with no Redis, so that the worker can start: %s", problem)
    run_dir = RunDir(settings.run_dir or default_path(settings.port), prefetch=settings.prefetch)
    keys, kind = Keys(settings.key_prefix), _kind_of(settings, run_dir)
    pod = Pod(settings, kind, ProcessTable(under=settings.under), run_dir, clock.now())
    wake = _listen_for_news(pod, run_dir)
    with closing(pod):
        async with connect(settings.redis) as redis:
            recorder = Recorder(keys, pod.identity, settings.pool_name, keeps_messages=settings.keep_messages)
            publisher = Publisher(redis, keys, recorder)
            app = application(pod, publisher)
            app.middlewares.extend(() if settings.expose_api else [closed_to_others])
            async with serve_http(app, host=settings.host, port=settings.port, flag="--port"):
                log.info("watching pod %s of pool %s", settings.pod_name, settings.pool_name)
                await _watch_and_report(pod, publisher, RevocationRelay(redis, keys, kind), wake)


def _kind_of(settings: SidecarSettings, run_dir: RunDir) -> WorkerKind[Any]:
    if settings.kind == "sidekiq":
        window = seconds_for_tasks(settings.grace_seconds)
        return SidekiqKind(run_dir, window_seconds=window, timeout=settings.sidekiq_timeout)
    return CeleryKind(run_dir, keeps_messages=settings.keep_messages)


def _listen_for_news(pod: Pod, run_dir: RunDir) -> _Wake:
    """An event that is set by the doorbell, by SIGTERM, and when a process is killed."""
    wake, loop = _Wake(), asyncio.get_running_loop()

    def on_doorbell() -> None:
        os.read(run_dir.doorbell, select.PIPE_BUF)
        wake.set()

    def on_sigterm() -> None:
        pod.terminate(clock.now())
        wake.set()

    def on_kill() -> None:
        os.read(kills, select.PIPE_BUF)
        if not wake.follows_a_kill:
            loop.call_later(_SHORT_PAUSE_SECONDS, wake.set)  # Not at once: others may be dying with it.
        wake.killed_at = time.monotonic()

    loop.add_reader(run_dir.doorbell, on_doorbell)
    loop.add_reader(kills := kill_notices()[0], on_kill)
    loop.add_signal_handler(SIGTERM, on_sigterm)
    return wake


async def _watch_and_report(pod: Pod, publisher: Publisher, relay: RevocationRelay, wake: _Wake) -> None:
    """Watch the pod and publish its heartbeats, until it has been drained and has said goodbye.

    Redis is written to in a task of its own, so that no look at the workers ever waits for it.
    """

    async def report() -> None:
        pod.learn(await publisher.publish(pod.heartbeat, pod.journals(clock.now())))
        while publisher.is_behind:
            pod.learn(await publisher.publish(pod.heartbeat, pod.journals(clock.now())))
        if not publisher.outage.description:
            pod.announce(publisher.killers)
            await relay.exchange(pod.journal_keepers())

    due = asyncio.Event()
    async with asyncio.TaskGroup() as group:
        reporting = group.create_task(_whenever(due, report))
        await _watch(pod, wake, due)
        await cancel(reporting)
    with suppress(TimeoutError):
        async with asyncio.timeout(_GOODBYE_SECONDS):
            await report()
            while publisher.has_failed and (publisher.has_reached_redis or _has_tasks(pod)):
                await asyncio.sleep(_RETRY_SECONDS)
                await report()


async def _whenever(due: asyncio.Event, write: Callable[[], Awaitable[None]]) -> None:
    while await due.wait():
        due.clear()
        await write()


async def _watch(pod: Pod, wake: _Wake, beat_due: asyncio.Event) -> None:
    """Look at the pod, until the sidecar has been told to stop and its workers have gone."""
    next_beat, published = 0.0, None
    while True:
        wake.clear()
        pod.look(clock.now())
        if pod.drain and pod.drain.final and pod.drain.may_exit(clock.now()):
            return
        now = time.monotonic()
        if (news := _news(pod)) != published or now >= next_beat - _EARLY_SECONDS:
            beat_due.set()
            published, next_beat = news, now + BEAT_SECONDS
        state = State.READY if pod.probes.ready.passed else pod.heartbeat.state
        usual = _SECONDS_BETWEEN_LOOKS.get(state, BEAT_SECONDS)
        pause = min(_SHORT_PAUSE_SECONDS if wake.follows_a_kill else usual, next_beat - now)
        await is_set_within(wake, pause)


def _news(pod: Pod) -> object:
    """What is known of the pod, where a change cannot wait for the next beat."""
    beat = pod.heartbeat
    drain = beat.drain and (beat.drain.tasks_left, beat.drain.outcome)
    journals = (
        each.journal for each in pod.journals(0) if each.seconds_left is not None or not each.journal.alive
    )
    return (
        beat.state,
        drain,
        [(each.id, each.state) for each in beat.workers],
        [each.id for each in beat.endings],
        [each.tasks() for each in journals],
    )


def _has_tasks(pod: Pod) -> bool:
    return any(each.journal.tasks() for each in pod.journals(clock.now()))
