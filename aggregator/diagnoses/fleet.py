"""Diagnoses of workers, pods and pools."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from aggregator.diagnoses.diagnosis import Diagnosis, fault, some, split_fix, warning
from aggregator.snapshot import Snapshot
from aggregator.workers import Worker
from heartbeat.models import State
from heartbeat.readings import Ack, hints

_RECENT_SECONDS = 86400
_ANSWER_SECONDS = 15
"""A new worker's values are assumed until it has answered."""


def of_workers(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """Workers with the same trouble share a diagnosis."""
    named, found = defaultdict(list), defaultdict(list)
    for worker in snapshot.workers:
        node = worker.reading.node.value or worker.key
        if worker.state is not State.DRAINING:
            named[node].append(worker)
        for diagnosis in _of_worker(worker):
            found[diagnosis].append(node)
    yield from (replace(diagnosis, subject=some("worker", nodes)) for diagnosis, nodes in found.items())
    for node, workers in named.items():
        if len(workers) > 1:
            # The tap needs no name, though Celery's remote control still does.
            yield (warning if all(each.tallies is not None for each in workers) else fault)(
                "duplicate-node",
                f"worker {node}",
                f"{len(workers)} workers have this node name, so their heartbeats and answers are mixed up",
                "start each with -n NAME@%h, and a NAME of its own within a pod",
            )


def _of_worker(worker: Worker) -> Iterator[Diagnosis]:
    if worker.state is State.STUCK:
        yield fault("stuck", "", worker.reason, "its liveness probe restarts it: its log may say why")
    elif worker.state is State.DISCONNECTED:
        yield fault("disconnected", "", worker.reason, "check the broker, and the worker's log")
    elif worker.state is State.READY:
        if not worker.pod:
            problem = "no sidecar is heard from, so nothing drains the pod when it is deleted"
            yield warning("no-sidecar", "", problem, "add it with `headroom inject`")
        if not worker.report or worker.report.age_seconds > _ANSWER_SECONDS:
            yield from (warning("assumed", "", *split_fix(hint)) for hint in hints(worker.reading))


def of_pods(snapshot: Snapshot) -> Iterator[Diagnosis]:
    problems, silent, late = defaultdict(list), [], []
    for pod in snapshot.pods:
        beat = pod.heartbeat
        if not pod.is_stale(snapshot.now):
            for problem in beat.problems:
                problems[problem].append(beat.pod.name)
            if (
                (drain := beat.drain)
                and drain.tasks_left
                and drain.deadline_in_seconds < beat.grace_seconds / 4
            ):
                late.append(beat.pod.name)
        elif beat.state not in (State.STOPPED, State.DRAINING):
            silent.append(beat.pod.name)
    yield from (fault("pod", some("pod", names), *split_fix(text)) for text, names in problems.items())
    if late:
        problem = "tasks still run, and three quarters of the grace period are gone"
        yield warning("drain-deadline", some("pod", late), problem, "lengthen the grace period for next time")
    if silent:
        fix = "unless the pod was killed, check that its sidecar runs and reaches Redis"
        yield warning("silent", some("pod", silent), "the heartbeats have stopped, with no goodbye", fix)
    if snapshot.newer_pods:
        problem = "the sidecars are newer than this aggregator can read"
        yield fault("newer-sidecar", some("pool", snapshot.newer_pods), problem, "upgrade the aggregator")


def of_pools(snapshot: Snapshot, *, visibility_timeout: float | None) -> Iterator[Diagnosis]:
    late = {each.pool for each in snapshot.workers if each.reading.ack.value in (Ack.LATE, Ack.MIXED)}
    for name, pool in snapshot.pools.items():
        subject, longest, advised = f"pool {name}", pool.longest_seconds, pool.recommended_grace_seconds
        if pool.grace_seconds and advised and advised > pool.grace_seconds:
            yield (fault if longest > pool.grace_seconds else warning)(
                "grace-period",
                subject,
                f"its grace period is {pool.grace_seconds:g} s, and a task has taken {longest:.0f} s",
                f"inject it again with --grace-seconds {advised}",
            )
        if visibility_timeout and name in late and longest > visibility_timeout:
            yield fault(
                "visibility-timeout",
                subject,
                f"a task has taken {longest:.0f} s, and late ack repeats one after {visibility_timeout:g} s",
                f"raise visibility_timeout to {advised}, for every worker and in --transport-options",
            )
        recent = [each.outcome for each in pool.drains if snapshot.now - each.began_at < _RECENT_SECONDS]
        if cut_off := sum(each.cut_off for each in recent):
            fix = "lengthen the grace period, and add the tap so that such tasks are kept"
            yield warning("cut-off", subject, f"its drains have cut off {cut_off} tasks in the last day", fix)


def of_prefixes(snapshot: Snapshot, *, key_prefix: str) -> Iterator[Diagnosis]:
    """Each side is seen, and there is no sign of the other where it should be."""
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
    ready = [each for each in snapshot.workers if each.state is State.READY]
    queues = [snapshot.queues[name] for each in ready for name in each.queues & snapshot.queues.keys()]
    is_seen = any(each.voice or (each.answer and each.answer.complete) for each in ready)
    if queues and not is_seen and not any(queue.declared for queue in queues):
        yield fault(
            "broker-prefix",
            "broker",
            "sidecars report ready workers, and the broker shows neither them nor their queues",
            "give the aggregator Celery's --broker-url, and its global_keyprefix in --transport-options",
        )
