"""What the sidecar is told about the worker itself, and whether the tap knows this kind of worker."""

from __future__ import annotations

import os
from typing import Any

import celery
from billiard.common import REMAP_SIGTERM

from .container import container_of

OLDEST, NEWEST = (5, 3), (5, 7)
"""The releases of Celery whose insides the hooks have been tested on."""
POOLS = ("prefork", "thread", "gevent", "eventlet", "solo")
DRIVERS = ("redis", "py-amqp", "sqs")
MOST_LIMITED = 1000
"""Names of rate-limited tasks to report, which bounds a heartbeat."""


def lasting_facts(worker: Any) -> dict[str, Any]:
    """The facts that never change. Raises for a worker whose insides may not be what the hooks expect."""
    pool = type(worker.pool).__module__.replace("celery.concurrency.", "")
    tasks = [task for name, task in worker.app.tasks.items() if not name.startswith("celery.")]
    if not OLDEST <= celery.VERSION[:2] <= NEWEST:
        raise NotImplementedError(f"Celery {celery.__version__} is not a release that this tap knows")
    transport = worker.consumer.conninfo.transport
    if pool not in POOLS or transport.driver_name not in DRIVERS:
        raise NotImplementedError(
            "it needs one of Celery's own pools, and Redis, SQS, or py-amqp for RabbitMQ"
        )
    if pool in ("prefork", "thread") and not worker.use_eventloop:
        raise NotImplementedError("the app has patched sockets, so this pool runs with no event loop")
    for task in tasks:
        if task.Strategy != celery.Task.Strategy:
            raise NotImplementedError(f"the task {task.name} has a Strategy of its own")
    late = {bool(task.acks_late) for task in tasks}
    return {
        "node": worker.hostname,
        "pid": os.getpid(),
        "lineage_ticks": _lineage_ticks(),
        "container_id": container_of(os.getpid()),
        "celery_version": celery.__version__,
        "transport": transport.driver_type,
        "pool_type": "threads" if pool == "thread" else pool,
        "recycles": pool == "prefork" and bool(worker.max_tasks_per_child or worker.max_memory_per_child),
        "ack": "mixed" if len(late) == 2 else "late" if True in late else "early",
        "term_is_warm": not REMAP_SIGTERM,
        "runs_beat": bool(getattr(worker, "beat", None)),
    }


def slots_of(worker: Any, pool_type: str) -> int:
    """How many tasks the worker can run at once."""
    pool, autoscaler = worker.pool._pool, getattr(worker, "autoscaler", None)
    if autoscaler and pool_type in ("prefork", "gevent", "eventlet"):
        return int(autoscaler.max_concurrency)
    return int(getattr(pool, "_processes", None) or getattr(pool, "size", None) or worker.pool.limit)


def changing_facts(worker: Any, pool_type: str, transport: str, *, fits: bool) -> dict[str, Any]:
    """The queues, slots, prefetch and rate limits, which remote control can change."""
    consumer, slots = worker.consumer.task_consumer, slots_of(worker, pool_type)
    is_off = fits or (transport == "redis" and bool(worker.app.conf.get("worker_disable_prefetch")))
    multiplier = 1 if is_off else worker.prefetch_multiplier
    queues = [each.name for each in consumer.queues] if consumer else worker.app.amqp.queues.consume_from
    # kombu's Redis channel subscribes to a fanout exchange, and never pops its queue's list.
    fanouts = getattr(consumer and consumer.channel, "_fanout_queues", ())
    limited = [name for name, bucket in list(worker.consumer.task_buckets.items()) if bucket]
    return {
        "queues": list(queues),
        "by_priority": _by_priority(consumer and consumer.channel),
        "concurrency": slots,
        "prefetch": slots * multiplier,
        "fits": is_off,
        "unpolled": [name for name in queues if name in fanouts],
        "rate_limited": limited[:MOST_LIMITED],
    }


def _by_priority(channel: Any) -> list[str]:
    """The queues in the order of their priority. None, if the worker takes them in turn."""
    strategy = getattr(channel, "queue_order_strategy", None)
    cycle = getattr(channel, "_queue_cycle", None)
    return list(cycle.consume(len(cycle.items))) if cycle and strategy in ("priority", "sorted") else []


def _lineage_ticks() -> list[int]:
    """When this process started, then each ancestor in turn. The last is the container's first process."""
    lineage, pid = [], "self"
    while pid != "0" and os.path.exists(f"/proc/{pid}"):
        with open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].decode().split()
        lineage.append(int(fields[19]))
        pid = fields[1]
    if not lineage:
        raise NotImplementedError("it needs Linux")
    return lineage
