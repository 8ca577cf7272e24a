"""From the workers' states to the pod's state, and to the answers for the kubelet's probes."""

from collections.abc import Sequence
from dataclasses import dataclass

from heartbeat.models import Heartbeat, State, WorkerReport

_WORST_FIRST = (State.DRAINING, State.STUCK, State.DISCONNECTED, State.STARTING, State.READY)


def pod_state(workers: Sequence[WorkerReport], *, draining: bool) -> State:
    """A pod's state: that of its worst worker, unless it is being drained."""
    if draining:
        return State.DRAINING if workers else State.STOPPED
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


def probes(heartbeat: Heartbeat, *, kind: str, all_have_consumed: bool) -> Probes:
    """The probes' answers for a pod with this heartbeat, whose workers are of this kind."""
    workers = heartbeat.workers
    reason = "\n".join(f"{each.reading.node.value} is {each.state}: {each.reason}" for each in workers)
    absent = "the workers have exited" if heartbeat.drain else f"no {kind} worker is running"
    reason = reason or "; ".join((absent, *heartbeat.problems))
    return Probes(
        started=Verdict(bool(workers) and all_have_consumed, reason),
        ready=Verdict(heartbeat.state is State.READY, reason),
        live=Verdict(heartbeat.state is not State.STUCK, reason),
    )
