"""The triggers that KEDA has asked about lately, at this replica or another."""

from collections.abc import Sequence
from dataclasses import dataclass

from redis.asyncio import Redis

from aggregator.errors import LimitError
from aggregator.records import Records
from aggregator.skips import Skips
from aggregator.triggers import Trigger
from heartbeat.readings import Seconds

MAX_TRIGGERS = 1000
MAX_QUEUES = 2000
EXPIRY_SECONDS = 900
WATCH = "--watch"
_RENEW_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Registration:
    """Stored data."""

    trigger: Trigger
    scaled_object: str
    asked_at: Seconds


def deciding(registrations: Sequence[Registration]) -> Sequence[Registration]:
    """A plan that is only watched gives way to any that scales."""
    return [each for each in registrations if each.scaled_object != WATCH] or registrations


class Registry:
    def __init__(self, redis: Redis, key: str, skips: Skips) -> None:
        self._records = Records(redis, key, Registration, skips, ttl_seconds=EXPIRY_SECONDS)
        self._known: dict[str, Registration] = {}
        self._queues: set[str] = set()
        self._unsaved: set[str] = set()

    def register(self, trigger: Trigger, scaled_object: str, now: float) -> None:
        """In memory only, so that a request never waits for Redis."""
        known = self._known.get(trigger.id)
        if known is None:
            queues = len(self._queues) + len(set(trigger.queue) - self._queues)
            if len(self._known) >= MAX_TRIGGERS or queues > MAX_QUEUES:
                raise LimitError(
                    f"one aggregator tracks at most {MAX_TRIGGERS} triggers, on {MAX_QUEUES} queues; "
                    f"one that is no longer used expires after {EXPIRY_SECONDS} s"
                )
            self._queues.update(trigger.queue)
        if known is None or now - known.asked_at > _RENEW_SECONDS:
            self._known[trigger.id] = Registration(trigger, scaled_object, now)
            self._unsaved.add(trigger.id)

    async def sync(self, now: float) -> list[Registration]:
        unsaved, self._unsaved = self._unsaved, set()
        stored = await self._records.read()
        for each in stored.values():
            known = self._known.get(each.trigger.id)
            if known is None or each.asked_at > known.asked_at:
                self._known[each.trigger.id] = each
        self._known = {
            name: each for name, each in self._known.items() if now - each.asked_at < EXPIRY_SECONDS
        }
        self._queues = {queue for each in self._known.values() for queue in each.trigger.queue}
        registrations = list(self._known.values())
        # What Redis lacks is written again, after a failed write as after a flush.
        await self._records.write(
            {name: each for name, each in self._known.items() if name in unsaved or name not in stored},
            removed=stored.keys() - self._known.keys(),
        )
        return registrations
