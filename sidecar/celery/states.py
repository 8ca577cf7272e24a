"""From the evidence about a Celery worker to its state."""

from dataclasses import dataclass

from heartbeat.models import LOADING, Finding, State


@dataclass(frozen=True, slots=True)
class Evidence:
    """What is known about whether a worker consumes."""

    is_leaving: bool
    """It only waits for its last tasks."""
    polls_broker: bool | None
    has_consumed: bool
    finding: Finding
    is_loading: bool = False
    """It has children, and none of them can run a task yet."""


def worker_state(evidence: Evidence) -> tuple[State, str]:
    """A worker's state, and the reason for it."""
    said = evidence.finding.consuming
    # The process table sees a lost broker at once, while Celery's last word lingers.
    if evidence.polls_broker is False and not (said and evidence.finding.stuck):
        return State.DISCONNECTED, "it has lost its connection to the broker"
    if said is False or evidence.is_leaving:
        return State.DRAINING, "it is shutting down, though not at this sidecar's request"
    if evidence.is_loading:
        return State.STARTING, LOADING
    if not (said or evidence.polls_broker or evidence.has_consumed):
        return State.STARTING, "it is not consuming yet: still importing, or unable to reach the broker"
    if evidence.finding.stuck:
        return State.STUCK, evidence.finding.stuck
    return State.READY, evidence.finding.blocked or "it is consuming"
