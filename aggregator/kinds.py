"""Opens a kind of worker: its broker, how its workers are heard, and its own diagnoses.

A new broker or kind is opened here, once `settings.py` accepts its URL or its name.
"""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from functools import partial

from aggregator.brokers.kombu_format import Broadcasts, CeleryBroker, Exchanges, NoSignals
from aggregator.brokers.protocols import Broker, Identity
from aggregator.brokers.rabbitmq.address import RabbitAddress
from aggregator.brokers.redis.broker import redis_broker
from aggregator.brokers.redis.layout import Layout
from aggregator.brokers.sidekiq.processes import Processes
from aggregator.brokers.sidekiq.queues import SidekiqQueues
from aggregator.brokers.sidekiq.requeuing import SidekiqRequeuer
from aggregator.brokers.sqs.address import SqsAddress
from aggregator.diagnoses.celery import of_celery
from aggregator.diagnoses.diagnosis import Diagnosis
from aggregator.diagnoses.doctor import Check
from aggregator.diagnoses.sidekiq import of_sidekiq
from aggregator.diagnoses.sqs import of_sqs
from aggregator.fleet.celery.kind import CeleryKind, CelerySettings
from aggregator.fleet.kind import WorkerKind
from aggregator.fleet.sidekiq.kind import SidekiqKind
from aggregator.model.snapshot import Snapshot
from aggregator.runtime.replica import Replica
from aggregator.runtime.store import StateStore
from aggregator.settings import AggregatorSettings
from heartbeat.connection import connect
from heartbeat.redis_address import RedisAddress

log = logging.getLogger(__name__)


@asynccontextmanager
async def open_kind(
    settings: AggregatorSettings, replica: Replica
) -> AsyncIterator[tuple[Broker, WorkerKind, Check]]:
    """The parts of the aggregator that are particular to its kind of worker."""
    if settings.kind == "sidekiq" and isinstance(settings.broker, RedisAddress):
        async with _open_redis(settings.broker, settings, replica.store) as store:
            processes = Processes(store, prefix := settings.transport_options.global_keyprefix)
            queues = SidekiqQueues(store, prefix, processes)
            memory_info = partial(store.redis.info, "memory")
            own = Broker(
                queues=queues,
                requeuer=SidekiqRequeuer(store, prefix),
                memory_info=memory_info,
                has_schedule=queues.has_schedule,
            )
            yield own, SidekiqKind(replica.store, processes, queues), of_sidekiq
        return
    if isinstance(settings.broker, SqsAddress):
        yield _open_sqs(settings.broker, settings, replica)
        return
    async with _open_celery_broker(settings.broker, settings, replica.store) as broker:
        check = partial(
            of_celery, key_prefix=settings.key_prefix, visibility_timeout=broker.visibility_timeout
        )
        yield broker, CeleryKind(settings.part(CelerySettings), replica, broker), check


def _open_sqs(
    address: SqsAddress, settings: AggregatorSettings, replica: Replica
) -> tuple[Broker, WorkerKind, Check]:
    # botocore is an extra, and only SQS needs its memory.
    from aggregator.brokers.sqs.client import SqsClient
    from aggregator.brokers.sqs.queues import SqsQueues
    from aggregator.brokers.sqs.recovery import SqsRecovery

    queues, nothing = SqsQueues(client := SqsClient(address), address), NoSignals()
    recovery = SqsRecovery(client, address, queues, replica.clock.now)
    broker = CeleryBroker(
        queues=queues,
        requeuer=recovery,
        restorer=recovery,
        identity=Identity("sqs", (), address.options.queue_name_prefix),
        transport="sqs",
        heartbeats=nothing,
        task_events=nothing,
        control=nothing,
        broadcasts=Broadcasts(nothing),
    )

    def check(snapshot: Snapshot) -> Iterator[Diagnosis]:
        yield from of_celery(snapshot, key_prefix=settings.key_prefix, visibility_timeout=None)
        yield from of_sqs(snapshot, queues.policies, sorted(client.denied.copy()))

    return (
        broker,
        CeleryKind(settings.part(CelerySettings)._replace(ask_workers=False), replica, broker),
        check,
    )


@asynccontextmanager
async def _open_celery_broker(
    address: RedisAddress | RabbitAddress, settings: AggregatorSettings, store: StateStore
) -> AsyncIterator[CeleryBroker]:
    exchanges = Exchanges(settings.event_exchange, settings.control_exchange)
    servers = set(map(str, address.servers))
    if isinstance(address, RedisAddress):
        layout = Layout(settings.transport_options, address.database, has_sentinels=bool(address.sentinels))
        async with _open_redis(address, settings, store) as own:
            identity = Identity("redis", servers, str(address.database), partial(own.redis.info, "server"))
            yield replace(redis_broker(own, layout, exchanges), identity=identity)
        return
    from aggregator.brokers.rabbitmq.broker import open_rabbitmq  # Only RabbitMQ needs kombu's memory.

    if not (api := settings.management):
        log.info("with no --management-url, prefetched tasks and rates are estimated from the workers")
    async with open_rabbitmq(address, api, exchanges, store.malformed, prefix=settings.key_prefix) as broker:
        yield replace(broker, identity=Identity("amqp", servers, address.vhost))


@asynccontextmanager
async def _open_redis(
    address: RedisAddress, settings: AggregatorSettings, store: StateStore
) -> AsyncIterator[StateStore]:
    """The broker's Redis. Sharing the state's client keeps both on one server through a failover."""
    async with nullcontext(store.redis) if address == settings.redis else connect(address) as client:
        yield store._replace(redis=client)
