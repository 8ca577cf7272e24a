"""The triggers that KEDA has asked about lately, at this replica or another."""

from collections.abc import Mapping
from dataclasses import replace

from aggregator.model.errors import LimitError
from aggregator.model.grouping import grouped
from aggregator.model.pod import Pool, pool_asked_for
from aggregator.model.trigger import KEDA_SECONDS, Registration, Trigger, deciding
from aggregator.runtime.store import Records, StateStore

MAX_TRIGGERS = 1000
"""The most triggers to track. Anyone who can reach the port can add one, and each slows every sample."""
MAX_NAMED_QUEUES = 2000
"""The most queues that all triggers together may name, since each is read at every sample."""
EXPIRY_SECONDS = 900
"""How long an unused trigger is kept: thirty of KEDA's polls, which outlasts a restart of KEDA."""
_RENEW_SECONDS = 60
"""How often a trigger in use is written again."""


class Registry:
    """Every trigger that is in use, shared with the other replicas through Redis."""

    def __init__(self, store: StateStore) -> None:
        self._records = Records(store, store.keys.triggers, Registration, ttl_seconds=EXPIRY_SECONDS)
        self._known: dict[str, Registration] = {}
        self._queues: set[str] = set()
        self._edited_at: dict[str, float] = {}
        """By ScaledObject: when KEDA first asked about its newest trigger."""
        self._unsaved: set[str] = set()
        self._replaced: set[str] = set()

    def register(
        self, trigger: Trigger, scaled_object: str, now: float, *, has_default_queue: bool = False
    ) -> None:
        """Note that KEDA has asked about a trigger.

        It touches only memory, so a call never waits for Redis.
        """
        asked = Registration(trigger, scaled_object, now, has_default_queue, first_asked_at=now)
        if not (known := self._known.get(asked.id)):
            queues = len(self._queues) + len(set(trigger.queue) - self._queues)
            if len(self._known) >= MAX_TRIGGERS or queues > MAX_NAMED_QUEUES:
                raise LimitError(
                    f"one aggregator tracks at most {MAX_TRIGGERS} triggers, on {MAX_NAMED_QUEUES} queues; "
                    f"one that is no longer used expires after {EXPIRY_SECONDS} s"
                )
            self._queues.update(trigger.queue)
            self._edited_at[scaled_object] = now
        # Being asked about after a newer trigger shows that this one has not been replaced.
        renew_before = max(now - _RENEW_SECONDS, self._edited_at.get(scaled_object, 0))
        if not known or known.asked_at < renew_before:
            self._known[asked.id] = replace(asked, first_asked_at=known.first_asked_at) if known else asked
            self._unsaved.add(asked.id)

    def forget(self, trigger: Trigger, scaled_object: str) -> None:
        """Drop a trigger at the next sync, since its ScaledObject now has a fuller one in its place."""
        self._replaced.add(Registration(trigger, scaled_object, 0).id)

    async def sync(self, now: float, pools: Mapping[str, Pool]) -> list[Registration]:
        """Exchange registrations with Redis, and return those that still hold."""
        unsaved, self._unsaved = self._unsaved, set()
        stored = await self._records.read()
        for each in stored.values():
            if not (known := self._known.get(each.id)) or each.asked_at > known.asked_at:
                self._known[each.id] = each
        by_time = sorted(self._known.values(), key=lambda each: each.asked_at)
        last_asked_at = {each.scaled_object: each.asked_at for each in by_time}
        self._known = {
            name: each
            for name, each in self._known.items()
            if now - each.asked_at < EXPIRY_SECONDS
            # KEDA goes on asking about its ScaledObject, and no longer about this trigger.
            and last_asked_at[each.scaled_object] - each.asked_at < KEDA_SECONDS
            and name not in self._replaced
            and _has_its_pool(each, pools)
        }
        self._replaced = set()
        by_age = sorted(self._known.values(), key=lambda each: each.first_asked_at)
        self._edited_at = {each.scaled_object: each.first_asked_at for each in by_age}
        self._queues = {queue for each in self._known.values() for queue in each.trigger.queue}
        by_trigger = grouped((each.trigger.id, each) for each in self._known.values())
        # What Redis lacks is written again, after a failed write as after a flush.
        await self._records.write(
            {name: each for name, each in self._known.items() if name in unsaved or name not in stored},
            removed=stored.keys() - self._known.keys(),
        )
        return [each for found in by_trigger.values() for each in deciding(found)]


def _has_its_pool(registration: Registration, pools: Mapping[str, Pool]) -> bool:
    """False for a trigger on another namespace's pool, once its own namespace has one of that name."""
    pool = registration.trigger.pool
    namespace = registration.scaled_object.partition("/")[0]
    return not pool or pool_asked_for(namespace, pool, pools) == pool
