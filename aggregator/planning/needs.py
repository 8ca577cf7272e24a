"""The reasons to have pods. Each gives a number of pods and says why; the largest wins."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from aggregator.planning.inputs import Observation
from aggregator.planning.staffing import pods_for

HPA_SYNC_SECONDS = 15.0
CATCH_UP_SECONDS = 60.0
"""Clearing a backlog any faster buys little, and the HPA keeps the extra pods for minutes."""
RESERVED_SECONDS = 30.0
STEADY_MISSES = 0.1
"""Of each single answer. The HPA keeps the highest of five minutes' answers, which about halves it."""
VARIABILITY = 0.5
"""Of task durations, which cannot be seen from outside: between equal tasks (0) and exponential ones (1)."""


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
        return self.start_seconds + HPA_SYNC_SECONDS


class Need(NamedTuple):
    slots: float
    reason: str


def needs(known: Estimates, seen: Observation, wait_seconds: float, *, lasting: float) -> list[Need]:
    """For all the workers of the queues together."""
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
    """Only what will still be queued when a pod ordered now is ready. So no pod is ordered twice."""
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
    """A batch of short tasks fills any fleet for a moment, which must not keep that fleet for good."""
    running = seen.running - seen.running_draining
    kept = lasting if known.task_seconds < HPA_SYNC_SECONDS else running
    return Need(max(kept, min(1, running), min(1, seen.reserved)), f"{running:.0f} tasks are running")


def _no_retreat(known: Estimates, seen: Observation, wait_seconds: float) -> Need:
    """A draining pod holds on to what it has prefetched until its last task ends."""
    waiting, slots = seen.queued + seen.reserved, seen.capacity.ready_slots(known.slots_per_pod)
    is_behind = waiting * known.task_seconds > wait_seconds * slots
    return Need(slots if is_behind else 0, f"no pod can be spared while {waiting:.0f} tasks wait")
