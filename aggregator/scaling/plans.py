"""Runs a planner for each wait target on the lease holder, and shares the plans with every replica."""

import asyncio
import logging
from collections.abc import Mapping
from copy import deepcopy

from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import Trigger
from aggregator.planner.planner import Plan, Planner
from aggregator.queues.arrivals import ArrivalCounter
from aggregator.runtime.store import Records, StateStore
from aggregator.scaling.observations import observe

log = logging.getLogger(__name__)

_KEEP_SECONDS = 86400
"""What a planner has learned outlasts any outage of less than a day."""
_SAVE_SECONDS = 3.0
"""Between saves of the planners' memory, which is large. A new lease holder loses this much."""


class Plans:
    """The planners, and their plans by `Trigger.plan_id`."""

    def __init__(self, store: StateStore) -> None:
        self._plan_records = Records(store, store.keys.plans, Plan, ttl_seconds=_KEEP_SECONDS)
        self._planner_records = Records(store, store.keys.planners, Planner, ttl_seconds=_KEEP_SECONDS)
        self._planners: dict[str, Planner] | None = None
        self._counters: dict[str, ArrivalCounter] = {}
        self._saved_at = 0.0

    async def follow(self) -> dict[str, Plan]:
        """The lease holder's latest plans."""
        self._planners, self._counters = None, {}
        return await self._plan_records.read()

    async def lead(self, snapshot: Snapshot) -> dict[str, Plan]:
        """Step every planner on this snapshot, and store the plans."""
        if self._planners is None:
            self._planners = deepcopy(await self._planner_records.read())
        wanted = {each.trigger.plan_id: each.trigger for each in snapshot.registrations if each.trigger.goal}
        removed = self._planners.keys() - wanted.keys()
        self._planners = planners = {name: self._planners.get(name) or Planner() for name in wanted}
        await asyncio.to_thread(self._step, planners, wanted, snapshot)
        plans = {name: planner.plan for name, planner in planners.items() if planner.plan}
        await self._plan_records.write(plans, removed=removed)
        if removed or abs(snapshot.now - self._saved_at) >= _SAVE_SECONDS:
            await self._planner_records.write(planners, removed=removed)
            self._saved_at = snapshot.now
        return plans

    def _step(self, planners: dict[str, Planner], wanted: Mapping[str, Trigger], snapshot: Snapshot) -> None:
        counters, self._counters = self._counters, {}
        for name, trigger in wanted.items():
            arrivals, goal = counters.get(name) or ArrivalCounter(), trigger.goal
            if goal and (seen := observe(snapshot, trigger, goal, planners[name], arrivals)):
                self._counters[name] = arrivals
                try:
                    planners[name].step(goal, seen)
                except (ArithmeticError, LookupError, ValueError):
                    # Its memory is stored, and would otherwise stop every later lease holder too.
                    log.exception(
                        "the planner for %s failed, and starts afresh", sorted(trigger.queue) or trigger.pool
                    )
                    planners[name] = Planner()
