"""Matches the patterns in triggers, such as tenant-*, with the queues that workers have been seen on."""

import re
from collections.abc import Collection
from fnmatch import translate
from heapq import nlargest

from aggregator.brokers.samples import MAX_SAMPLED_QUEUES
from aggregator.fleet.pools import POOL_MEMORY_SECONDS
from aggregator.runtime.store import Records, StateStore

_TOUCH_SECONDS = 3600.0
"""How often the time of a queue that is still served is written again."""
_RELOAD_SECONDS = 60.0
"""Between reads of what other replicas have seen. Each sees the same workers, so this is seldom news."""


class QueuePatterns:
    """Remembers every queue that a worker has consumed, for as long as its pool is remembered."""

    def __init__(self, store: StateStore) -> None:
        self._records = Records(store, store.keys.served, float, ttl_seconds=POOL_MEMORY_SECONDS)
        self._seen_at: dict[str, float] = {}
        self._stored: dict[str, float] = {}
        self._loaded_at: float | None = None
        self._matches: dict[str, frozenset[str]] = {}

    async def remember(self, served: Collection[str], now: float, *, is_leader: bool) -> None:
        """Take in the queues that are served now."""
        changes = {name: now for name in served if now - self._seen_at.get(name, 0) > _TOUCH_SECONDS}
        if is_due := self._loaded_at is None or abs(now - self._loaded_at) > _RELOAD_SECONDS:
            self._stored, self._loaded_at = await self._records.read(), now
        if changes or is_due:
            merged = {name: max(at, self._seen_at.get(name, 0)) for name, at in self._stored.items()}
            recent = (
                item
                for item in (self._seen_at | merged | changes).items()
                if now - item[1] < POOL_MEMORY_SECONDS
            )
            self._seen_at, self._matches = (
                dict(nlargest(MAX_SAMPLED_QUEUES, recent, key=lambda item: item[1])),
                {},
            )
        if is_leader and self._stored != self._seen_at:
            changed = {name: at for name, at in self._seen_at.items() if self._stored.get(name) != at}
            await self._records.write(changed, removed=self._stored.keys() - self._seen_at.keys())
            self._stored = self._seen_at

    def match(self, names: Collection[str]) -> dict[str, frozenset[str]]:
        """The queues that each pattern matches, if any. A name that has been served is no pattern."""
        patterns = [name for name in names if ("*" in name or "?" in name) and name not in self._seen_at]
        self._matches = {
            each: self._matches[each] if each in self._matches else self._find(each) for each in patterns
        }
        return {name: found for name, found in self._matches.items() if found}

    def _find(self, pattern: str) -> frozenset[str]:
        return frozenset(filter(re.compile(translate(pattern.replace("[", "[[]"))).match, self._seen_at))
