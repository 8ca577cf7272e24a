"""Diagnoses that are particular to Celery: its node names, prefetch, visibility timeout and key prefix."""

from collections import Counter
from collections.abc import Iterator

from aggregator.diagnoses.diagnosis import Diagnosis, fault, some, warning
from aggregator.diagnoses.prefetch import of_prefetch
from aggregator.model.grouping import grouped
from aggregator.model.snapshot import Snapshot
from aggregator.scaling.modes import NOT_JSON
from heartbeat.models import State
from heartbeat.readings import Ack


def of_celery(
    snapshot: Snapshot, *, key_prefix: str, visibility_timeout: float | None
) -> Iterator[Diagnosis]:
    """Every diagnosis that applies only to Celery's workers."""
    yield from _of_prefixes(snapshot, key_prefix=key_prefix)
    yield from of_prefetch(snapshot)
    if snapshot.has_unreadable_events:
        problem = "their event_serializer is not json, so Celery's heartbeats and events cannot be read"
        is_needed = any(each.tallies is None for each in snapshot.workers) or not snapshot.workers
        yield (fault if is_needed else warning)("event-serializer", "workers", problem, NOT_JSON)
    acks = {(each.pool, each.reading.ack.value) for each in snapshot.workers}
    late = {pool for pool, ack in acks if ack in (Ack.LATE, Ack.MIXED)}
    for name, pool in snapshot.pools.items():
        if visibility_timeout and name in late and (longest := pool.longest_seconds) > visibility_timeout:
            advised = pool.recommended_grace_seconds
            yield fault(
                "visibility-timeout",
                f"pool {name}",
                f"a task has taken {longest:.0f} s, and late ack repeats one after {visibility_timeout:g} s",
                f"raise visibility_timeout to {advised}, for every worker and in --transport-options",
            )
    # Only the tap sees how often a task has come back.
    untapped = (each.inspection for each in snapshot.workers if each.tallies is None)
    if quorum := {queue for each in untapped if each for queue in each.quorum_queues}:
        yield warning(
            "delivery-limit",
            some("queue", quorum),
            "each drain returns a worker's held tasks, and a quorum queue drops one after its delivery limit",
            "add the tap, or declare the queue with x-dead-letter-exchange or with x-delivery-limit -1",
        )
    names = Counter([each.name for each in snapshot.workers])
    namesakes = (
        [each for each in snapshot.workers if names[each.name] > 1] if len(names) < names.total() else []
    )
    staying = (each for each in namesakes if each.state is not State.DRAINING)
    for node, workers in grouped((each.name, each) for each in staying).items():
        if len(workers) > 1:
            # The tap needs no name, though Celery's remote control still does.
            yield (warning if all(each.tallies is not None for each in workers) else fault)(
                "duplicate-node",
                f"worker {node}",
                f"{len(workers)} workers have this node name, so their heartbeats and answers are mixed up",
                "give the pod no fixed hostname, and each of its workers -n NAME@%h with a NAME of its own",
            )


def _of_prefixes(snapshot: Snapshot, *, key_prefix: str) -> Iterator[Diagnosis]:
    """Diagnoses of an aggregator that looks in another place than the sidecars or the workers write to."""
    if snapshot.has_unreadable_events:  # So the broker is the workers' own.
        return
    if not (snapshot.workers or snapshot.pods or snapshot.pools or snapshot.queues):
        yield warning(
            "nothing-seen",
            "aggregator",
            "it has no sign of any worker, sidecar or queue",
            "if workers are running, give it their Redis, broker, database and --key-prefix",
        )
    if snapshot.workers and not snapshot.pods:
        yield warning(
            "key-prefix",
            f"prefix {key_prefix}",
            "Celery's workers are heard, and not one sidecar",
            "if they have sidecars, give those the aggregator's --key-prefix, Redis and database",
        )
    if any(each.own_heartbeat and each.state is State.READY for each in snapshot.workers):
        return
    ready = [each for each in snapshot.workers if each.state is State.READY]
    queues = [snapshot.queues[name] for each in ready for name in each.queues & snapshot.queues.keys()]
    is_seen = any(each.inspection and each.inspection.complete for each in ready)
    if queues and not is_seen and not any(queue.declared for queue in queues):
        yield fault(
            "broker-prefix",
            "broker",
            "sidecars report ready workers, and the broker shows neither them nor their queues",
            "give the aggregator Celery's --broker-url, and its global_keyprefix in --transport-options",
        )
