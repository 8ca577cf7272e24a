"""Queues that share a pool's slots: how much of one queue's work starts ahead of another's.

Every way of picking among queues is taken as weights. While two queues both have tasks, they start them in
the ratio of their weights: one for one in turn, and nearly all from the first in strict priority.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from aggregator.planner.inputs import Capacity, Estimates, Need, counted
from aggregator.planner.learner import Load

QueueOrder = tuple[tuple[str, int], ...]
"""A worker's queues with their weights, as Sidekiq has them: all 0 for strict priority. Empty for in turn."""
MAX_PLANNED_QUEUES = 24
"""The most queues that a pool is planned for one by one, since each is weighed against each."""
RESERVED_TASKS = 3
"""The tasks that a prefetching worker with a backlog holds for each slot, on average."""
_PRIORITY = 0.001
"""In strict priority, the weight of a queue beside the one before it."""
_FREED_SLOTS = 3.0
"""Slots come free at random. If this many are expected to in some time, one does 95% of the time."""


def planned_as(targets: Mapping[str, float]) -> dict[str, tuple[Sequence[str], float]]:
    """By the name that they are planned under: some queues and their target.

    Past the limit, those whose targets are within a factor of two count as one, with the shortest.
    """
    if len(targets) <= MAX_PLANNED_QUEUES:
        return {name: ([name], target) for name, target in targets.items()}
    ordered = sorted(targets, key=targets.__getitem__)
    parts = [
        list(names) for _, names in groupby(ordered, lambda name: math.frexp(min(targets[name], 1e9))[1])
    ]
    return {f"any queue with a target of {targets[each[0]]:g} s": (each, targets[each[0]]) for each in parts}


def is_strict(order: QueueOrder) -> bool:
    """Whether a worker takes from a queue only while all before it are empty."""
    return bool(order) and not any(weight for _, weight in order)


def weights_of(order: QueueOrder) -> dict[str, float]:
    """Each queue's weight."""
    if is_strict(order):
        return {name: _PRIORITY ** min(rank, 50) for rank, (name, _) in enumerate(order)}
    return {name: max(1, weight) for name, weight in order}


def ahead(load: Load, other: Load, loads: Sequence[Load], tasks: float, seconds: float) -> float:
    """The tasks of another queue's backlog that must start, for this queue to start so many over some time.

    Even the first in priority gets a slot only as one comes free, so enough tasks must end in any case.
    The other queues' arrivals in that time are left out, as part of the steady load.
    """
    ending = sum(each.known.arrival_rate for each in loads if each is not load)
    in_turn = tasks * _ratio(load, other) - other.known.arrival_rate * seconds
    return max(0, in_turn, (_FREED_SLOTS / load.wait_seconds - ending) * seconds)


def competing_slots(load: Load, other: Load, tasks: float = math.inf) -> float:
    """The most slots that so many of another queue's tasks need to have, for this one to meet its target.

    While they take their turns, this queue may fall behind by its target, less the time that its tasks spend
    in prefetch. So fewer tasks need fewer slots.
    """
    behind = max(0, load.wait_seconds - load.known.prefetching * RESERVED_TASKS * other.known.task_seconds)
    in_turn = load.known.arrival_rate * _ratio(load, other)
    rate = in_turn / (1 + in_turn * behind / max(1, tasks)) + _FREED_SLOTS / load.wait_seconds
    return rate * other.known.task_seconds


def kept_through_burst(burst: Load, others: Sequence[Load]) -> tuple[float, float]:
    """The slots that other queues keep while one has a burst: their mean, and its standard deviation.

    A queue whose target leaves time for the burst's tasks and a new pod, twice over, can fall behind. It
    keeps only the slots that it gets in its turn, or that its running tasks do not free in time. The rest
    may by chance run more tasks than usual, and the longer those are, the likelier they outlast the burst.
    """
    known, wait, slots, variance = burst.known, burst.wait_seconds, 0.0, 0.0
    for other in others:
        busy, seconds = other.busy_slots, other.known.task_seconds
        if known.prefetching or other.wait_seconds - wait < 2 * (known.lead_seconds + known.task_seconds):
            slots += busy
            variance += busy * seconds / (seconds + wait)
        else:
            unfreed = busy * math.exp(-wait / seconds / (1 + _ratio(burst, other)))
            slots += min(busy, max(unfreed, competing_slots(burst, other)))
    return slots, math.sqrt(variance)


