"""From the workers' states to the pod's state, and to the answers for the kubelet's probes."""

from collections.abc import Sequence
from dataclasses import dataclass

from heartbeat.models import Heartbeat, State, WorkerReport

_WORST_FIRST = (State.DRAINING, State.STUCK, State.DISCONNECTED, State.STARTING, State.READY)


def pod_state(workers: Sequence[WorkerReport], *, draining: bool, has_unseen: bool = False) -> State:
    """A pod's state: that of its worst worker, unless it is being drained."""
    if draining:
        return State.DRAINING if workers or has_unseen else State.STOPPED
    return min((worker.state for worker in workers), key=_WORST_FIRST.index, default=State.STARTING)


@dataclass(frozen=True, slots=True)
class Verdict:
    """Whether a probe passes, and why."""

    passed: bool
    reason: str


@dataclass(frozen=True, slots=True)
class Probes:
    """The verdicts of the startup, readiness and liveness probes."""

    started: Verdict
    ready: Verdict
    live: Verdict


def probes(heartbeat: Heartbeat, *, kind: str, all_have_consumed: bool, cannot_tell: bool = False) -> Probes:
    """The probes' answers for a pod with this heartbeat, whose workers are of this kind.

    Where the sidecar cannot tell whether they have started, the pod passes, as it would with no probes.
    """
    workers = heartbeat.workers
    reason = "\n".join(f"{each.reading.node.value} is {each.state}: {each.reason}" for each in workers)
    absent = "the workers have exited" if heartbeat.drain else f"no {kind} worker is running"
    if heartbeat.is_blind:
        absent = "the sidecar sees no other container's processes, and no tap"
    is_excused = cannot_tell and heartbeat.state is State.STARTING
    reason = reason or "; ".join((absent, *heartbeat.problems))
    return Probes(
        started=Verdict(is_excused or (bool(workers) and all_have_consumed), reason),
        ready=Verdict(is_excused or heartbeat.state is State.READY, reason),
        live=Verdict(heartbeat.state is not State.STUCK, reason),
    )
