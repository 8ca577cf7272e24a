"""The reasons to have pods, besides a backlog. Each gives a number of slots and says why."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from aggregator.planner.inputs import HPA_SYNC_SECONDS, Estimates, Need, Observation, counted
from aggregator.planner.learner import Load
from aggregator.planner.sharing import (
    RESERVED_TASKS,
    beside_others,
    competing_slots,
    kept_through_burst,
    overtaking,
    strictest_of,
    with_others,
)
from aggregator.planner.staffing import DEVIATIONS, slots_for_load

_RESERVED_SECONDS = 30.0
"""The least time in which to work off prefetched tasks: a new pod's start."""
_BEHIND_SECONDS = 300.0
"""A plan may be short of its load, by so little that waits take this long to reach half of the target."""
_TRIAL_SHARE = 0.25
"""Tasks of unknown duration get a slot by this share of their target, which leaves time to clear them."""


def steady(load: Load, loads: Sequence[Load], mixed: Estimates) -> Need:
    """The slots for the `mixed` arrivals of all the queues, with enough room for chance for one of them."""
    known, wait, planned, sure = load.known, load.wait_seconds, 0.0, 0.0
    for each in loads:
        its = each.known
        most = math.inf if each.has_target else competing_slots(load, each)
        # Tasks that sit in prefetch show a shortage before any of them is late.
        held = its.reserved / max(_RESERVED_SECONDS, wait, RESERVED_TASKS * its.task_seconds)
        planned += min((its.sure_rate + held) * its.task_seconds, most)
        sure += min(its.sure_rate * its.task_seconds, most)
    overtakes, overtaken = overtaking(load, loads)
    patience = wait * (1 - overtaken) / mixed.task_seconds
    with_room = slots_for_load(planned * (1 + known.margin), mixed, patience, overtakes * wait)
    slots = max(with_room, _least_for(sure, load))
    if not known.prefetching and mixed.remaining_seconds > known.lead_seconds:
        slots = min(slots, _soon_running(load, loads))
    busy, whose = mixed.arrival_rate * mixed.task_seconds, "the pool's " * (len(loads) > 1)
    if planned > 2 * busy:
        tasks = counted(sum(each.known.reserved for each in loads), "prefetched task")
        return Need(slots, f"it is to work off {whose}{tasks}, behind which later ones wait", load.name)
    soon, will = ("the load is rising: soon ", "will ") if any(each.is_rising for each in loads) else ("", "")
    return Need(
        slots,
        f"{soon}{whose}{mixed.arrival_rate:.3g} tasks a second of {mixed.task_seconds:.3g} s each "
        f"{will}keep {busy:.{1 if busy >= 1 else 2}f} slots busy, "
        f"and the rest is room for a p95 wait of {wait:g} s",
        load.name,
    )


def _least_for(busy_slots: float, load: Load) -> float:
    """The fewest slots for a load. A lax queue can fall behind for a while, which saves a mostly idle pod."""
    spare_seconds = max(0, load.wait_seconds / 2 - load.seen.oldest_seconds)
    return busy_slots - min(busy_slots * spare_seconds / _BEHIND_SECONDS, load.known.slots_per_pod / 2)


def _soon_running(load: Load, loads: Sequence[Load]) -> float:
    """The most slots that long tasks will take, before a pod that is ordered later could be in time."""
    lead = load.known.lead_seconds
    slots = sum(each.occupied(each.busy_slots, lead) for each in loads) + load.seen.queued
    # As many come as go, and each of the two counts varies by chance.
    turnover = sum(each.busy_slots * (1 - math.exp(-lead / each.known.remaining_seconds)) for each in loads)
    return slots + DEVIATIONS * math.sqrt(2 * turnover * max(0, 1 - load.wait_seconds / lead))


def onset(rising: Load, loads: Sequence[Load], wait: float) -> Need:
    """The slots for a stream of long tasks that has just begun, until a pod that is ordered later is in time.

    The steady plan believes a new rate only once it has lasted as long as a task. Until then, the stream is
    taken to go on for as long again as it already has.
    """
    rise, known = rising.learner.forecast.rise, rising.known
    if not rise or known.remaining_seconds <= max(known.lead_seconds, rise.seconds):
        return Need(0, "")
    growth, lasted = rise.stream()
    coming = max(0, growth) * min(known.lead_seconds - wait, lasted)
    return Need(
        (coming >= 1) * (coming + rising.seen.queued + sum(each.running for each in loads)),
        f"tasks of {known.task_seconds:.3g} s have begun to pile up, by {growth:.2g} a second, and may go on",
        rising.name,
    )


def bursts(loads: Sequence[Load], now: float) -> Iterator[Need]:
    """The slots for each queue's bursts, which must keep neither it nor a stricter queue waiting."""
    runs = [_runs(each, now) for each in loads]
    beyond_usual = [max(0, run.slots - each.busy_slots) for each, run in zip(loads, runs, strict=True)]
    strictest = strictest_of([_in_its_run(*each) for each in zip(loads, beyond_usual, strict=True)])
    for load, run, own in zip(loads, runs, beyond_usual, strict=True):
        also_due = sum(
            max(theirs, min(own, _in_the_way(other, load)))
            for other, theirs in zip(loads, beyond_usual, strict=True)
            if other is not load
        )
        need = _own_bursts(load, loads, _with_other_runs(run, also_due))
        if strictest.wait_seconds < load.wait_seconds:
            crowding = _crowding(load, strictest, also_due, now)
            need = max(need, beside_others(crowding, load, loads) if crowding.slots else crowding)
        yield need


