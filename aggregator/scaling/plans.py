"""Runs a planner for each wait target on the lease holder, and shares the plans with every replica."""

import asyncio
import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from heapq import nlargest
from typing import Annotated, Any

from pydantic import BeforeValidator

from aggregator.model.pod import Pool
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import Mode, Trigger
from aggregator.planner.inputs import Observation
from aggregator.planner.planner import WHOLE_TRIGGER, Assessment, Plan, Planner
from aggregator.runtime.store import Records, StateStore
from aggregator.scaling.observations import Counters, observe

log = logging.getLogger(__name__)

_KEEP_SECONDS = 8 * 86400
"""How long what a planner has learned outlasts an outage, or its trigger."""
_MOST_RETIRED = 200
"""The most planners to keep although their triggers have gone."""
_SAVE_SECONDS = 3.0
"""Between saves of the planners' memory, which is large. A new lease holder loses this much."""


def _from_version_1(stored: Any) -> Any:
    """Version 1 learned of all of a trigger's queues together, in the planner's own fields."""
    is_old = isinstance(stored, dict) and "learners" not in stored
    return {**stored, "learners": {WHOLE_TRIGGER: stored}, "caps": stored} if is_old else stored


StoredPlanner: Any = Annotated[Planner, BeforeValidator(_from_version_1)]


class Plans:
    """The planners, and their plans by `Trigger.plan_id`."""

    def __init__(self, store: StateStore) -> None:
        self._plan_records = Records(store, store.keys.plans, Plan, ttl_seconds=_KEEP_SECONDS)
        self._planner_records: Records[Planner] = Records(
            store, store.keys.planners, StoredPlanner, ttl_seconds=_KEEP_SECONDS
        )
        self._planners: dict[str, Planner] | None = None
        self._counters: dict[str, Counters] = {}
        self._planned: set[str] = set()
        """The ids of the plans that Redis may have, so that those no longer made can be removed."""
        self._saved_at = 0.0

    async def follow(self) -> dict[str, Plan]:
        """The lease holder's latest plans."""
        self._planners, self._counters = None, {}
        return await self._plan_records.read()

    async def lead(self, snapshot: Snapshot) -> dict[str, Plan]:
        """Step every planner on this snapshot, and store the plans."""
        if self._planners is None:
            self._planners = deepcopy(await self._planner_records.read())
            self._planned = set(self._planners)
        wanted = {each.trigger.plan_id: each.trigger for each in snapshot.registrations if each.trigger.goal}
        known = self._planners
        planners = {
            name: known.get(name) or _successor(trigger, known, snapshot) for name, trigger in wanted.items()
        }
        self._planners = _retired(known, planners, snapshot.now) | planners
        removed = known.keys() - self._planners.keys()
        await asyncio.to_thread(self._step, planners, wanted, snapshot)
        plans = {name: planner.plan for name, planner in planners.items() if planner.plan}
        await self._plan_records.write(plans, removed=self._planned - plans.keys())
        self._planned, self._planners = set(plans), self._planners | planners
        if removed or abs(snapshot.now - self._saved_at) >= _SAVE_SECONDS:
            await self._planner_records.write(planners, removed=removed)
            self._saved_at = snapshot.now
        return plans

    def _step(self, planners: dict[str, Planner], wanted: Mapping[str, Trigger], snapshot: Snapshot) -> None:
        """Advance each trigger's planner by one snapshot.

        Pools that share the same queues each assess the need, and then all plan for the largest.
        """
        counters, self._counters = self._counters, {}
        current = {each.trigger.plan_id for each in snapshot.coverage.current_registrations}
        groups: dict[object, list[tuple[str, Observation, Assessment]]] = defaultdict(list)
        for name, trigger in wanted.items():
            counted, goal = counters.get(name) or Counters(), trigger.goal
            planners[name].subject = planners[name].subject or _subject(trigger.queue, trigger.pool)
            if goal and (seen := observe(snapshot, trigger, goal, planners[name], counted)):
                self._counters[name] = counted
                is_shared = seen.capacity.peers and trigger.mode is Mode.TARGET_WAIT and name in current
                with _afresh_on_failure(planners, name):
                    entry = name, seen, planners[name].assess(goal, seen)
                    groups[snapshot.coverage.queues_of(trigger) if is_shared else name].append(entry)
        for group in groups.values():
            need = max(each.need for *_, each in group)
            cap = min((each.cap for *_, each in group if each.cap), default=None)
            for name, seen, own in group:
                with _afresh_on_failure(planners, name):
                    planners[name].conclude(seen, own._replace(need=need, cap=cap))


def _subject(queues: Iterable[str], pool: str | None) -> str:
    """What a planner is for, as it is stored. It ends with the pool."""
    return json.dumps([sorted(queues), pool])


def _successor(trigger: Trigger, planners: Mapping[str, Planner], snapshot: Snapshot) -> Planner:
    """A new trigger's planner. It carries on from its pool's latest for the same queues, or some of them."""
    subject = _subject(trigger.queue, trigger.pool)
    queues = trigger.queue or snapshot.pools.get(trigger.pool or "", Pool()).queues
    # Until its ScaledObject could be read, it may have had no pool.
    for wanted in (subject, _subject(queues, None)):
        if alike := [each for each in planners.values() if each.subject == wanted]:
            return replace(max(alike, key=_planned_at).for_another_goal(), subject=subject)
    named = snapshot.coverage.expand(queues)
    of_pool = (each for each in planners.values() if each.subject.endswith(f" {json.dumps(trigger.pool)}]"))
    alike = [each for each in of_pool if not named.isdisjoint(each.learners)]
    planner = max(alike, key=_planned_at, default=Planner()).for_another_goal()
    learners = {name: each for name, each in planner.learners.items() if name in named}
    return replace(planner, learners=learners, subject=subject)


def _retired(known: Mapping[str, Planner], active: Mapping[str, Planner], now: float) -> dict[str, Planner]:
    """The planners to keep for queues and pools that no trigger names any more."""
    subjects = {each.subject for each in active.values()} | {""}
    gone = [
        name
        for name, each in known.items()
        if name not in active and each.subject not in subjects and now - _planned_at(each) < _KEEP_SECONDS
    ]
    return {
        name: known[name] for name in nlargest(_MOST_RETIRED, gone, key=lambda name: _planned_at(known[name]))
    }


def _planned_at(planner: Planner) -> float:
    return planner.plan.at if planner.plan else 0


@contextmanager
def _afresh_on_failure(planners: dict[str, Planner], name: str) -> Iterator[None]:
    """Replace a planner that fails. Its memory is stored, and would stop every later lease holder too."""
    try:
        yield
    except (ArithmeticError, LookupError, ValueError):
        log.exception("the planner for %s failed, and starts afresh", planners[name].subject)
        planners[name] = Planner()
