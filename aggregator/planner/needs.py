"""The reasons to have pods. Each gives a number of pods and says why; the largest wins."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from aggregator.planner.inputs import Observation
from aggregator.planner.staffing import pods_for

HPA_SYNC_SECONDS = 15.0
"""Kubernetes' default time between two decisions of an HPA."""
CATCH_UP_SECONDS = 60.0
"""The time in which to clear a backlog. Any faster buys little, and the HPA keeps the pods for minutes."""
RESERVED_SECONDS = 30.0
"""The time in which to work off prefetched tasks: about as long as a new pod takes to help."""
STEADY_MISSES = 0.1
"""The share of late tasks to plan for. The HPA keeps five minutes' highest plan, which about halves it."""
VARIABILITY = 0.5
"""The squared coefficient of variation of durations: between equal tasks (0) and exponential ones (1)."""


@dataclass(frozen=True, slots=True)
class Estimates:
    """What the planner believes, learned or given."""

    arrival_rate: float
    sure_rate: float
    """The arrival rate, less what chance alone could have added."""
    task_seconds: float
    start_seconds: float
    slots_per_pod: int
    prefetching: bool
    reserved: float
    burst_slots: float
    margin: float

    @property
    def lead_seconds(self) -> float:
        """The time from asking for a pod until it is ready."""
        return self.start_seconds + HPA_SYNC_SECONDS


class Need(NamedTuple):
    """A number of slots, and the reason for it."""

    slots: float
    reason: str


def needs(known: Estimates, seen: Observation, wait_seconds: float, *, lasting: float) -> list[Need]:
    """Each reason to have slots, for all the workers of the queues together."""
    return [
        _steady(known, wait_seconds),
        Need(known.burst_slots, f"recent bursts needed {known.burst_slots:.0f} slots to be there already"),
        _backlog(known, seen, wait_seconds),
        _running(known, seen, lasting),
        _no_retreat(known, seen, wait_seconds),
    ]


def _steady(known: Estimates, wait_seconds: float) -> Need:
    # Tasks that sit in prefetch show that the model is too hopeful for this workload.
    rate = known.sure_rate + known.reserved / max(RESERVED_SECONDS, wait_seconds, 3 * known.task_seconds)
    busy = known.arrival_rate * known.task_seconds
    pods = pods_for(
        rate * known.task_seconds * (1 + known.margin),
        slots_per_pod=known.slots_per_pod,
        patience=wait_seconds / known.task_seconds,
        variability=VARIABILITY,
        prefetching=known.prefetching,
        misses=STEADY_MISSES,
    )
    return Need(
        max(pods * known.slots_per_pod, busy),
        f"{known.arrival_rate:.3g} tasks a second of {known.task_seconds:.3g} s each keep "
        f"{busy:.1f} slots busy, and the rest is room for a p95 wait of {wait_seconds:g} s",
    )


def _backlog(known: Estimates, seen: Observation, wait_seconds: float) -> Need:
    """The slots to clear what will still be queued when a new pod is ready, so none is asked for twice."""
    slots = (
        seen.capacity.ready_slots(known.slots_per_pod) + seen.capacity.starting_pods * known.slots_per_pod / 2
    )
    spare_rate = max(0.0, slots / known.task_seconds - known.arrival_rate)
    left = max(0.0, seen.queued - spare_rate * known.lead_seconds) + seen.imminent
    if not left:
        return Need(min(1, math.ceil(seen.queued)), f"{seen.queued:.0f} tasks are queued")
    seconds = max(CATCH_UP_SECONDS, wait_seconds)
    busy = known.arrival_rate * known.task_seconds
    if known.task_seconds > seconds:  # Such tasks give their slots up too late to help.
        busy = max(busy, seen.running - seen.running_draining)
    soon = f" and {seen.imminent:.0f} about to fall due" if seen.imminent else ""
    return Need(
        busy + left * min(1.0, known.task_seconds / seconds),
        f"{seen.queued:.0f} queued tasks{soon} are to be cleared in {seconds:g} s, "
        f"at {known.task_seconds:.3g} s each and with {known.arrival_rate:.3g} more a second",
    )


def _running(known: Estimates, seen: Observation, lasting: float) -> Need:
    """The slots to keep for running tasks.

    A batch of short ones fills any fleet for a moment, and counts less.
    """
    running = seen.running - seen.running_draining
    kept = lasting if known.task_seconds < HPA_SYNC_SECONDS else running
    return Need(max(kept, min(1, running), min(1, seen.reserved)), f"{running:.0f} tasks are running")


def _no_retreat(known: Estimates, seen: Observation, wait_seconds: float) -> Need:
    """All present slots, while tasks are late: a draining pod keeps what it has prefetched until it exits."""
    waiting, slots = seen.queued + seen.reserved, seen.capacity.ready_slots(known.slots_per_pod)
    is_behind = waiting * known.task_seconds > wait_seconds * slots
    return Need(slots if is_behind else 0, f"no pod can be spared while {waiting:.0f} tasks wait")