def _own_bursts(load: Load, loads: Sequence[Load], run: Need) -> Need:
    """A queue's standing slots, or those for its scheduled run, with those that the other queues keep."""
    kept = standing(_standing_with_others(load, loads))
    if not (slots := max(kept.slots, run.slots)):
        return kept
    others = [each for each in loads if each is not load]
    usual, by_chance = kept_through_burst(_in_its_run(load, slots), others)
    held = sum(_left_of_burst(each, load) for each in others)
    # Standing slots are for the largest of uneven bursts, and so have room for chance already.
    beside = (kept, usual + held), (run, usual + DEVIATIONS * by_chance)
    return max(with_others(need, more) for need, more in beside if need.slots)._replace(queue=load.name)


def _in_the_way(other: Load, load: Load) -> float:
    """The slots that the `other` queue's backlog would take from new pods, and hold past `load`'s target."""
    beyond_usual = max(0, other.running + other.seen.queued - other.busy_slots)
    return beyond_usual * math.exp(-load.wait_seconds / other.known.task_seconds)


def _left_of_burst(other: Load, load: Load) -> float:
    """The slots that the `other` queue holds beyond its usual and chance, and past `load`'s target.

    None count while it has a backlog, which would only fill each pod that was added in their place.
    """
    beyond_chance = other.running - other.busy_slots - DEVIATIONS * math.sqrt(other.busy_slots)
    held = max(0, beyond_chance) * math.exp(-load.wait_seconds / other.known.task_seconds)
    return held * (other.seen.queued < 1)


def _crowding(load: Load, strictest: Load, also_due: float, now: float) -> Need:
    """The slots with which a lax queue's bursts do not keep the strictest queue waiting."""
    learner = load.learner
    kept = min(learner.crowding_rate * learner.burst_task_seconds, competing_slots(strictest, load))
    run = learner.forecast.need(load.known, strictest.wait_seconds, now, is_own_wait=False)
    tasks = sum(each.expected.tasks for each in learner.forecast.schedules.known)
    # Beside other runs, the strictest queue has none of its target to spare for this one.
    most = competing_slots(strictest, load, tasks if also_due < 1 else math.inf)
    slots, reason, _ = max(
        standing(kept * (1 + max(0, strictest.known.margin))),
        _with_other_runs(run._replace(slots=min(run.slots, most)), also_due),
    )
    return Need(slots, f'which shares its slots with "{load.name}", {reason}', strictest.name)


def _standing_with_others(load: Load, loads: Sequence[Load]) -> float:
    """A queue's standing slots, with those of the queues whose bursts mostly come at the same time."""
    slots, times, lead = load.known.burst_slots, load.learner.burst_times, load.known.lead_seconds
    for other in loads if slots else ():
        if other is not load and (extra := other.known.burst_slots - other.busy_slots) > 0:
            shared = sum(any(abs(at - each) <= lead for each in other.learner.burst_times) for at in times)
            slots += extra * (shared > len(times) / 2)
    return slots


def _runs(load: Load, now: float) -> Need:
    """The slots for a queue's scheduled runs that are due."""
    forecast = load.learner.forecast
    is_planned = load.has_target and forecast.schedules.known
    return forecast.need(load.known, load.wait_seconds, now) if is_planned else Need(0, "")


def _in_its_run(load: Load, slots: float) -> Load:
    """A queue's load with its arrival rate raised by a scheduled run that takes so many slots."""
    rate = load.known.arrival_rate + slots / load.known.task_seconds
    return load._replace(known=replace(load.known, arrival_rate=rate)) if slots else load


def _with_other_runs(run: Need, also_due: float) -> Need:
    """The slots for a run, with those for the other queues' runs that are due at the same time."""
    return run._replace(slots=run.slots + also_due) if run.slots else run


def standing(slots: float) -> Need:
    """The slots for bursts that come at no set time."""
    kept = counted(slots, "slot")
    return Need(slots, f"recent bursts came too fast for a new pod, so it keeps {kept} ready")


def running(loads: Sequence[Load]) -> Need:
    """The slots for running tasks. A batch of short ones fills any fleet for a moment, and counts less."""
    tasks = sum(each.running for each in loads)
    reserved = sum(each.seen.reserved for each in loads)
    kept = sum(
        each.learner.lasting if each.known.task_seconds < HPA_SYNC_SECONDS else each.running for each in loads
    )
    reason = f"it runs {counted(tasks, 'task')}" if tasks else f"it holds {counted(reserved, 'task')}"
    return Need(max(kept, min(1, tasks), min(1, reserved)), reason)


def trial(load: Load, loads: Sequence[Load]) -> Need:
    """One slot beside the busy ones, if a queue has waiting tasks whose durations are unknown.

    A queue with a long target first waits for a while, in which the present slots may show those durations.
    While another queue is late the slot is asked for at once, since this queue's tasks may be the cause.
    """
    is_waiting = load.has_target and load.seen.queued + load.seen.imminent
    is_due = load.seen.oldest_seconds + load.known.lead_seconds >= _TRIAL_SHARE * load.wait_seconds
    slots = max(1, running(loads).slots + is_due)
    if any(each.seen.oldest_seconds > each.wait_seconds for each in loads if each is not load):
        slots = sum(each.running for each in loads) + 1
    return Need(
        slots if is_waiting else 0, "work is waiting, and a free slot will show how long it takes", load.name
    )


def upkeep(seen: Observation) -> Need:
    """One slot, for tasks that take a worker but hardly any of its time."""
    return Need(
        seen.needs_a_worker / 2, "a worker is needed, for tasks that have expired or are about to fall due"
    )
