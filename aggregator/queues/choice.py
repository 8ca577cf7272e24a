"""Chooses the queues to read: those that triggers name or match by pattern, and those that are served.

Tasks may also be stranded on a queue that a pool has dropped, or on one that only a target names, as after a
rename. Such a queue is read too, and is kept in the snapshot while it has any.
"""

import fnmatch
from collections.abc import Collection, Iterable, Mapping
from heapq import nlargest, nsmallest
from itertools import filterfalse
from typing import NamedTuple

from aggregator.brokers.samples import MAX_SAMPLED_QUEUES, QueueSample
from aggregator.fleet.pools import POOL_MEMORY_SECONDS
from aggregator.model.pod import Pool
from aggregator.model.snapshot import Snapshot
from aggregator.model.trigger import is_pattern
from aggregator.planner.inputs import HPA_SYNC_SECONDS
from aggregator.runtime.store import Records, StateStore

_TOUCH_SECONDS = 3600.0
"""How often the time of a queue that is still served is written again."""
_RELOAD_SECONDS = 60.0
"""Between reads of what other replicas have seen. Each sees the same workers, so this is seldom news."""


class Chosen(NamedTuple):
    """The queues of one sample."""

    wanted: set[str]
    named: set[str]
    """Those that triggers name, or that are ordered."""
    served: set[str]
    """Those that workers or pools are known to consume."""
    matched: Mapping[str, frozenset[str]]
    """The queues that each name would match, were it a pattern."""
    unclaimed: Collection[str] = ()
    """Those that are wanted only in case tasks are stranded there."""

    def drop_unused(self, samples: dict[str, QueueSample]) -> None:
        """Take the unclaimed queues out of the samples, unless they have tasks."""
        for name in self.unclaimed:
            if samples[name].queued < 1:
                del samples[name]

    def take_patterns(self, samples: dict[str, QueueSample]) -> dict[str, frozenset[str]]:
        """Take the patterns out of the samples, and return their queues. A queue's name is no pattern."""
        patterns = {
            name: found & samples.keys() for name, found in self.matched.items() if not samples[name].declared
        }
        for name, found in patterns.items():
            del samples[name]
            # If all have gone, it is more likely that we may no longer see them.
            patterns[name] = frozenset(each for each in found if not samples[each].may_be_deleted) or found
            self.named.update(found)
        return patterns


def leads_of(pools: Iterable[Pool], least: float) -> dict[str, float]:
    """How much notice of scheduled tasks a queue needs, if its pods take over `least` seconds to start."""
    leads: dict[str, float] = {}
    for pool in pools:
        if (seconds := pool.start_seconds) and seconds > least > 0:
            leads |= {queue: max(leads.get(queue, 0), seconds + HPA_SYNC_SECONDS) for queue in pool.queues}
    return leads


def _may_be_stranded(seen: Snapshot) -> set[str]:
    targeted = (name for each in seen.registrations for name, _ in each.trigger.queue_targets)
    former = (name for each in seen.pools.values() for name, _ in each.former_queues)
    return {*filterfalse(is_pattern, targeted), *former}


class QueueChoice:
    """Remembers every queue that a worker has consumed, for as long as its pool is remembered."""

    def __init__(self, store: StateStore) -> None:
        self._records = Records(store, store.keys.served, float, ttl_seconds=POOL_MEMORY_SECONDS)
        self._malformed = store.malformed
        self._seen_at: dict[str, float] = {}
        self._stored: dict[str, float] = {}
        self._loaded_at: float | None = None
        self._matches: dict[str, frozenset[str]] = {}

    async def choose(self, seen: Snapshot, *, is_leader: bool) -> Chosen:
        """The queues that triggers name, and as many of those that workers serve as the limit allows."""
        named = {queue for each in seen.registrations for queue in each.trigger.queue} | seen.orderings.keys()
        setups = [each.setup for each in seen.fleet.groups]
        pooled = {queue for each in seen.pools.values() for queue in each.queues}
        observed = pooled.union(*(each.queues for each in setups if each.reading.queues.observed))
        await self._remember(observed, seen.now, is_leader=is_leader)
        matched = self._match(named)
        served = pooled.union(*(each.queues for each in setups), *matched.values())
        others, room = served - named, max(0, MAX_SAMPLED_QUEUES - len(named))
        if len(others) > room:
            self._malformed.note("queue", f"more than {MAX_SAMPLED_QUEUES} are in use")
            others = set(nsmallest(room, others))
        unclaimed = nsmallest(room - len(others), _may_be_stranded(seen) - named - served)
        return Chosen(named.union(others, unclaimed), named, served, matched, unclaimed)

    async def _remember(self, served: Collection[str], now: float, *, is_leader: bool) -> None:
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
            self._seen_at = dict(nlargest(MAX_SAMPLED_QUEUES, recent, key=lambda item: item[1]))
            self._matches = {}
        if is_leader and self._stored != self._seen_at:
            changed = {name: at for name, at in self._seen_at.items() if self._stored.get(name) != at}
            await self._records.write(changed, removed=self._stored.keys() - self._seen_at.keys())
            self._stored = self._seen_at

    def _match(self, names: Collection[str]) -> dict[str, frozenset[str]]:
        """The queues that each pattern matches, if any. A name that has been served is no pattern."""
        patterns = [name for name in names if is_pattern(name) and name not in self._seen_at]
        self._matches = {
            each: self._matches[each] if each in self._matches else self._find(each) for each in patterns
        }
        return {name: found for name, found in self._matches.items() if found}

    def _find(self, pattern: str) -> frozenset[str]:
        return frozenset(fnmatch.filter(self._seen_at, pattern.replace("[", "[[]")))
