"""The needs of several queues on one pool: of all of them together, and of some without the rest."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from aggregator.planner import needs
from aggregator.planner.backlog import backlog
from aggregator.planner.inputs import Estimates, Goal, Need, Observation, counted
from aggregator.planner.learner import Load
from aggregator.planner.sharing import together

MAX_PODS = 100_000
"""The most pods that a plan can ask for, which is far above any real pool."""
NOTHING = Need(0, "")
_DEAR = 1.25
"""Sharing a pool is said to be dear if it takes this many times the slots of separate pools."""


class Needs(NamedTuple):
    """The slots that some queues need for each of four reasons."""

    steady: Need
    bursts: Need
    backlog: Need
    running: Need


def needs_of(loads: Sequence[Load], goal: Goal, seen: Observation) -> Needs:
    """What some queues need together."""
    targets, mixed = [each for each in loads if each.has_target], together(loads)
    flowing = [each for each in targets if each.known.arrival_rate or each.known.reserved]
    flowing.sort(key=lambda each: each.wait_seconds)  # Of equal needs, the strictest queue's is named.
    behind = targets * any(
        each.seen.queued or each.seen.imminent or each.seen.imminent_seconds for each in loads
    )
    streams = [needs.steady(each, loads, mixed) for each in flowing]
    streams += [needs.onset(each, loads, flowing[0].wait_seconds) for each in flowing]
    return Needs(
        max(streams, key=lambda each: each.slots, default=NOTHING),
        max(
            Need(goal.burst_slots or 0, "it keeps the slots that burstSlots asks for"),
            *needs.bursts(loads, seen.now),
        ),
        max((backlog(each, loads, seen.capacity) for each in behind), default=NOTHING),
        needs.running(loads),
    )


def _need_apart(loads: Sequence[Load], goal: Goal, seen: Observation) -> Need:
    """What some of the queues would need without the rest."""
    measured = [each for each in loads if each.is_measured]
    trials = (needs.trial(each, loads) for each in loads if not each.is_measured)
    return max([*(needs_of(measured, goal, seen) if measured else ()), *trials, NOTHING])


def need_unthrottled(loads: Sequence[Load], goal: Goal, seen: Observation) -> Need:
    """What some of the queues need, where one that is throttled needs only the slots that it has."""
    need = _need_apart([each for each in loads if not each.seen.is_throttled], goal, seen)
    running = sum(each.running for each in loads if each.seen.is_throttled)
    return need._replace(slots=need.slots + running, reason=need.reason or needs.running(loads).reason)


def with_cost_of_sharing(need: Need, loads: Sequence[Load], goal: Goal, seen: Observation) -> Need:
    """A need whose reason says so, if a pool for each queue would need fewer slots."""
    known = loads[0].known
    apart = known.slots_per_pod * sum(pods_for(_need_apart([each], goal, seen), known) for each in loads)
    if need.slots <= max(_DEAR * apart, apart + known.slots_per_pod):
        return need
    dear = f"sharing the pool makes that dear: apart, its queues would need {counted(apart, 'slot')}"
    return need._replace(reason=f"{need.reason}; {dear}")


def pods_for(need: Need, known: Estimates) -> int:
    """The whole pods that have a need's slots."""
    return min(math.ceil(need.slots / known.slots_per_pod - 1e-9), MAX_PODS)
