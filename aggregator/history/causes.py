"""Why a queue's tasks are waiting."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from aggregator.model.history import Cause
from aggregator.model.queue import Tasks
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import KEDA_SECONDS, WATCH, Trigger
from aggregator.planner.holding import is_short
from aggregator.planner.shortfall import GROWING_SECONDS
from aggregator.scaling.sizing import queue_size
from heartbeat.models import State


@dataclass(slots=True)
class _Shortage:
    """A queue that has fewer pods than it wants. Whether more are coming shows only with time."""

    pods: int
    since: float
    unattributed: float = 0
    """The waiting tasks of the slices so far, whose cause is given once that shows."""


class Causes:
    """Shares each queue's waiting tasks among the reasons for their waiting."""

    def __init__(self) -> None:
        self._shortages: dict[str, _Shortage] = {}
        self._grown: set[str] = set()
        """The queues that have got a pod while short of them, as from an HPA that KEDA has no part in."""

    def of(self, snapshot: Snapshot, queues: Iterable[str]) -> dict[str, dict[Cause, float]]:
        """For each of these queues that has due tasks, how many wait for each reason."""
        before, self._shortages, found = self._shortages, {}, {}
        for name in queues:
            tasks = queue.tasks if (queue := snapshot.queues.get(name)) else Tasks()
            if tasks.due < 1 and name not in before:
                continue
            size = queue_size(name, snapshot)
            shares = defaultdict[Cause, float](float)
            earlier = before.get(name)
            if earlier and size.pods > earlier.pods:
                shares[Cause.STARTING] = earlier.unattributed
                self._grown = (self._grown | {name}) & snapshot.queues.keys()
            if is_short(wanted=size.wanted or 0, present=size.pods):
                is_same = earlier and earlier.pods == size.pods
                self._shortages[name] = earlier if earlier and is_same else _Shortage(size.pods, snapshot.now)
            if tasks.due >= 1:
                shares[Cause.PREFETCH] = held = _held_in_prefetch(name, tasks, snapshot)
                shortage = self._shortages.get(name) or _Shortage(size.pods, snapshot.now)
                shortage.unattributed += tasks.due - held
                if cause := self._for_want_of_slots(name, snapshot):
                    shares[cause] = shares[cause] + shortage.unattributed
                    shortage.unattributed = 0
            found[name] = {cause: count for cause, count in shares.items() if count > 0}
        return found

    def _for_want_of_slots(self, queue: str, snapshot: Snapshot) -> Cause | None:
        """None while it is too soon to tell."""
        triggers, short = snapshot.coverage.triggers_on(queue), self._shortages.get(queue)
        known = list(map(snapshot.scaled_object_of, triggers))
        if snapshot.queues[queue].is_throttled:
            return Cause.THROTTLED
        if _is_unserved(queue, triggers, snapshot):
            return Cause.UNSERVED
        if any((plan := snapshot.plans.get(each.plan_id)) and plan.saturated for each in triggers):
            return Cause.SATURATED
        if known and all(each and each.is_paused for each in known):
            return Cause.PAUSED
        if snapshot.fleet.pod_states(snapshot.coverage.pools_serving([queue]))[State.STARTING]:
            return Cause.STARTING
        if not short:
            return Cause.TOO_FEW
        if not (queue in self._grown or _is_asked_about(triggers, snapshot)):
            return Cause.NOT_SCALED
        if known and all(known):
            return (
                Cause.MAXIMUM
                if short.pods >= sum(each.most for each in set(known) if each)
                else Cause.STARTING
            )
        if snapshot.now - short.since <= GROWING_SECONDS:
            return None
        return Cause.MAXIMUM if short.pods else Cause.STARTING


def _held_in_prefetch(queue: str, tasks: Tasks, snapshot: Snapshot) -> float:
    """The prefetched tasks that would have started, had they been left in the queue for a free slot."""
    if snapshot.queues[queue].is_throttled:
        return 0
    demand = snapshot.demand(frozenset([queue]))
    has_free_slots = demand.running is not None and demand.running < demand.slots
    return tasks.stranded + tasks.reserved * (has_free_slots and tasks.queued < 1)


def _is_unserved(queue: str, triggers: Sequence[Trigger], snapshot: Snapshot) -> bool:
    """Whether nothing consumes a queue.

    With a trigger, that is known only once its workers are ready, since a pool at zero may yet take it.
    """
    coverage = snapshot.coverage
    if not triggers:
        return not (snapshot.fleet.groups_of([queue]) or coverage.has_a_pool(queue))
    sampled = (coverage.queues_of(each).intersection(snapshot.queues) for each in triggers)
    return any(queue in snapshot.demand(each).unserved for each in sampled)


def _is_asked_about(triggers: Sequence[Trigger], snapshot: Snapshot) -> bool:
    """Whether KEDA is still asking about any of these triggers."""
    registrations = filter(None, map(snapshot.coverage.registration_of, triggers))
    return any(
        each.scaled_object != WATCH and snapshot.now - each.asked_at < KEDA_SECONDS for each in registrations
    )
