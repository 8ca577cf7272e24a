"""The diagnosis of a queue that misses its wait target."""

from collections.abc import Iterator

from aggregator.diagnoses.diagnosis import Diagnosis, warning
from aggregator.model.history import Cause
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import Mode

_FIXES = {
    Cause.MAXIMUM: "raise maxReplicaCount, or see why its new pods are not scheduled",
    Cause.PAUSED: "take the annotation that pauses it off its ScaledObject",
    Cause.STARTING: "keep more pods with minReplicaCount or burstSlots, or have them start sooner",
    Cause.SATURATED: "look at the database or service that the tasks use",
    Cause.PREFETCH: "have the workers prefetch less",
    Cause.NOT_SCALED: "KEDA is not asking about it, so add a ScaledObject, or see why its own does not call",
    Cause.UNSERVED: "add it to its workers' queues, or send its tasks to one of those",
    Cause.THROTTLED: "raise the rate limit on whatever its workers run, or see what else holds them back",
    None: "see `headroom report`",
}


def of_waits(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """A warning for each queue whose measured p95 is over its target, or that has stalled for longer."""
    for name, queue in snapshot.queues.items():
        if not (target := snapshot.coverage.target_wait(name)):
            continue
        measured, recent = snapshot.measured_wait(name), snapshot.recent_waits.get(name)
        if queue.stalled_seconds > target:
            problem = f"has started no {snapshot.kind.task} for {queue.stalled_seconds:.0f} s"
        elif measured and measured.p95 > target:
            problem = (
                f"had a p95 wait of {'about ' * measured.estimated}{measured.p95:.1f} s in the last 5 minutes"
            )
        else:
            continue
        cause = recent.cause if recent else None
        why = f" ({cause})" if cause else ""
        yield warning(
            "wait-target",
            f"queue {name}",
            f"{problem}, against a target of {target:g} s{why}",
            snapshot.kind.reworded(
                _for_more_pods(name, snapshot) if cause is Cause.TOO_FEW else _FIXES[cause]
            ),
        )


def _for_more_pods(queue: str, snapshot: Snapshot) -> str:
    """What would make a queue's triggers ask for more, leaving out what is so already."""
    goals = [
        each.goal
        for each in snapshot.coverage.triggers_on(queue)
        if each.mode is Mode.TARGET_WAIT and each.goal
    ]
    if not goals:
        return "scale it in the mode TargetWait"
    if any(
        each.task_seconds or each.arrival_rate is not None or each.slots_per_pod or each.max_deliver_rate
        for each in goals
    ):
        return "take the overrides that lower its plan off its trigger"
    return "its plan adds room as it measures late tasks; if this lasts, raise minReplicaCount or burstSlots"
