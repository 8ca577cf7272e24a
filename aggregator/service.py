"""The aggregator's life: its parts, wired together and run until SIGTERM."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, nullcontext, suppress
from functools import partial
from signal import SIGTERM

from redis.asyncio import Redis

from aggregator.board import Board
from aggregator.dashboard.routes import Dashboard
from aggregator.dashboard.timelines import STEP_SECONDS, Timelines
from aggregator.diagnoses.doctor import Doctor
from aggregator.keda.peers import keep_stepping_aside
from aggregator.keda.scaler import Scaler
from aggregator.keda.server import KedaPort
from aggregator.keda.tls import server_credentials
from aggregator.kubernetes.marker import Marker
from aggregator.loops import keep_listening, keep_sampling, keep_watching, while_leading
from aggregator.metrics.exporter import Exporter
from aggregator.ordering.duty import Duty
from aggregator.ordering.orderer import Orderer
from aggregator.rabbit_broker.broker import RabbitBroker
from aggregator.recovery.parking import Parking
from aggregator.recovery.recoverer import RECOVER_SECONDS, Recoverer
from aggregator.redis_broker.broker import RedisBroker
from aggregator.routes import application
from aggregator.sampler import Sampler
from aggregator.settings import AggregatorSettings
from aggregator.skips import Skips
from heartbeat.connection import connect
from heartbeat.keys import Keys
from heartbeat.outages import FAILURES
from heartbeat.redis_address import RedisAddress
from heartbeat.serving import cancel, serve_http

log = logging.getLogger(__name__)


async def run(settings: AggregatorSettings) -> None:
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(SIGTERM, stop.set)
    skips, board, credentials = Skips(), Board(), server_credentials(settings)
    marker = Marker(settings.deletion_cost_namespaces)
    async with connect(settings.redis) as redis, _open_broker(settings, redis, skips) as broker:
        sampler = Sampler(settings, redis, broker, skips)
        recoverer = Recoverer(settings, redis, broker, skips)
        duty = Duty(settings, redis, board, sampler.lease, skips)
        new_orderer = None
        if isinstance(broker, RedisBroker):
            new_orderer = partial(Orderer, settings, redis, broker, sampler.clock, skips)
        scaler = Scaler(board, sampler.registry, sampler.clock)
        doctor = Doctor(settings, board, skips, marker, scaler.refusals)
        keys = Keys(settings.key_prefix)
        timelines = Timelines(redis, keys)
        app = application(board, skips, doctor, Exporter(board, sampler, doctor, skips, scaler.calls))
        app.add_routes(Dashboard(board, doctor, timelines, Parking(redis, keys)).routes())
        async with (
            serve_http(app, host=settings.host, port=settings.http_port, flag="--http-port"),
            KedaPort(scaler, host=settings.host, port=settings.grpc_port, credentials=credentials) as port,
            asyncio.TaskGroup() as tasks,
        ):
            log.info("serving KEDA on port %d, and HTTP on port %d", settings.grpc_port, settings.http_port)
            repeat = partial(while_leading, lease=sampler.lease, board=board)
            loops = {
                "listener": keep_listening(sampler, broker),
                "sampler": keep_sampling(sampler, board),
                "watcher": keep_watching(broker, board),
                "usher": keep_stepping_aside(port, board, settings.peers),
                "orderer": duty.keep(new_orderer),
                "marker": marker.keep(board, sampler.lease),
                "recoverer": repeat(
                    lambda snapshot: recoverer.work(snapshot, listening_since=sampler.reading_since),
                    every_seconds=RECOVER_SECONDS,
                    to="recover dead workers' tasks",
                ),
                "recorder": repeat(timelines.record, every_seconds=STEP_SECONDS, to="record the charts"),
            }
            running = [tasks.create_task(loop, name=name) for name, loop in loops.items()]
            await stop.wait()
            await cancel(*running)
        with suppress(*FAILURES):
            await sampler.lease.release()


@asynccontextmanager
async def _open_broker(
    settings: AggregatorSettings, redis: Redis, skips: Skips
) -> AsyncIterator[RedisBroker | RabbitBroker]:
    address = settings.broker
    if isinstance(address, RedisAddress):
        # Sharing the client keeps both on one server through a failover.
        async with nullcontext(redis) if address == settings.redis else connect(address) as client:
            yield RedisBroker(client, address, settings, skips)
        return
    if not settings.management:
        log.info("with no --management-url, prefetched tasks and rates are estimated from the workers")
    async with aclosing(RabbitBroker(address, settings, skips)) as broker:
        yield broker
