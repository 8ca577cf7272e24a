"""The diagnosis of a queue that misses its wait target."""

from collections.abc import Iterator

from aggregator.diagnoses.diagnosis import Diagnosis, warning
from aggregator.model.history import Cause
from aggregator.model.snapshot import Snapshot

_FIXES = {
    Cause.MAXIMUM: "raise maxReplicaCount, or see why its new pods are not scheduled",
    Cause.PAUSED: "take the annotation that pauses it off its ScaledObject",
    Cause.STARTING: "keep more pods with minReplicaCount or burstSlots, or have them start sooner",
    Cause.SATURATED: "look at the database or service that the tasks use",
    Cause.PREFETCH: "have the workers prefetch less",
    Cause.TOO_FEW: "scale it in the mode TargetWait, with no override that lowers its plan",
    None: "see `headroom report`",
}


def of_waits(snapshot: Snapshot) -> Iterator[Diagnosis]:
    """A warning for each queue whose measured p95 is over its target, or that has stalled for longer."""
    for name, queue in snapshot.queues.items():
        if not (target := snapshot.target_wait(name)):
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
            snapshot.kind.reworded(_FIXES[cause]),
        )
