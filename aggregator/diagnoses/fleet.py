"""Diagnoses of workers, pods and pools."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

from aggregator.diagnoses.diagnosis import Diagnosis, fault, some, split_fix, warning
from aggregator.model.grouping import grouped
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import Worker
from aggregator.planner.inputs import counted
from heartbeat.models import State
from heartbeat.readings import hints

_RECENT_SECONDS = 86400
"""A cut-off task is shown for a day, so that one in the night is still there in the morning."""
_ANSWER_SECONDS = 15
"""How long a new worker may have assumed values with no warning, while it is being inspected."""
_OVERRUN, _LEAST_OVERRUN_SECONDS, _ENOUGH_TASKS = 5, 20, 3
"""A task is far too long at this many times its name's longest and this many seconds more.

It takes this many earlier tasks of the name to tell.
"""
_LATE_SHARE = 0.25
"""A drain that still has tasks with only this share of its time left is unlikely to finish them."""


def of_workers(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """Diagnoses of single workers. Workers with the same trouble share one."""
    alike = grouped((_likeness(worker), worker) for worker in snapshot.workers)
    found = grouped(
        (each, workers) for workers in alike.values() for each in _of_worker(workers[0], snapshot)
    )
    for diagnosis, groups in found.items():
        yield replace(diagnosis, subject=some("worker", [each.name for group in groups for each in group]))


def _likeness(worker: Worker) -> Hashable:
    """All that `_of_worker` reads, so that it is called once for a thousand workers that are alike."""
    reading, report = worker.reading, worker.report
    is_settled = not report or report.age_seconds > _ANSWER_SECONDS
    sources = reading.queues.source, reading.concurrency.source, reading.running.source
    known = not worker.pod, not worker.own_heartbeat, is_settled, sources
    return worker.state, worker.reason, worker.has_given_up, reading.why_unfitted.value, known


def _of_worker(worker: Worker, snapshot: Snapshot) -> Iterator[Diagnosis]:
    if worker.state is State.STUCK:
        yield fault("stuck", "", worker.reason, "its liveness probe restarts it: its log may say why")
    elif worker.state is State.DISCONNECTED:
        yield fault("disconnected", "", worker.reason, "check the broker, and the worker's log")
    elif worker.has_given_up:
        why = "it consumes no queue" if worker.state is State.READY else worker.reason
        fix = "unless that is meant, restart its pod; the plan does not count on it meanwhile"
        yield warning("takes-nothing", "", f"takes no tasks, and its pod is staying: {why}", fix)
    elif worker.state is State.READY:
        if cause := worker.reading.why_unfitted.value:
            problem = f"prefetches as Celery does, because {cause}"
            yield warning("unfitted", "", problem, "lower worker_prefetch_multiplier, or remove the cause")
        if not worker.pod:
            problem = "no sidecar is heard from, so nothing drains the pod when it is deleted"
            fix = (
                "add it with `headroom inject`, or label the workload for the webhook and restart it. "
                "If that was done, see that the API server can reach the webhook's port 9443"
            )
            yield warning("no-sidecar", "", problem, fix)
        is_settled = not worker.report or worker.report.age_seconds > _ANSWER_SECONDS
        if is_settled and (worker.own_heartbeat or not snapshot.has_unreadable_events):
            yield from (warning("assumed", "", *split_fix(hint)) for hint in hints(worker.reading))


def of_long_tasks(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """A warning for each name with a task that has run far longer than any before it."""
    oldest = {names: (seconds, "") for names, seconds in snapshot.heard_oldest.items()}
    for worker in (each for each in snapshot.workers if each.running_seconds > _LEAST_OVERRUN_SECONDS):
        for task in (each for each in worker.reading.tasks.value or () if each.state == "running"):
            found = task.age_seconds, f" {task.id or ''} on {worker.name}"
            oldest[task.queue, task.name] = max(found, oldest.get((task.queue, task.name), found))
    for names, (seconds, which) in oldest.items():
        usual = snapshot.durations.get(names)
        if (
            usual
            and usual.tasks >= _ENOUGH_TASKS
            and seconds
            > max(_OVERRUN * usual.longest_seconds, usual.longest_seconds + _LEAST_OVERRUN_SECONDS)
        ):
            before = f"the longest of {usual.tasks:.0f} before it took {usual.longest_seconds:.3g} s"
            problem = f"has run for {seconds:.0f} s, and {before}"
            yield warning(
                "long-task",
                f"task {names[1]}{which}",
                problem,
                "if it hangs, revoke it, and give it a time_limit",
            )


def of_pods(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """Diagnoses of pods that have problems, drain slowly, are silent or cannot be read."""
    problems, silent, late = defaultdict(list), [], []
    for pod in snapshot.pods:
        beat = pod.heartbeat
        if not pod.is_stale(snapshot.now):
            for problem in beat.problems:
                problems[problem].append(beat.pod.name)
            drain = beat.drain
            if drain and drain.tasks_left and drain.deadline_in_seconds < _LATE_SHARE * beat.grace_seconds:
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


def of_pools(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """Diagnoses of each pool's grace period and recent drains."""
    least = min((pool.grace_seconds or math.inf for pool in snapshot.pools.values()), default=math.inf)
    running = grouped(
        (each.pool, seconds)
        for each in snapshot.workers
        if each.running and (seconds := each.running_seconds) > least
    )
    for name, pool in snapshot.pools.items():
        subject, longest, advised = f"pool {name}", pool.longest_seconds, pool.recommended_grace_seconds
        if pool.grace_seconds and max(running.get(name, [0])) > max(pool.grace_seconds, longest):
            problem = f"its grace period is {pool.grace_seconds:g} s, and a task that still runs is past that"
            fix = "keep its pod from a scale-in; once the task has ended, this names a grace period for it"
            yield fault("grace-period", subject, problem, fix)
        elif pool.grace_seconds and advised and advised > pool.grace_seconds and snapshot.is_in_use(name):
            yield (fault if longest > pool.grace_seconds else warning)(
                "grace-period",
                subject,
                f"its grace period is {pool.grace_seconds:g} s, and a task has taken {longest:.0f} s",
                f"inject it again with --grace-seconds {advised}",
            )
        recent = [each.outcome for each in pool.drains if snapshot.now - each.began_at < _RECENT_SECONDS]
        if cut_off := sum(each.cut_off for each in recent):
            fix = "lengthen the grace period, and add the tap so that such tasks are kept"
            yield warning(
                "cut-off", subject, f"its drains have cut off {counted(cut_off, 'task')} in the last day", fix
            )
