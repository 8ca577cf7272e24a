"""Wires the aggregator's parts together, gives each its settings, and runs them until SIGTERM."""

import asyncio
import logging
from contextlib import AsyncExitStack, aclosing
from functools import partial
from signal import SIGTERM

from aiohttp import web

from aggregator.brokers.protocols import Broker
from aggregator.diagnoses.doctor import Doctor
from aggregator.history.job import HISTORY_SECONDS, HistoryJob
from aggregator.history.store import History
from aggregator.keda.peers import PEER_CHECK_SECONDS, open_or_close_port
from aggregator.keda.scaler import Scaler
from aggregator.keda.server import KedaPort
from aggregator.keda.tls import server_credentials
from aggregator.kinds import open_kind
from aggregator.kubernetes.patcher import PATCH_RETRY_SECONDS, CostPatcher
from aggregator.ordering.job import OrderingJob
from aggregator.ordering.orderer import OrderingSettings
from aggregator.queues.meter import Meter
from aggregator.recovery.parking import Parking
from aggregator.recovery.recoverer import RECOVER_SECONDS, Recoverer
from aggregator.runtime.jobs import Jobs
from aggregator.runtime.malformed import MalformedInput
from aggregator.runtime.replica import Replica
from aggregator.runtime.store import StateStore
from aggregator.sampling.loops import SAMPLE_SECONDS, WATCH_SECONDS, keep_sampling, watch_for_first_tasks
from aggregator.sampling.optional import OptionalRead
from aggregator.sampling.sampler import SamplingSettings, Sources
from aggregator.scaling.registry import Registry
from aggregator.settings import AggregatorSettings
from aggregator.web.dashboard.routes import Dashboard
from aggregator.web.dashboard.timelines import STEP_SECONDS, Timelines
from aggregator.web.history_routes import HistoryRoutes
from aggregator.web.metrics.drains import DrainCounts
from aggregator.web.metrics.exporter import Exporter
from aggregator.web.routes import application
from heartbeat.connection import connect
from heartbeat.keys import Keys
from heartbeat.outages import Outage
from heartbeat.serving import cancel, serve_http

log = logging.getLogger(__name__)

_RELISTEN_SECONDS = 0.5
"""Short, since workers that have no sidecar are unknown until we listen again."""


async def run(settings: AggregatorSettings) -> None:
    """Run one replica."""
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(SIGTERM, stop.set)
    credentials = server_credentials(
        settings.grpc_cert_file, settings.grpc_key_file, settings.grpc_client_ca_file
    )
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        store = StateStore(await enter(connect(settings.redis)), Keys(settings.key_prefix), MalformedInput())
        replica, registry, jobs = Replica(store), Registry(store), Jobs()
        broker, kind, check = await enter(open_kind(settings, replica))
        scaler, patcher = Scaler(replica, registry), CostPatcher(settings.deletion_cost_namespaces)
        app = _start_web(jobs, replica, Doctor(replica, check, jobs, scaler.refusals, patcher), scaler)
        app.add_routes(HistoryRoutes(replica, kind.tasks.outage).routes())
        stack.push_async_callback(replica.lease.release)
        await enter(serve_http(app, host=settings.host, port=settings.http_port, flag="--http-port"))
        port = await enter(
            KedaPort(scaler, host=settings.host, port=settings.grpc_port, credentials=credentials)
        )
        ordering = OrderingJob(settings.part(OrderingSettings), replica, broker.reorderer)
        history = HistoryJob(replica, meter := Meter(store.malformed))
        await enter(aclosing(jobs))
        log.info("serving KEDA on port %d, and HTTP on port %d", settings.grpc_port, settings.http_port)
        sources = Sources(
            kind,
            broker.queues,
            registry,
            parked=OptionalRead("count the parked tasks", Parking(store).count),
            orderings=OptionalRead("read the queues' order", ordering.reports.read),
            recent_waits=OptionalRead("read the measured waits", History(store).recent_waits.read),
            meter=meter,
        )
        jobs.start(kind.listening, kind.listen, pause_seconds=_RELISTEN_SECONDS)
        jobs.start(kind.tasks.outage, kind.tasks.listen, pause_seconds=_RELISTEN_SECONDS)
        watch = partial(watch_for_first_tasks, broker.queues, replica.latest)
        jobs.start(Outage(log, "watch idle queues"), watch, pause_seconds=WATCH_SECONDS)
        _start_recovery(jobs, settings, replica, broker)
        jobs.start(history.outage, history.run, pause_seconds=HISTORY_SECONDS)
        jobs.start(ordering.outage, ordering.run, pause_seconds=SAMPLE_SECONDS)
        if settings.deletion_cost_namespaces:
            jobs.start(patcher.outage, partial(patcher.run, replica), pause_seconds=PATCH_RETRY_SECONDS)
        if settings.peers:
            step = partial(open_or_close_port, port, replica.latest, settings.peers)
            jobs.start(Outage(log, "open or close KEDA's port"), step, pause_seconds=PEER_CHECK_SECONDS)
        async with asyncio.TaskGroup() as group:
            sampling = group.create_task(keep_sampling(settings.part(SamplingSettings), replica, sources))
            await stop.wait()
            await cancel(sampling)


def _start_recovery(jobs: Jobs, settings: AggregatorSettings, replica: Replica, broker: Broker) -> None:
    is_shared = settings.broker_is_state_redis
    recoverer = Recoverer(
        replica.store, broker, requeue_parked=settings.requeue_parked, broker_is_state_redis=is_shared
    )
    outage = Outage(log, "recover dead workers' tasks")
    jobs.start(outage, lambda: recoverer.work(replica.snapshot_if_leading()), pause_seconds=RECOVER_SECONDS)


def _start_web(jobs: Jobs, replica: Replica, doctor: Doctor, scaler: Scaler) -> web.Application:
    timelines, drains = Timelines(replica.store), DrainCounts()
    outage = Outage(log, "record the charts")
    jobs.start(outage, lambda: timelines.record(replica.snapshot_if_leading()), pause_seconds=STEP_SECONDS)
    jobs.start(
        Outage(log, "count drains"), partial(drains.update, replica.latest), pause_seconds=SAMPLE_SECONDS
    )
    app = application(replica, doctor, Exporter(replica, doctor, drains, scaler.calls))
    app.add_routes(Dashboard(replica, doctor, timelines).routes())
    return app
