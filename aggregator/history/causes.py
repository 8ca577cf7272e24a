"""Why a queue's tasks are waiting."""

from collections.abc import Iterable

from aggregator.model.history import Cause
from aggregator.model.snapshot import Snapshot
from aggregator.planner.shortfall import GROWING_SECONDS, is_short
from aggregator.scaling.sizing import queue_size
from heartbeat.models import State


class Causes:
    """Shares each queue's waiting tasks among the reasons for their waiting."""

    def __init__(self) -> None:
        self._short_since: dict[str, tuple[int, float]] = {}
        """For each queue with fewer pods than it wants: how many it has, and since when."""

    def of(self, snapshot: Snapshot, queues: Iterable[str]) -> dict[str, dict[Cause, float]]:
        """For each of these queues that has due tasks, how many wait for each reason."""
        before, self._short_since, found = self._short_since, {}, {}
        for name in queues:
            if (queue := snapshot.queues.get(name)) and (tasks := queue.tasks).due >= 1:
                size, demand = queue_size(name, snapshot), snapshot.demand(frozenset([name]))
                if is_short(wanted=size.wanted or 0, pods=size.pods):
                    pods, since = before.get(name, (None, 0.0))
                    self._short_since[name] = size.pods, since if pods == size.pods else snapshot.now
                # A prefetched task would have started, had it been left in the queue for a free slot.
                free = demand.slots - (demand.slots if demand.running is None else demand.running)
                held = tasks.reserved + tasks.stranded if free > 0 and tasks.queued < 1 else tasks.stranded
                shares = {Cause.PREFETCH: held, self._for_want_of_slots(name, snapshot): tasks.due - held}
                found[name] = {cause: count for cause, count in shares.items() if count > 0}
        return found

    def _for_want_of_slots(self, queue: str, snapshot: Snapshot) -> Cause:
        plans = (snapshot.plans.get(trigger.plan_id) for trigger in snapshot.triggers_on(queue))
        if any(plan and plan.saturated for plan in plans):
            return Cause.SATURATED
        known = list(map(snapshot.scaled_object_of, snapshot.triggers_on(queue)))
        if known and all(each and each.is_paused for each in known):
            return Cause.PAUSED
        if (short := self._short_since.get(queue)) and known and all(known):
            most = sum(each.most for each in set(known) if each)
            return Cause.MAXIMUM if short[0] >= most else Cause.STARTING
        if snapshot.fleet.pod_states(snapshot.pools_serving([queue]))[State.STARTING]:
            return Cause.STARTING
        if short:
            return Cause.MAXIMUM if snapshot.now - short[1] > GROWING_SECONDS else Cause.STARTING
        return Cause.TOO_FEW
