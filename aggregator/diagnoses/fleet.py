"""Diagnoses of workers, pods and pools."""

import math
from collections.abc import Iterator
from dataclasses import replace

from aggregator.diagnoses.diagnosis import Diagnosis, fault, pods_by, some, some_pods, split_fix, warning
from aggregator.model.grouping import grouped
from aggregator.model.pod import Pod
from aggregator.model.snapshot import Snapshot
from aggregator.model.worker import Group, Setup, Worker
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
    """Diagnoses of workers. Those with the same trouble share one."""
    found = grouped(
        (each, group) for group in snapshot.fleet.groups for each in _of_setup(group.setup, snapshot)
    )
    for diagnosis, groups in found.items():
        # A new worker may have assumed values while it is being inspected.
        born_by = snapshot.now - _ANSWER_SECONDS if diagnosis.kind == "assumed" else math.inf
        workers = (worker for group in groups for worker in group.workers)
        if names := [each.name for each in workers if not each.report_id or (each.started_at or 0) < born_by]:
            yield replace(diagnosis, subject=some("worker", names))


def _of_setup(setup: Setup, snapshot: Snapshot) -> Iterator[Diagnosis]:
    if setup.state is State.STUCK:
        yield fault("stuck", "", setup.reason, "its liveness probe restarts it: its log may say why")
    elif setup.state is State.DISCONNECTED:
        yield fault("disconnected", "", setup.reason, "check the broker, and the worker's log")
    elif setup.has_given_up:
        why = "it consumes no queue" if setup.is_ready else setup.reason
        fix = "unless that is meant, restart its pod; the plan does not count on it meanwhile"
        yield warning(
            "takes-nothing", "", f"takes no {snapshot.kind.task}s, and its pod is staying: {why}", fix
        )
    elif setup.is_ready:
        if cause := setup.reading.why_unfitted.value:
            problem = f"prefetches as Celery does, because {cause}"
            yield warning("unfitted", "", problem, "lower worker_prefetch_multiplier, or remove the cause")
        if not setup.has_sidecar:
            problem = "no sidecar is heard from, so nothing drains the pod when it is deleted"
            fix = (
                "add it with `headroom inject`, or label the workload for the webhook and restart it. "
                "If that was done, see that the API server can reach the webhook's port 9443"
            )
            yield warning("no-sidecar", "", problem, fix)
        if setup.is_heard or not snapshot.has_unreadable_events:
            yield from (warning("assumed", "", *split_fix(hint)) for hint in hints(setup.reading))


def of_long_tasks(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """A warning for each name with a task that has run far longer than any before it."""
    limits = {
        names: max(_OVERRUN * usual.longest_seconds, usual.longest_seconds + _LEAST_OVERRUN_SECONDS)
        for names, usual in snapshot.durations.items()
        if usual.tasks >= _ENOUGH_TASKS
    }
    least = {
        queue: min(found)
        for queue, found in grouped((names[0], each) for names, each in limits.items()).items()
    }
    overruns = sorted(
        (seconds, task.queue, task.name, f"{task.id or ''} on {worker.name}")
        for group in snapshot.fleet.groups
        for pod, worker in _running_for(
            min([least.get(each, math.inf) for each in group.setup.queues], default=0), group, snapshot
        )
        for task, seconds in pod.task_seconds(worker)
        if seconds > limits.get((task.queue, task.name), math.inf)
    )
    for names, (seconds, which) in {
        (queue, name): (seconds, which) for seconds, queue, name, which in overruns
    }.items():
        usual = snapshot.durations[names]
        before = (
            f"the longest of {usual.tasks:.0f} before it took {float(f'{usual.longest_seconds:.3g}'):g} s"
        )
        problem = f"has run for {seconds:.0f} s, and {before}"
        yield warning(
            "long-task",
            f"task {names[1]} {which}",
            problem,
            "if it hangs, revoke it, and give it a time_limit",
        )


def _running_for(seconds: float, group: Group, snapshot: Snapshot) -> list[tuple[Pod, Worker]]:
    """A group's workers whose oldest task started more than so long ago, each with its pod."""
    since, pods = snapshot.now - seconds, snapshot.fleet.pods
    workers = group.workers if seconds < math.inf and group.running != 0 else ()
    return [(pods[each.pod_id], each) for each in workers if each.tasks and each.tasks[0].started_at < since]


def of_pods(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """Diagnoses of pods that have problems, drain slowly, are silent or cannot be read."""
    fleet = snapshot.fleet
    for text, pods in pods_by(fleet, lambda shape: shape.problems * shape.is_ours):
        yield fault("pod", pods, *split_fix(text))
    if late := [
        pod
        for pod in fleet.pods_where(lambda shape: shape.has_news and not shape.is_silent)
        if pod.drain
        and pod.drain.tasks_left
        and pod.drain.deadline_in_seconds < _LATE_SHARE * pod.shape.grace_seconds
    ]:
        problem = f"{snapshot.kind.task}s still run, and three quarters of the grace period are gone"
        yield warning("drain-deadline", some_pods(late), problem, "lengthen the grace period for next time")
    if silent := fleet.pods_where(
        lambda shape: shape.is_silent and shape.state not in (State.STOPPED, State.DRAINING)
    ):
        fix = "unless the pod was killed, check that its sidecar runs and reaches Redis"
        yield warning("silent", some_pods(silent), "the heartbeats have stopped, with no goodbye", fix)
    if snapshot.newer_pods:
        problem = "the sidecars are newer than this aggregator can read"
        yield fault("newer-sidecar", some("pool", snapshot.newer_pods), problem, "upgrade the aggregator")


def of_pools(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """Diagnoses of each pool's grace period and recent drains."""
    groups = grouped((each.setup.pool, each) for each in snapshot.fleet.groups)
    task = snapshot.kind.task
    for name, pool in snapshot.pools.items():
        subject = f"pool {name}"
        longest = pool.longest_seconds
        advised = pool.recommended_grace_seconds
        limit = max(pool.grace_seconds or math.inf, longest)
        running = (found for group in groups.get(name, ()) for found in _running_for(limit, group, snapshot))
        if any(pod.running_seconds(worker) > limit for pod, worker in running):
            problem = (
                f"its grace period is {pool.grace_seconds:g} s, and a {task} that still runs is past that"
            )
            fix = f"keep its pod from a scale-in; once the {task} has ended, this names a grace period for it"
            yield fault("grace-period", subject, problem, fix)
        elif (
            pool.grace_seconds
            and advised
            and advised > pool.grace_seconds
            and snapshot.coverage.is_in_use(name)
        ):
            yield (fault if longest > pool.grace_seconds else warning)(
                "grace-period",
                subject,
                f"its grace period is {pool.grace_seconds:g} s, and a {task} or a drain took {longest:.0f} s",
                f"inject it again with --grace-seconds {advised}",
            )
        recent = [each.outcome for each in pool.drains if snapshot.now - each.began_at < _RECENT_SECONDS]
        if cut_off := sum(each.cut_off for each in recent):
            fix = "lengthen the grace period, and add the tap so that such tasks are kept"
            yield warning("cut-off", subject, f"its latest drains have cut off {counted(cut_off, task)}", fix)