def as_rival(load: Load, strictest: Load, now: float) -> Load:
    """A queue's load, with as much of a recent rise as takes slots that the strictest queue needs.

    A lax queue by itself has its whole target in which to absorb a rise. But its tasks take slots at once.
    """
    known, learner = load.known, load.learner
    if not strictest.wait_seconds < load.wait_seconds < math.inf or learner.forecast.accounts_for(now):
        return load
    most = competing_slots(strictest, load) / known.task_seconds
    rate, sure = (min(each, most) for each in learner.rates(max(known.task_seconds, strictest.wait_seconds)))
    known = replace(known, arrival_rate=max(known.arrival_rate, rate), sure_rate=max(known.sure_rate, sure))
    return load._replace(known=known, busy_slots=known.arrival_rate * known.task_seconds)


def overtaking(load: Load, loads: Sequence[Load]) -> tuple[float, float]:
    """The tasks a second that a queue overtakes, and the share of all the work that overtakes it.

    Of two queues, the one with fewer arrivals for its weight goes first. Prefetched tasks keep their order.
    """
    overtakes = overtaken = 0.0
    for other in loads if not load.known.prefetching else ():
        rate, ratio = other.known.arrival_rate, _ratio(load, other)
        if rate > (fair := load.known.arrival_rate * ratio):
            overtakes += (rate - fair) / (1 + ratio)
        elif rate:
            overtaken += other.busy_slots * (1 - rate / fair)
    return overtakes, overtaken and overtaken / sum(each.busy_slots for each in loads)


def _ratio(load: Load, other: Load) -> float:
    """The other queue's starts for each of this one's, while both have tasks."""
    return other.learner.weight / load.learner.weight


def together(loads: Sequence[Load]) -> Estimates:
    """The estimates of some queues, as if their tasks were all in one."""
    first, rate = loads[0].known, sum(each.known.arrival_rate for each in loads)
    if len(loads) == 1 or not rate:
        return first
    busy = sum(each.busy_slots for each in loads)
    squares = sum(each.busy_slots * each.known.task_seconds * (1 + each.known.variability) for each in loads)
    return replace(
        first,
        arrival_rate=rate,
        sure_rate=sum(each.known.sure_rate for each in loads),
        task_seconds=busy / rate,
        reserved=sum(each.known.reserved for each in loads),
        burst_slots=max(each.known.burst_slots for each in loads),
        variability=max(0, squares * rate / busy**2 - 1),
    )


def strictest_of(loads: Sequence[Load]) -> Load:
    """The queue in use that has the shortest target. If none is in use, the one with the longest."""
    by_target = sorted(loads, key=lambda each: each.wait_seconds)
    return next((each for each in by_target if each.is_in_use), by_target[-1])


def beside_others(need: Need, load: Load, loads: Sequence[Load]) -> Need:
    """A number of slots for one queue, with those added that the other queues keep busy."""
    return with_others(need, sum(each.busy_slots for each in loads if each is not load))


def with_others(need: Need, slots: float) -> Need:
    """A need with so many more slots for other queues, which its reason then tells of."""
    beside = f", beside {counted(slots, 'slot')} for the pool's other work" * (slots >= 1)
    return Need(need.slots + slots, need.reason + beside, need.queue)


def own_share(loads: Sequence[Load], capacity: Capacity) -> float:
    """A pool's share of the work on the queues that it shares, each split evenly among its planned pools."""
    work = {
        each.name: each.busy_slots + _backlog_slots(each)
        for each in loads
        if each.name not in capacity.unshared
    }
    own = sum(slots / (capacity.peers_by_queue.get(name, capacity.peers) + 1) for name, slots in work.items())
    return own / sum(work.values()) if own else 1 / (capacity.peers + 1)


def _backlog_slots(load: Load) -> float:
    return 0 if load.seen.is_throttled else load.seen.queued * load.known.task_seconds / load.wait_seconds
