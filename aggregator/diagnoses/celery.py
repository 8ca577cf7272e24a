"""Diagnoses that are particular to Celery: its node names, prefetch, visibility timeout and key prefix."""

from collections.abc import Iterator

from aggregator.diagnoses.diagnosis import Diagnosis, fault, some, warning
from aggregator.diagnoses.prefetch import of_prefetch
from aggregator.model.grouping import grouped
from aggregator.model.snapshot import Snapshot
from aggregator.scaling.modes import NOT_JSON
from heartbeat.models import State
from heartbeat.readings import Ack, Source


def of_celery(
    snapshot: Snapshot, *, key_prefix: str, visibility_timeout: float | None
) -> Iterator[Diagnosis]:
    """Every diagnosis that applies only to Celery's workers."""
    yield from _of_prefixes(snapshot, key_prefix=key_prefix)
    yield from of_prefetch(snapshot)
    setups = [each.setup for each in snapshot.fleet.groups]
    if snapshot.has_unreadable_events:
        problem = "their event_serializer is not json, so Celery's heartbeats and events cannot be read"
        is_needed = not (setups and all(each.is_exact for each in setups))
        yield (fault if is_needed else warning)("event-serializer", "workers", problem, NOT_JSON)
    late = {each.pool for each in setups if each.reading.ack.value in (Ack.LATE, Ack.MIXED)}
    for name, pool in snapshot.pools.items():
        if visibility_timeout and name in late and (longest := pool.longest_seconds) > visibility_timeout:
            advised = pool.recommended_grace_seconds
            # Long tasks are often left on early ack for this very reason.
            is_sure = any(each.pool == name and each.reading.ack.value is Ack.LATE for each in setups)
            yield (fault if is_sure else warning)(
                "visibility-timeout",
                f"pool {name}",
                f"a task has taken {longest:.0f} s, and late ack repeats one after {visibility_timeout:g} s",
                "unless that task acks early, " * (not is_sure)
                + f"raise visibility_timeout to {advised}, for every worker and in --transport-options",
            )
    if quorum := {queue for each in setups for queue in each.dropping_queues}:
        yield warning(
            "delivery-limit",
            some("queue", quorum),
            "each drain returns a worker's held tasks, and a quorum queue drops one after its delivery limit",
            "add the tap, or declare the queue with x-dead-letter-exchange or with x-delivery-limit -1",
        )
    shared = snapshot.fleet.shared_names
    namesakes = [each for each in snapshot.fleet.workers if each.node_pid[0] in shared] if shared else []
    staying = (each for each in namesakes if each.setup.state is not State.DRAINING)
    for node, workers in grouped((each.node_pid[0], each) for each in staying).items():
        if len(workers) > 1:
            # The tap needs no name, though Celery's remote control still does.
            yield (warning if all(each.setup.is_exact for each in workers) else fault)(
                "duplicate-node",
                f"worker {node}",
                f"{len(workers)} workers have this node name, so their heartbeats and answers are mixed up",
                "give the pod no fixed hostname, and each of its workers -n NAME@%h with a NAME of its own",
            )


def _of_prefixes(snapshot: Snapshot, *, key_prefix: str) -> Iterator[Diagnosis]:
    """Diagnoses of an aggregator that looks in another place than the sidecars or the workers write to."""
    if snapshot.has_unreadable_events:  # So the broker is the workers' own.
        return
    fleet = snapshot.fleet
    if not (fleet.groups or fleet.has_sidecars or snapshot.pools or snapshot.queues):
        yield warning(
            "nothing-seen",
            "aggregator",
            "it has no sign of any worker, sidecar or queue",
            "if workers are running, give it their Redis, broker, database and --key-prefix",
        )
    if fleet.groups and not fleet.has_sidecars:
        yield warning(
            "key-prefix",
            f"prefix {key_prefix}",
            "Celery's workers are heard, and not one sidecar",
            "if they have sidecars, give those the aggregator's --key-prefix, Redis and database",
        )
    ready = [each.setup for each in fleet.groups if each.setup.is_ready]
    queues = [snapshot.queues[name] for each in ready for name in each.queues & snapshot.queues.keys()]
    is_seen = any(each.is_heard or each.reading.ack.source is Source.CELERY for each in ready)
    if queues and not is_seen and not any(queue.declared for queue in queues):
        yield fault(
            "broker-prefix",
            "broker",
            "sidecars report ready workers, and the broker shows neither them nor their queues",
            "give the aggregator Celery's --broker-url, and its global_keyprefix in --transport-options",
        )
